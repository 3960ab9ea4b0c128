"""Private: whether a tensor has real memory, and whether a transform intercepts torch's operators.

Buys: the engine never reads a tensor that has no memory, and `vmap`, `torch.func` and dispatch
modes get torch's operators in place of the engine's.
Assumes: the names below, and that an operator on lists of tensors is named `_foreach_<operator>`.
Tests: `test_tensors_whose_memory_does_not_hold_their_values`, `test_transforms_are_noticed` and
`test_a_keys_gradients_are_summed_before_the_norm`.
"""

from collections.abc import Callable

import torch

# Autograd's stand-in for a tensor of zeros, which has no memory.
is_zero_tensor = torch.Tensor._is_zerotensor
# What `is_grads_batched=True` and `jacobian(vectorize=True)` pass to a backward.
is_batched_gradient = torch._C._functorch.is_legacy_batchedtensor


def is_transform_active() -> bool:
    """Whether one of `torch.func`'s transforms or a `TorchDispatchMode` is running."""
    return torch._C._are_functorch_transforms_active() or torch._C._len_torch_dispatch_stack() > 0


def operator_name(function: Callable[..., object]) -> str:
    """The same name for an operator on one tensor and for its form on lists of them."""
    return getattr(function, "__name__", "").removeprefix("_foreach_")
