"""Private: the names that torch's wrappers add to a state dict's keys, and the dict's metadata.

Buys: a checkpoint fits its model whether or not that is compiled, checkpointed or under DDP.
Assumes: the names below.
Test: `test_wrappers_add_nothing_to_a_key`.
"""

from typing import Any

import torch
from torch.nn.parallel import DataParallel, DistributedDataParallel

EXTRA_STATE = "_extra_state"  # Ends the key of what a module's `get_extra_state` returns.
_CHECKPOINTED = "_checkpoint_wrapped_module"
_WRAPPED = ("_orig_mod", _CHECKPOINTED)


def without_wrappers(model: torch.nn.Module, path: str) -> str:
    """The path that a module, parameter or entry would have if nothing in `model` were wrapped."""
    words, module = [], model
    for word in path.split("."):
        # This wrapper leaves its name out of some paths.
        while _CHECKPOINTED in module._modules and word not in _WRAPPED:
            module = module.get_submodule(_CHECKPOINTED)
        is_parallel = isinstance(module, DistributedDataParallel | DataParallel)
        if not (word in _WRAPPED or (is_parallel and word == "module")):
            words.append(word)
        if (child := module._modules.get(word)) is not None:
            module = child
    return ".".join(words)


def copy_with_metadata(state_dict: Any) -> Any:
    """A shallow copy that keeps the modules' versions, which `copy()` drops."""
    copy = state_dict.copy()
    copy._metadata = getattr(state_dict, "_metadata", None)
    return copy
