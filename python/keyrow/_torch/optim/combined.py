"""One optimizer over sparse and dense ones."""

from collections import ChainMap
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from keyrow._base.public import public
from keyrow._torch.internals.loss_scaling import multiply_all
from keyrow._torch.optim.base import BaseOptimizer, StateDict
from keyrow._torch.optim.sparse import SparseOptimizer

if TYPE_CHECKING:
    from keyrow._torch.distributed.communicator import Communicator


@public("keyrow.optim")
class Combined(BaseOptimizer):
    """Steps several optimizers as one, so that a scheduler, a loss scaler or a trainer sees a
    single object and makes a single decision to skip.

    Its `param_groups` are those of its parts, in their order.
    """

    _optimizers: tuple[torch.optim.Optimizer, ...]

    def __init__(self, *optimizers: torch.optim.Optimizer) -> None:
        parts: list[torch.optim.Optimizer] = []
        for optimizer in optimizers:
            if not isinstance(optimizer, torch.optim.Optimizer):
                raise TypeError(f"[Combined] each argument must be an optimizer, not {optimizer!r}")
            if isinstance(optimizer, torch.optim.LBFGS) or hasattr(optimizer, "init_state"):
                raise TypeError(
                    f"[Combined] {type(optimizer).__name__} cannot be a part. A part steps without "
                    "a closure and has torch's kind of state; for one of TorchRec's wrappers, pass "
                    "the torch optimizer itself"
                )
            parts += optimizer.optimizers if isinstance(optimizer, Combined) else [optimizer]
        if not parts:
            raise ValueError("[Combined] at least one optimizer is needed")
        members = [p for part in parts for group in part.param_groups for p in group["params"]]
        if len({id(getattr(member, "table", member)) for member in members}) < len(members):
            raise ValueError("[Combined] a parameter or table is in more than one of its parts")
        defaults = {
            name: value
            for name, value in parts[0].defaults.items()
            if all(name in part.defaults for part in parts)
        }
        # The base's constructor would make groups of its own. This sets up only its hooks.
        self.__setstate__({"defaults": defaults, "_optimizers": tuple(parts)})

    def __getstate__(self) -> dict[str, Any]:
        return {"defaults": self.defaults, "_optimizers": self._optimizers}

    def __repr__(self) -> str:
        return f"Combined({', '.join(map(repr, self._optimizers))})"

    @property
    def optimizers(self) -> tuple[torch.optim.Optimizer, ...]:
        return self._optimizers

    @property
    def param_groups(self) -> list[dict[str, Any]]:  # type: ignore[override]
        return [group for part in self._optimizers for group in part.param_groups]

    @property
    def state(self) -> "_JointState":  # type: ignore[override]
        return _JointState(*(part.state for part in self._optimizers))

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        raise TypeError("[Combined] add the group to one of its parts, in `optimizers`")

    def zero_grad(self, set_to_none: bool = True) -> None:
        for part in self._optimizers:
            part.zero_grad(set_to_none)

    def _sparse(self) -> list[SparseOptimizer]:
        return [part for part in self._optimizers if isinstance(part, SparseOptimizer)]

    def _dense(self) -> list[torch.optim.Optimizer]:
        return [part for part in self._optimizers if not isinstance(part, SparseOptimizer)]

    def _communicators(self) -> list["Communicator"]:
        return list({c: None for part in self._sparse() for c in part._communicators()})

    def _skip(self) -> None:
        for part in self._sparse():
            part._skip()

    def _check_step(self) -> None:
        for part in self._sparse():
            part._check_step()

    def _scale(self, factor: float) -> None:
        for part in self._sparse():
            part._scale(factor)
        groups = (group for part in self._dense() for group in part.param_groups)
        gradients = [p.grad for group in groups for p in group["params"] if p.grad is not None]
        if gradients:
            with torch.no_grad():
                multiply_all(gradients, factor)

    def _apply_step(self) -> None:
        for sparse in self._sparse():
            sparse._step_as_checked()
        for dense in self._dense():
            dense.step()

    def _state_dict(self) -> StateDict:
        """In torch's form, with the parameters numbered through all the parts."""
        joint: StateDict = {"state": {}, "param_groups": []}
        first = 0
        for part in self._optimizers:
            saved = part.state_dict()
            joint["state"] |= {first + number: state for number, state in saved["state"].items()}
            joint["param_groups"] += [
                group | {"params": [first + number for number in group["params"]]}
                for group in saved["param_groups"]
            ]
            first += sum(len(group["params"]) for group in saved["param_groups"])
        return joint

    def _check_state(self, state: StateDict) -> list[Callable[[], None]]:
        dense: list[Callable[[], None]] = []
        sparse: list[Callable[[], None]] = []
        remaining = iter(state["param_groups"])
        for part in self._optimizers:
            groups = [next(remaining) for _ in part.param_groups]
            numbers = (n for group in groups for n in group["params"] if n in state["state"])
            part_state = {"state": {n: state["state"][n] for n in numbers}, "param_groups": groups}
            if isinstance(part, SparseOptimizer):
                sparse.append(part._prepare_load(part_state))
            else:
                dense.append(partial(part.load_state_dict, part_state))
        return dense + sparse  # Dense parts go first: they check only as they load.


class _JointState(ChainMap[torch.Tensor, Any]):
    """The parts' states, read and written in place."""

    def __reduce__(self) -> tuple[Any, ...]:
        return ChainMap, tuple(self.maps)  # So that a pickle names no private class.

    def _state_with(self, parameter: torch.Tensor) -> Any:
        for state in self.maps:
            if parameter in state:
                return state
        raise KeyError("no part has state for this parameter yet")

    def __getitem__(self, parameter: torch.Tensor) -> Any:
        return self._state_with(parameter)[parameter] if parameter in self else {}

    def __setitem__(self, parameter: torch.Tensor, value: Any) -> None:
        self._state_with(parameter)[parameter] = value

    def __delitem__(self, parameter: torch.Tensor) -> None:
        del self._state_with(parameter)[parameter]
