"""Keeps compilers and tracers out of the engine."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch.autograd import forward_ad
from torch.jit import is_tracing  # type: ignore[attr-defined]

from keyrow._torch.internals.dispatch import is_batched_gradient, is_transform_active

_Function = TypeVar("_Function", bound=Callable[..., Any])


def eager(function: _Function) -> _Function:
    """Makes `torch.compile` break its graph here and run the function as it is."""
    return cast(_Function, torch.compiler.disable(function))


def refuse_tracing(operation: str) -> None:
    if is_tracing():
        raise RuntimeError(f"[{operation}] torch.jit.trace would record this result as a constant")


def is_plain_eager(*tensors: torch.Tensor) -> bool:
    """Whether no compiler, tracer or transform is at work, which would need torch's operations."""
    if torch.compiler.is_compiling() or is_tracing() or is_transform_active():
        return False
    return not any(
        is_batched_gradient(tensor) or forward_ad.unpack_dual(tensor).tangent is not None
        for tensor in tensors
    )
