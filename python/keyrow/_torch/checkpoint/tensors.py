"""Tensors into a checkpoint's files and out of them, a piece at a time."""

from collections.abc import Iterator
from typing import Any

import torch

from keyrow._checkpoint.stored_arrays import ArraySource, StoredArray, pieces_of
from keyrow._torch.tensors import capsule

_DTYPES = {
    "BOOL": torch.bool,
    "U8": torch.uint8,
    "I8": torch.int8,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "U16": torch.uint16,
    "I16": torch.int16,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "U32": torch.uint32,
    "I32": torch.int32,
    "F32": torch.float32,
    "U64": torch.uint64,
    "I64": torch.int64,
    "F64": torch.float64,
}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


def source_of(where: str, value: object) -> ArraySource | None:
    if not isinstance(value, torch.Tensor):
        return None
    plain = type(value) in (torch.Tensor, torch.nn.Parameter)
    if not plain or value.is_meta or value.is_nested or value.layout is not torch.strided:
        raise TypeError(f"[save] {where} must be a plain, dense tensor that has values")
    tensor = value.detach()
    if is_complex := tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    if tensor.dtype not in _NAMES:
        raise TypeError(f"[save] {where} cannot be {tensor.dtype}")

    def pieces() -> Iterator[object]:
        for piece in pieces_of(tensor):
            yield _bytes_of(torch.empty(piece.shape, dtype=piece.dtype, device="cpu").copy_(piece))

    return ArraySource(_NAMES[tensor.dtype], tensor.itemsize, tensor.shape, is_complex, pieces)


def read_tensor(stored: StoredArray) -> torch.Tensor:
    return read_into(stored, torch.empty(stored.shape, dtype=_dtype_of(stored), device="cpu"))


def read_into(stored: StoredArray, target: torch.Tensor) -> torch.Tensor:
    """`target` has the stored shape, and any dtype and device."""
    offset = 0
    for piece in pieces_of(target.detach()):
        dense = torch.empty(piece.shape, dtype=_dtype_of(stored), device="cpu")
        stored.read_bytes(offset, _bytes_of(dense))
        piece.copy_(dense)
        offset += dense.nbytes
    return target


def read_later(stored: StoredArray) -> StoredArray:
    """Leaves a tensor in its file, so that it can be read straight into the model's memory."""
    _dtype_of(stored)  # A type that torch lacks is refused before anything is loaded.
    return stored


def read_all(value: Any) -> Any:
    """Reads the tensors that `read_later` has left in a nested value."""
    if isinstance(value, StoredArray):
        return read_tensor(value)
    if isinstance(value, list | tuple):
        return type(value)(map(read_all, value))
    if type(value) is dict:
        return {key: read_all(item) for key, item in value.items()}
    return value


def _dtype_of(stored: StoredArray) -> torch.dtype:
    dtype = _DTYPES[stored.dtype]
    return dtype.to_complex() if stored.is_complex else dtype


def _bytes_of(contiguous: torch.Tensor) -> object:
    return capsule(contiguous.view(-1).view(torch.uint8))
