"""Private: DDP's list of ignored parameters and its running instance; and a patch of its making.

Buys: `DDP(model)` does not wait for a dense gradient of a table, and a table that is not sharded
raises instead of training a different copy on each rank.
Assumes: the names below, and that a DDP is made by `__init__` or `__setstate__`.
Tests: `test_under_ddp_fsdp_and_a_compiler_on_a_thread` and `test_mistakes_are_named`.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel


def is_in_ddp_forward() -> bool:
    return DistributedDataParallel._active_ddp_module is not None


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() >= 0


def make_ddp_ignore(names_in: Callable[[torch.nn.Module], set[str]]) -> None:
    """From now on, each DDP ignores the parameters that `names_in` finds in its module."""
    ddp_class: Any = DistributedDataParallel
    original_init, original_setstate = ddp_class.__init__, ddp_class.__setstate__

    def ignored(module: torch.nn.Module) -> set[str]:
        names = names_in(module)
        # DDP spells the root module's own parameters both with and without a leading dot.
        return names | {f".{name}" for name in names if "." not in name}

    @wraps(original_init)
    def init(ddp: Any, /, module: torch.nn.Module, *args: Any, **kwargs: Any) -> None:
        if names := ignored(module):
            names.update(getattr(module, "_ddp_params_and_buffers_to_ignore", ()))
            ddp_class._set_params_and_buffers_to_ignore_for_model(module, names)
        original_init(ddp, module, *args, **kwargs)

    @wraps(original_setstate)
    def setstate(ddp: Any, state: dict[str, Any]) -> None:
        if names := ignored(state["_modules"]["module"]):
            state["parameters_to_ignore"] = names.union(state["parameters_to_ignore"])
        original_setstate(ddp, state)

    ddp_class.__init__, ddp_class.__setstate__ = init, setstate
