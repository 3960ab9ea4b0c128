"""Nested values with tensors in them, as one safetensors file that is written and read in
pieces."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from keyrow._base import _core
from keyrow._base.escaping import shortened
from keyrow._checkpoint import values
from keyrow._torch.tensors import capsule

_DOCUMENT = "__json__"
_PIECE_BYTES = 16 << 20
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


class Outgoing:
    """A value that has been found fit to save."""

    def __init__(self, role: str, value: object) -> None:
        self.role = role
        self._tensors: dict[str, torch.Tensor] = {_DOCUMENT: torch.empty(0)}
        text = json.dumps(values.encode(value, role, self._add), allow_nan=False)
        self._tensors[_DOCUMENT] = torch.frombuffer(bytearray(text, "ascii"), dtype=torch.uint8)

    def write(self, saver: _core.Saver) -> None:
        # The widest come first, so that all are aligned.
        tensors = sorted(self._tensors.items(), key=lambda item: -item[1].itemsize)
        saver.begin_file(self.role, [(name, _NAMES[t.dtype], t.shape) for name, t in tensors])
        for _, tensor in tensors:
            for piece in _pieces(tensor):
                dense = torch.empty(piece.shape, dtype=piece.dtype, device="cpu").copy_(piece)
                saver.append(_bytes_of(dense))
        saver.end_file()

    def _add(self, where: str, tensor: torch.Tensor) -> str:
        plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
        if not plain or tensor.is_meta or tensor.is_nested or tensor.layout is not torch.strided:
            raise TypeError(f"[save] {where} must be a plain, dense tensor that has values")
        tensor = tensor.detach()
        if tensor.is_complex():
            tensor = torch.view_as_real(tensor.resolve_conj())
        if tensor.dtype not in _NAMES:
            raise TypeError(f"[save] {where} cannot be {tensor.dtype}")
        name = where.partition(".")[2].encode(errors="backslashreplace").decode()
        while name in self._tensors or name in ("", "__metadata__"):
            name += "#"
        self._tensors[name] = tensor
        return name


@dataclass(frozen=True)
class Stored:
    """A tensor that has not been read yet."""

    loader: _core.Loader
    role: str
    number: int
    real_dtype: torch.dtype
    real_shape: tuple[int, ...]
    is_complex: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return self.real_shape[:-1] if self.is_complex else self.real_shape

    @property
    def dtype(self) -> torch.dtype:
        return self.real_dtype.to_complex() if self.is_complex else self.real_dtype

    def read(self) -> torch.Tensor:
        return self.read_into(torch.empty(self.shape, dtype=self.dtype, device="cpu"))

    def read_into(self, target: torch.Tensor) -> torch.Tensor:
        """`target` has this shape, and any dtype and device."""
        offset = 0
        for piece in _pieces(target.detach()):
            dense = torch.empty(piece.shape, dtype=self.dtype, device="cpu")
            self.loader.read(self.role, self.number, offset, _bytes_of(dense))
            piece.copy_(dense)
            offset += dense.nbytes
        return target


def read_file(loader: _core.Loader, role: str, *, lazily: bool = False) -> Any:
    """The value in a file, or `None`. Read lazily, it has a `Stored` for each tensor."""
    if (listed := loader.tensors(role)) is None:
        return None
    places = {
        name: (i, _DTYPES[dtype], tuple(shape)) for i, (name, dtype, shape) in enumerate(listed)
    }

    def get(name: str, is_complex: bool, at_once: bool) -> Any:
        stored = Stored(loader, role, *places[name], is_complex)
        return stored if lazily and not at_once else stored.read()

    try:
        document = json.loads(get(_DOCUMENT, False, True).numpy().tobytes())
        return values.decode(document, get)
    except (ValueError, TypeError, KeyError, AttributeError, RuntimeError, OverflowError) as error:
        cause = shortened(repr(error), 200)
        raise ValueError(f"[load] {loader.path_of(role)} is not valid: {cause}") from None


def read_all(value: Any) -> Any:
    """A lazily read value with its tensors."""
    if isinstance(value, Stored):
        return value.read()
    if isinstance(value, list | tuple):
        return type(value)(map(read_all, value))
    if type(value) is dict:
        return {key: read_all(item) for key, item in value.items()}
    return value


def _pieces(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """Views that cover it in row-major order."""
    if tensor.numel() * 8 <= _PIECE_BYTES:
        yield from [tensor] if tensor.numel() else []
    elif rows := _PIECE_BYTES // (8 * math.prod(tensor.shape[1:])):
        yield from (tensor[first : first + rows] for first in range(0, len(tensor), rows))
    else:
        for row in range(len(tensor)):
            yield from _pieces(tensor[row])


def _bytes_of(dense: torch.Tensor) -> object:
    return capsule(dense.view(-1).view(torch.uint8))
