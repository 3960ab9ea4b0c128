"""An array on its way into a checkpoint's file, or out of one. The bytes move in pieces, so that
neither way needs a second copy of the whole array."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt

from keyrow._base import _core

_PIECE_BYTES = 16 << 20
_MAX_ITEM_BYTES = 8
_Array = TypeVar("_Array", bound=Any)

# By their names in safetensors, the types that NumPy has too.
_NUMPY_TYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(np.bool_),
    **{f"{kind.upper()}{8 * n}": np.dtype(f"{kind}{n}") for kind in "ui" for n in (1, 2, 4, 8)},
    **{f"F{8 * n}": np.dtype(f"f{n}") for n in (2, 4, 8)},
}
_NAMES = {dtype: name for name, dtype in _NUMPY_TYPES.items()}


@dataclass(frozen=True)
class ArraySource:
    """An array to save. A complex one is stored as reals, with a last dimension of two."""

    dtype: str  # As safetensors names it.
    item_bytes: int
    shape: tuple[int, ...]
    is_complex: bool
    pieces: Callable[[], Iterable[object]]  # Its bytes in row-major order, as uint8 arrays.

    @staticmethod
    def of(where: str, array: npt.NDArray[Any]) -> "ArraySource":
        if is_complex := array.dtype.kind == "c":
            array = np.stack([array.real, array.imag], -1)
        if (dtype := array.dtype.newbyteorder("=")) not in _NAMES:
            raise TypeError(f"[save] {where} cannot be {array.dtype}")

        def pieces() -> Iterator[object]:
            return (_bytes_of(np.ascontiguousarray(p, dtype)) for p in pieces_of(array))

        return ArraySource(_NAMES[dtype], dtype.itemsize, array.shape, is_complex, pieces)

    @staticmethod
    def of_any(where: str, value: object) -> "ArraySource | None":
        """Has NumPy arrays saved as tensors, which a framework then loads as its own."""
        return ArraySource.of(where, value) if isinstance(value, np.ndarray) else None


@dataclass(frozen=True)
class StoredArray:
    """An array of an open checkpoint that has not been read yet."""

    loader: _core.Loader
    role: str
    number: int  # Its place in the file.
    dtype: str
    stored_shape: tuple[int, ...]
    is_complex: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored_shape[:-1] if self.is_complex else self.stored_shape

    def read_bytes(self, offset: int, into: object) -> None:
        self.loader.read(self.role, self.number, offset, into)

    def to_numpy(self) -> npt.NDArray[Any]:
        """NumPy has no bfloat16, which becomes float32."""
        dtype = _NUMPY_TYPES.get("U16" if self.dtype == "BF16" else self.dtype)
        if dtype is None:
            raise ValueError(f"NumPy has no type for an array of {self.dtype}")
        array = np.empty(self.stored_shape, dtype)
        if array.size:
            self.read_bytes(0, _bytes_of(array))
        if self.dtype == "BF16":
            array = np.asarray(array.astype(np.uint32) << np.uint32(16)).view(np.float32)
        if not self.is_complex:
            return array
        pairs = array.astype(np.promote_types(array.dtype, np.float32), copy=False)
        return pairs.view(f"c{2 * pairs.itemsize}").reshape(self.shape)


def pieces_of(array: _Array) -> Iterator[_Array]:
    """Views of a bounded size that cover an array, of any framework, in row-major order."""
    if (size := math.prod(array.shape)) * _MAX_ITEM_BYTES <= _PIECE_BYTES:
        yield from [array] if size else []
    elif rows := _PIECE_BYTES // (_MAX_ITEM_BYTES * math.prod(array.shape[1:])):
        yield from (array[first : first + rows] for first in range(0, len(array), rows))
    else:
        for row in range(len(array)):
            yield from pieces_of(array[row])


def _bytes_of(contiguous: npt.NDArray[Any]) -> npt.NDArray[np.uint8]:
    return contiguous.reshape(-1).view(np.uint8)
