"""Keeps compilers and tracers out of the engine."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch.autograd import forward_ad

_Function = TypeVar("_Function", bound=Callable[..., Any])


def eager(function: _Function) -> _Function:
    """Makes `torch.compile` break its graph here and run the function as it is."""
    return cast(_Function, torch.compiler.disable(function))


def refuse_tracing(operation: str) -> None:
    if torch._C._get_tracing_state():
        raise RuntimeError(f"[{operation}] torch.jit.trace would record this result as a constant")


def is_plain_eager(*tensors: torch.Tensor) -> bool:
    """Whether no compiler, tracer or transform is at work, which would need torch's operations."""
    if torch.compiler.is_compiling() or torch._C._get_tracing_state():
        return False
    if torch._C._are_functorch_transforms_active() or torch._C._len_torch_dispatch_stack():
        return False
    return not any(
        torch._C._functorch.is_legacy_batchedtensor(tensor)
        or forward_ad.unpack_dual(tensor).tangent is not None
        for tensor in tensors
    )
