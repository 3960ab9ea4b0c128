"""A table's tensors in a module's state dict.

A dense entry shares its parameter's memory and never changes shape. Weight averaging and
`torch.distributed.checkpoint` count on that. A table's entry is a copy, whose length follows the
keys, so it refuses those two, which would lose rows in silence. Other edits change the copy.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch

from keyrow._torch.internals.dispatch import operator_name
from keyrow._torch.internals.distributed_checkpoint import RefusesDistributedCheckpoint
from keyrow._torch.torch_function import call_plainly, first_argument, listed, written_by

_AVERAGING = {"copy_", "lerp_", "add_", "sub_", "__iadd__", "__isub__"}


class StateEntry(RefusesDistributedCheckpoint, torch.Tensor):
    """What is computed from it, copied or unpickled is a plain tensor."""

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = operator_name(func), kwargs or {}
        if (
            name in _AVERAGING
            and any(map(_is_entry, written_by(name, args, kwargs)))
            and any(isinstance(operand, torch.Tensor) for a in args[1:2] for operand in listed(a))
        ):
            raise RuntimeError(
                "[state_dict] a table's entries are copies, so copying or averaging into one would "
                "not change the table. Write state[name] = state[name].clone() first, and "
                "model.load_state_dict(state) afterwards"
            )
        result = call_plainly(func, args, kwargs)
        is_alias = name == "detach" or func == torch.Tensor.data.__get__  # type: ignore[attr-defined]
        if is_alias and _is_entry(first_argument(args, kwargs)):
            return result.as_subclass(StateEntry)
        return result

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._plain().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return copy.deepcopy(self._plain(), memo)

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self._plain())

    def __format__(self, spec: str) -> str:
        return format(self._plain(), spec)

    def _plain(self) -> torch.Tensor:
        plain: torch.Tensor = call_plainly(torch.Tensor.detach, (self,))
        is_parameter = isinstance(self, torch.nn.Parameter)
        return torch.nn.Parameter(plain, self.requires_grad) if is_parameter else plain


def _is_entry(value: object) -> bool:
    """Rows that have been made a dense layer's weight keep their class, and are the user's."""
    return isinstance(value, StateEntry) and not isinstance(value, torch.nn.Parameter)
