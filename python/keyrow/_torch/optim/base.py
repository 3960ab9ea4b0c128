"""What Keyrow's optimizers share: torch's protocols for closures, loss scalers and state hooks."""

import inspect
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, overload

import torch

from keyrow._torch.eager import eager
from keyrow._torch.internals import optimizer_hooks as hooks
from keyrow._torch.internals.loss_scaling import HandlesLossScaling

if TYPE_CHECKING:
    from keyrow._torch.distributed.communicator import Communicator


StateDict = hooks.StateDict


class BaseOptimizer(HandlesLossScaling, torch.optim.Optimizer):
    """A step or a load first checks all that can be refused, and only then changes anything."""

    @overload
    def step(self, closure: None = None) -> None: ...
    @overload
    def step(self, closure: Callable[[], float]) -> float: ...
    @hooks.runs_hooks_itself
    def step(self, *args: Any, **kwargs: Any) -> float | None:
        """Runs `closure`, if given; then applies the gradients, and consumes those of tables."""
        if hooks.is_step_observed(self):
            return _observed_step(self, *args, **kwargs)
        return self._step(*args, **kwargs)

    def _step(self, closure: Callable[[], float] | None = None) -> float | None:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self._step_or_skip()
        return loss

    @eager
    def _step_or_skip(self) -> None:
        # `GradScaler` sets `found_inf` and `grad_scale` for the time of the step.
        skips = bool(getattr(self, "found_inf", None))
        if not (communicators := self._communicators()):
            return self._take_step(skips, lambda: None)

        def agree() -> None:
            for communicator in communicators:
                communicator.exchange_headers("a step that is skipped" if skips else "a step")

        with ExitStack() as stack:
            for communicator in communicators:
                stack.enter_context(communicator.collective())
            return self._take_step(skips, agree)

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
        return hooks.state_dict_with_hooks(self, self._state_dict)

    def load_state_dict(self, state_dict: StateDict) -> None:
        self._prepare_load(state_dict)()

    def _prepare_load(self, state_dict: StateDict) -> Callable[[], None]:
        """Checks a state, and returns the call that loads it."""
        state = hooks.run_load_pre_hooks(self, dict(state_dict))
        if not {"state", "param_groups"} <= state.keys():
            raise ValueError("[load] an optimizer's state has 'state' and 'param_groups'")
        saved, current = (
            [len(g["params"]) for g in groups]
            for groups in (state["param_groups"], self.param_groups)
        )
        if saved != current:
            raise ValueError(
                f"[load] the state has groups of sizes {saved}, and the optimizer {current}"
            )
        steps = self._check_state(state)

        def load() -> None:
            for step in steps:
                step()
            hooks.run_load_post_hooks(self)

        return load

    def _communicators(self) -> list["Communicator"]:
        """Those of its sharded tables. All their ranks must take a step, or all skip it."""
        raise NotImplementedError

    def _skip(self) -> None:
        """Drops the tables' gradients in place of a step."""
        raise NotImplementedError

    def _check_step(self) -> None:
        """Reads the settings, and raises if the step cannot be taken."""
        raise NotImplementedError

    def _scale(self, factor: float) -> None:
        """Multiplies all gradients."""
        raise NotImplementedError

    def _apply_step(self) -> None:
        raise NotImplementedError

    def _state_dict(self) -> StateDict:
        raise NotImplementedError

    def _check_state(self, state: StateDict) -> list[Callable[[], None]]:
        """Raises if the state does not fit, and otherwise returns the calls that load it."""
        raise NotImplementedError


# Some callers look for a `closure` parameter.
BaseOptimizer.step.__signature__ = inspect.signature(BaseOptimizer._step)  # type: ignore[attr-defined]
_observed_step = hooks.with_step_hooks(BaseOptimizer._step)
