"""Keeps compilers and tracers out of the engine."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

_Function = TypeVar("_Function", bound=Callable[..., Any])


def eager(function: _Function) -> _Function:
    """Makes `torch.compile` break its graph here and run the function as it is."""
    return cast(_Function, torch.compiler.disable(function))


def refuse_tracing(operation: str) -> None:
    if torch._C._get_tracing_state():
        raise RuntimeError(f"[{operation}] torch.jit.trace would record this result as a constant")
