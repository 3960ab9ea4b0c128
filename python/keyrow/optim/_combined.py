"""One optimizer over sparse and dense ones."""

from collections import ChainMap
from collections.abc import Callable
from typing import Any, overload

import torch

from keyrow.optim._sparse import SparseOptimizer


class Combined(torch.optim.Optimizer):
    """Steps several optimizers as one, so that a scheduler or a trainer sees a single object.

    Its `param_groups` are those of its parts, in their order.
    """

    def __init__(self, *optimizers: torch.optim.Optimizer) -> None:
        parts: list[torch.optim.Optimizer] = []
        for optimizer in optimizers:
            if not isinstance(optimizer, torch.optim.Optimizer):
                raise TypeError(f"[Combined] each argument must be an optimizer, not {optimizer!r}")
            parts += optimizer.optimizers if isinstance(optimizer, Combined) else [optimizer]
        if not parts:
            raise ValueError("[Combined] at least one optimizer is needed")
        ids = [id(p) for part in parts for group in part.param_groups for p in group["params"]]
        if len(set(ids)) < len(ids):
            raise ValueError("[Combined] a parameter or table is in more than one of its parts")
        defaults = {
            name: value
            for name, value in parts[0].defaults.items()
            if all(name in part.defaults for part in parts)
        }
        # The base's constructor would make groups of its own. This sets up only its hooks.
        self.__setstate__({"defaults": defaults, "_optimizers": tuple(parts)})

    _optimizers: tuple[torch.optim.Optimizer, ...]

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

    @overload
    def step(self, closure: None = None) -> None: ...
    @overload
    def step(self, closure: Callable[[], float]) -> float: ...
    def step(self, closure: Callable[[], float] | None = None) -> float | None:
        """Runs `closure` once, then steps every part."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        # A sparse optimizer may refuse its step, and should do so before a dense one has moved.
        for part in sorted(self._optimizers, key=lambda p: not isinstance(p, SparseOptimizer)):
            part.step()
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        for part in self._optimizers:
            part.zero_grad(set_to_none)

    def __repr__(self) -> str:
        return f"Combined({', '.join(map(repr, self._optimizers))})"


class _JointState(ChainMap[torch.Tensor, Any]):
    """The parts' states, read and written in place."""

    def _home(self, parameter: torch.Tensor) -> Any:
        for state in self.maps:
            if parameter in state:
                return state
        raise KeyError("no part has state for this parameter yet")

    def __getitem__(self, parameter: torch.Tensor) -> Any:
        return self._home(parameter)[parameter] if parameter in self else {}

    def __setitem__(self, parameter: torch.Tensor, value: Any) -> None:
        self._home(parameter)[parameter] = value

    def __delitem__(self, parameter: torch.Tensor) -> None:
        del self._home(parameter)[parameter]
