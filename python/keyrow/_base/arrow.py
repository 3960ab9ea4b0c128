"""Hands Arrow's columns to the engine, and takes its text back, without copies.

It works on the arrays' buffers. `pa.array`, `to_numpy` and `fill_null` would import pandas wherever
that is installed, which takes longer than reading a small log.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

Cells = tuple[npt.NDArray[Any], npt.NDArray[Any] | None]
TypedCells = tuple[Cells, npt.NDArray[Any] | None]  # With the offsets of its lists, if it has any.

_NUMBERS = {pa.int64().id: np.int64, pa.float32().id: np.float32, pa.float64().id: np.float64}
_LARGE = (pa.large_binary().id, pa.large_string().id, pa.large_list(pa.null()).id)


def cells_of(array: pa.Array) -> Cells:
    """Wraps an array of text, int64, float32 or float64 for the engine. A null is a missing
    cell."""
    if (dtype := _NUMBERS.get(array.type.id)) is not None:
        values = np.frombuffer(array.buffers()[1] or b"", dtype, array.offset + len(array))
        values = values[array.offset :]
        if array.null_count == 0:
            return values, None
        present = _present(array)
        return (values, present) if dtype is np.int64 else (np.where(present, values, np.nan), None)
    offsets = offsets_of(array)
    if array.null_count and np.diff(offsets)[~_present(array)].any():
        return cells_of(array.fill_null(""))
    return np.frombuffer(array.buffers()[2] or b"", np.uint8), offsets


def typed_cells_of(array: pa.Array) -> TypedCells:
    """The same for an array that may also hold large lists of those types."""
    if not isinstance(array, pa.LargeListArray):
        return cells_of(array), None
    offsets, items = items_of(array)
    return cells_of(items), offsets


def items_of(lists: pa.LargeListArray) -> tuple[npt.NDArray[np.int64], pa.Array]:
    """The lists' offsets, from 0, and their items. A null is an empty list."""
    offsets = offsets_of(lists)
    if lists.null_count and np.diff(offsets)[~_present(lists)].any():
        lengths = np.diff(offsets, prepend=offsets[0]) * np.append(False, _present(lists))
        return lengths.cumsum(), lists.flatten()
    return offsets - offsets[0], lists.values[int(offsets[0]) : int(offsets[-1])]


def list_array(offsets: npt.NDArray[np.int64], items: pa.Array) -> pa.LargeListArray:
    kind, buffers = pa.large_list(items.type), [None, pa.py_buffer(offsets)]
    return pa.Array.from_buffers(kind, len(offsets) - 1, buffers, children=[items])


def text_array(offsets: npt.NDArray[Any], text: Any) -> pa.Array:
    """`offsets` are int32 or int64, and `text` is any buffer of bytes."""
    kind = pa.large_binary() if offsets.itemsize == 8 else pa.binary()
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text)]
    return pa.Array.from_buffers(kind, len(offsets) - 1, buffers)


def array_of(texts: Iterable[str]) -> pa.Array:
    cells = [text.encode(errors="replace") for text in texts]
    return text_array(np.cumsum([0, *map(len, cells)], dtype=np.int64), b"".join(cells))


def numbers_array(values: npt.NDArray[Any]) -> pa.Array:
    """Of a contiguous array of numbers."""
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])


def nullable_floats(values: npt.NDArray[np.float64]) -> pa.Array:
    """NaN becomes null."""
    present = np.packbits(~np.isnan(values), bitorder="little")
    buffers = [pa.py_buffer(present), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.float64(), len(values), buffers)


def offsets_of(array: pa.Array) -> npt.NDArray[Any]:
    dtype = np.int64 if array.type.id in _LARGE else np.int32
    if len(array) == 0:  # Arrow lets it have no offset at all.
        return np.zeros(1, dtype)
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array) + 1)[array.offset :]


def _present(array: pa.Array) -> npt.NDArray[np.bool_]:
    skipped, first = divmod(array.offset, 8)
    bitmap = np.frombuffer(array.buffers()[0], np.uint8)[skipped:]
    return np.unpackbits(bitmap, count=first + len(array), bitorder="little")[first:].view(np.bool_)
