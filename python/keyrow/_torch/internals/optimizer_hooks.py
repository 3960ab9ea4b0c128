"""Private: the dicts in which torch keeps an optimizer's hooks. It has no call that runs them.

Buys: `register_*_hook` works on optimizers with a state dict of their own, and a step without hooks
avoids torch's wrapper, which adds about 14 microseconds to a call of 4.
Assumes: the dicts' names, and that torch does not wrap a `step` that is marked as `hooked`.
Tests: `test_hooks_and_the_profiler_see_each_step` and `test_each_optimizer_hook_runs_once`.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from torch.autograd import profiler
from torch.optim import Optimizer
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

StateDict = dict[str, Any]
_Step = TypeVar("_Step", bound=Callable[..., Any])

# Wraps a step so that it runs the hooks and shows in the profiler.
with_step_hooks = Optimizer.profile_hook_step


def runs_hooks_itself(step: _Step) -> _Step:
    """Keeps torch from wrapping this `step` method."""
    step.hooked = True  # type: ignore[attr-defined]
    return step


def is_step_observed(optimizer: Optimizer) -> object:
    """True if there is a step hook, or a profiler is running."""
    return (
        optimizer._optimizer_step_pre_hooks
        or optimizer._optimizer_step_post_hooks
        or _global_optimizer_pre_hooks
        or _global_optimizer_post_hooks
        or profiler._is_profiler_enabled
    )


def state_dict_with_hooks(optimizer: Optimizer, read: Callable[[], StateDict]) -> StateDict:
    for before in optimizer._optimizer_state_dict_pre_hooks.values():
        before(optimizer)
    state = read()
    for after in optimizer._optimizer_state_dict_post_hooks.values():
        state = after(optimizer, state) or state
    return state


def run_load_pre_hooks(optimizer: Optimizer, state: StateDict) -> StateDict:
    for hook in optimizer._optimizer_load_state_dict_pre_hooks.values():
        state = hook(optimizer, state) or state
    return state


def run_load_post_hooks(optimizer: Optimizer) -> None:
    for hook in optimizer._optimizer_load_state_dict_post_hooks.values():
        hook(optimizer)
