"""Hands tensors to the engine and takes memory from it, without copies."""

from collections.abc import Callable, Sequence

import torch
from torch.utils import dlpack

from keyrow._base import _core
from keyrow._torch.devices import CPU
from keyrow._torch.internals.dispatch import is_zero_tensor

# The DLPack type code of each dtype that the engine handles.
TYPE_CODES = {
    **dict.fromkeys((torch.int8, torch.int16, torch.int32, torch.int64), 0),
    torch.uint8: 1,
    **dict.fromkeys((torch.float16, torch.float32, torch.float64), 2),
    torch.bfloat16: 4,
    **dict.fromkeys((torch.complex64, torch.complex128), 5),
    torch.bool: 6,
}
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)

# A DLPack capsule of the very memory of a plain tensor.
capsule: Callable[[torch.Tensor], object] = dlpack.to_dlpack  # type: ignore[attr-defined]

# The engine's quick calls, which decline all but the plainest tensors.
PLAIN_TENSORS = _core.PlainTensors(_PLAIN_TYPES, (torch.Tensor.is_neg, is_zero_tensor))


def check_tensor(operation: str, name: str, value: object) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        raise TypeError(f"[{operation}] {name} must be a tensor, not {type(value).__name__}")
    if value.layout is not torch.strided or value.is_nested:
        raise TypeError(f"[{operation}] {name} must be a dense tensor, not a sparse or nested one")
    return value


def in_memory(operation: str, name: str, tensor: torch.Tensor) -> torch.Tensor:
    """The tensor, or a copy if its memory does not hold its values: it may be lazily zero, negated
    or conjugated, or a subclass that wraps other tensors."""
    if not (check_tensor(operation, name, tensor).is_cpu or tensor.is_cuda):
        raise ValueError(
            f"[{operation}] {name} must be on the CPU or a CUDA GPU, not on {tensor.device}"
        )
    lazy = is_zero_tensor(tensor) or tensor.is_neg() or tensor.is_conj()
    if type(tensor) in _PLAIN_TYPES and not lazy:
        return tensor
    copy = torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    if type(copy) is not torch.Tensor or type(copy.copy_(tensor.detach())) is not torch.Tensor:
        raise TypeError(f"[{operation}] {name} is a {type(tensor).__name__}, without plain values")
    return copy


def export(operation: str, name: str, tensor: torch.Tensor, device: torch.device = CPU) -> object:
    """A DLPack capsule of a contiguous form of `tensor`, for the engine on `device`. The
    engine checks its dtype and shape."""
    tensor = in_memory(operation, name, tensor)
    if tensor.is_cuda and device.type == "cpu":
        tensor = tensor.cpu()
    return capsule(tensor.contiguous())


def dense_rows(matrix: torch.Tensor) -> torch.Tensor:
    """The matrix itself if its columns are adjacent, and otherwise a copy in which they are."""
    return matrix if matrix.stride(1) == 1 else matrix.contiguous()


def adopt(array: object) -> torch.Tensor:
    """A tensor over memory that the engine has handed out."""
    return dlpack.from_dlpack(array)


def as_float32(operation: str, name: str, tensor: torch.Tensor) -> torch.Tensor:
    if not check_tensor(operation, name, tensor).is_floating_point():
        raise TypeError(f"[{operation}] {name} must be floating-point, not {tensor.dtype}")
    return tensor.float()


def empty(
    shape: Sequence[int], dtype: torch.dtype = torch.float32, device: torch.device = CPU
) -> torch.Tensor:
    """Like `torch.empty`, but on the CPU from the engine's pool, whose pages are already mapped."""
    if device is not CPU and device != CPU:
        return torch.empty(shape, dtype=dtype, device=device)
    return adopt(_core.empty(shape, TYPE_CODES[dtype], 8 * dtype.itemsize))
