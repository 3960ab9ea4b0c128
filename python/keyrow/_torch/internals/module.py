"""Private: the methods by which `nn.Module` converts, saves and loads itself.

Buys: `model.to()` moves tables, `state_dict()` holds them, and `parameters()` lists their anchors.
Torch has no hook for `to`, and its state dict hooks would be stored in every pickle of a model.
Assumes: `_parameters`, and the signatures of the three methods that are overridden here.
Tests: `test_conversions_keep_the_parameter_and_its_gradient`, and `test_state.py`.
"""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import torch

from keyrow._torch.internals.distributed_checkpoint import RefusesDistributedCheckpoint

if TYPE_CHECKING:
    from typing_extensions import Self

StateDict = dict[str, Any]


class AnchoredModule(RefusesDistributedCheckpoint, torch.nn.Module):
    """A module whose state is not in tensors. Its anchors stand for that state in `parameters()`,
    but torch does not convert, save or load them: the subclass's methods do that work."""

    _anchors: dict[str, torch.nn.Parameter]

    def _convert(self, convert: Callable[[torch.Tensor], torch.Tensor]) -> None:
        """For `to`, `half` and their like, which apply `convert` to each tensor."""
        raise NotImplementedError

    def _save_entries(self, state_dict: StateDict, prefix: str) -> None:
        raise NotImplementedError

    def _load_entries(self, state_dict: StateDict, prefix: str) -> tuple[list[str], set[str]]:
        """Returns the keys that were missing, and all keys that are this module's."""
        raise NotImplementedError

    def _state_metadata(self) -> dict[str, Any]:
        """What a state dict carries for this module besides its entries."""
        return {}

    def _mismatches(self, state_dict: StateDict, prefix: str, metadata: Any) -> list[str]:
        """Reasons to refuse a strict load. They are reported as missing keys, since torch does not
        tell a module whether a load is strict."""
        return []

    def _register_anchors(self, anchors: Iterable[tuple[str, torch.nn.Parameter]]) -> None:
        """They come before the other parameters. A name that is taken gets underscores added."""
        self._anchors = {}
        for name, anchor in anchors:
            while name in self._anchors or name in self._parameters:
                name += "_"
            self._anchors[name] = anchor
        self._parameters = {**self._anchors, **self._parameters}

    def __getstate__(self) -> dict[str, Any]:
        """Without the anchors, which the subclass registers again."""
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        dense = {name: p for name, p in self._parameters.items() if name not in self._anchors}
        del state["_anchors"]
        return state | {"_parameters": dense}

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> "Self":
        self._convert(fn)
        self._parameters.update(dict.fromkeys(self._anchors))  # Torch passes over what is None.
        try:
            super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        finally:
            self._parameters.update(self._anchors)
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name in self._anchors:
            del destination[prefix + name]
        self._save_entries(destination, prefix)
        if (metadata := getattr(destination, "_metadata", {}).get(prefix[:-1])) is not None:
            metadata.update(self._state_metadata())

    def _load_from_state_dict(
        self,
        state_dict: StateDict,
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        missing_keys += self._mismatches(state_dict, prefix, local_metadata)
        missing: list[str] = []
        unexpected: list[str] = []
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing, unexpected, error_msgs
        )
        missing_keys += [key for key in missing if key[len(prefix) :] not in self._anchors]
        missing_entries, known = self._load_entries(state_dict, prefix)
        missing_keys += missing_entries
        unexpected_keys += [key for key in unexpected if key not in known]
