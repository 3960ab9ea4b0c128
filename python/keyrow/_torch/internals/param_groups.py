"""A patch of `Optimizer.add_param_group`. Torch has no hook for a new optimizer or group.

Buys: `torch.optim.Adam(model.parameters())` takes the dense parameters only.
Assumes: each group goes through this method, which leaves the very dict in `param_groups`.
Test: `test_a_dense_optimizer_has_only_the_dense_parameters`.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from torch.optim import Optimizer


def register_param_group_hook(hook: Callable[[Optimizer, dict[str, Any]], None]) -> None:
    """`hook` gets each group that any torch optimizer has just taken, and may change it."""
    original = Optimizer.add_param_group

    @wraps(original)
    def add_param_group(optimizer: Optimizer, /, param_group: dict[str, Any]) -> None:
        original(optimizer, param_group)
        hook(optimizer, param_group)

    Optimizer.add_param_group = add_param_group  # type: ignore[method-assign, assignment]
