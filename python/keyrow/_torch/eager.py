"""Keeps compilers and tracers out of the engine."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.jit import is_tracing  # type: ignore[attr-defined]

from keyrow._torch.internals.dispatch import is_batched_gradient, is_transform_active

_Function = TypeVar("_Function", bound=Callable[..., Any])


def eager(function: _Function) -> _Function:
    """Makes `torch.compile` break its graph here and run the function as it is."""
    return cast(_Function, torch.compiler.disable(function))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def is_exporting() -> bool:
    """Under `torch.compile` in 2.11, torch's own function says True unless it is really called."""
    return torch.compiler.is_exporting()


def is_traced() -> bool:
    """Whether `torch.compile` or `torch.export` is recording this call, so that tensors have no
    values. Torch's own flags are also set while it records on another thread."""
    return is_dynamo_compiling() or (torch.compiler.is_exporting() and is_transform_active())


def refuse_tracing(operation: str) -> None:
    if is_tracing():
        raise RuntimeError(f"[{operation}] torch.jit.trace would record this result as a constant")


def refuse_export(operation: str) -> None:
    """For a call that reads a table, which no exported program could carry along."""
    if is_tracing() or (torch.compiler.is_exporting() and is_exporting() and is_traced()):
        raise RuntimeError(
            f"[{operation}] a table that can change cannot be exported, nor traced as a constant. "
            "Pass kr.nn.freeze(model) instead"
        )


def is_plain_eager(*tensors: torch.Tensor) -> bool:
    """Whether no compiler, tracer or transform is at work, which would need torch's operations."""
    if torch.compiler.is_compiling() or is_tracing() or is_transform_active():
        return False
    return not any(
        is_batched_gradient(tensor) or forward_ad.unpack_dual(tensor).tangent is not None
        for tensor in tensors
    )
