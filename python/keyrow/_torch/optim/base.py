"""What Keyrow's optimizers share: torch's protocols for closures, loss scalers and state hooks."""

import inspect
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, overload

import torch
from torch.autograd import profiler
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from keyrow._torch.eager import eager

if TYPE_CHECKING:
    from keyrow._torch.distributed.communicator import Communicator

StateDict = dict[str, Any]


class BaseOptimizer(torch.optim.Optimizer):
    """A step or a load first checks all that can be refused, and only then changes anything."""

    @property
    def _step_supports_amp_scaling(self) -> bool:
        # With this, GradScaler calls `step` also when it finds an infinity, so that a skipped step
        # can consume what is pending. Lightning reads the same name as "cannot be unscaled before
        # the step" and would refuse to clip, which is not so here.
        return sys._getframe(1).f_code.co_name != "_optimizer_handles_unscaling"

    @overload
    def step(self, closure: None = None) -> None: ...
    @overload
    def step(self, closure: Callable[[], float]) -> float: ...
    def step(self, *args: Any, **kwargs: Any) -> float | None:
        """Runs `closure`, if given; then applies the gradients, and consumes those of tables."""
        # Torch's wrapper for hooks and profilers takes as long as a small step.
        if (
            self._optimizer_step_pre_hooks
            or self._optimizer_step_post_hooks
            or _global_optimizer_pre_hooks
            or _global_optimizer_post_hooks
            or profiler._is_profiler_enabled
        ):
            return _observed_step(self, *args, **kwargs)
        return self._step(*args, **kwargs)

    step.hooked = True  # type: ignore[attr-defined]

    def _step(self, closure: Callable[[], float] | None = None) -> float | None:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self._step_or_skip()
        return loss

    @eager
    def _step_or_skip(self) -> None:
        skips = bool(getattr(self, "found_inf", None))
        if not (groups := self._communicators()):
            return self._take_step(skips, lambda: None)

        def meet() -> None:
            for communicator in groups:
                communicator.exchange_headers("a step that is skipped" if skips else "a step")

        with ExitStack() as stack:
            for communicator in groups:
                stack.enter_context(communicator.collective())
            return self._take_step(skips, meet)

    def _take_step(self, skips: bool, before_changes: Callable[[], None]) -> None:
        if skips:
            before_changes()
            self._skip()
            return
        self._check_step()
        before_changes()
        if (scale := getattr(self, "grad_scale", None)) is not None:
            self._scale(1 / float(scale))
        self._apply_step()

    def state_dict(self) -> StateDict:
        for before in self._optimizer_state_dict_pre_hooks.values():
            before(self)
        state = self._state_dict()
        for after in self._optimizer_state_dict_post_hooks.values():
            state = after(self, state) or state
        return state

    def load_state_dict(self, state_dict: StateDict) -> None:
        self._prepare_load(state_dict)()

    def _prepare_load(self, state_dict: StateDict) -> Callable[[], None]:
        """Checks a state, and returns the call that loads it."""
        state = dict(state_dict)
        for before in self._optimizer_load_state_dict_pre_hooks.values():
            state = before(self, state) or state
        if not {"state", "param_groups"} <= state.keys():
            raise ValueError("[load] an optimizer's state has 'state' and 'param_groups'")
        saved, own = (
            [len(g["params"]) for g in groups]
            for groups in (state["param_groups"], self.param_groups)
        )
        if saved != own:
            raise ValueError(
                f"[load] the state has groups of sizes {saved}, and the optimizer {own}"
            )
        steps = self._check_state(state)

        def load() -> None:
            for step in steps:
                step()
            for after in self._optimizer_load_state_dict_post_hooks.values():
                after(self)

        return load

    def _communicators(self) -> list["Communicator"]:
        """Those that must agree to a step, since they share some of the tables."""
        raise NotImplementedError

    def _skip(self) -> None:
        raise NotImplementedError

    def _check_step(self) -> None:
        raise NotImplementedError

    def _scale(self, factor: float) -> None:
        raise NotImplementedError

    def _apply_step(self) -> None:
        raise NotImplementedError

    def _state_dict(self) -> StateDict:
        raise NotImplementedError

    def _check_state(self, state: StateDict) -> list[Callable[[], None]]:
        raise NotImplementedError


# Some callers look for a `closure` parameter.
BaseOptimizer.step.__signature__ = inspect.signature(BaseOptimizer._step)  # type: ignore[attr-defined]
_observed_step = torch.optim.Optimizer.profile_hook_step(BaseOptimizer._step)
