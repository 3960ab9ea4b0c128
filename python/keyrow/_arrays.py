"""Hands tensors to the engine and takes memory from it, without copies."""

import torch
from torch.utils import dlpack

from keyrow import _core


def check_tensor(operation: str, name: str, value: object) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        raise TypeError(f"[{operation}] {name} must be a tensor, not {type(value).__name__}")
    if value.layout is not torch.strided or value.is_nested:
        raise TypeError(f"[{operation}] {name} must be a dense tensor, not a sparse or nested one")
    return value


def export(operation: str, name: str, tensor: torch.Tensor) -> object:
    """A DLPack capsule of a contiguous form of `tensor`. The engine checks its dtype and shape."""
    if not check_tensor(operation, name, tensor).is_cpu:
        raise ValueError(f"[{operation}] {name} must be on the CPU, not on {tensor.device}")
    return dlpack.to_dlpack(tensor.contiguous())  # type: ignore[attr-defined]


def as_float32(operation: str, name: str, tensor: torch.Tensor) -> torch.Tensor:
    if not check_tensor(operation, name, tensor).is_floating_point():
        raise TypeError(f"[{operation}] {name} must be floating-point, not {tensor.dtype}")
    return tensor.float().resolve_neg()


def empty_floats(rows: int, columns: int) -> torch.Tensor:
    """Like `torch.empty`, but from the engine's pool, whose pages are already mapped."""
    return dlpack.from_dlpack(_core.empty_floats(rows, columns))
