"""Hands Arrow's columns to the engine, and takes its text back, without copies."""

from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

Cells = tuple[npt.NDArray[Any], npt.NDArray[Any] | None]


def cells_of(array: pa.Array) -> Cells:
    """Wraps an array of text, int64, float32 or float64 for the engine. A null is a missing
    cell."""
    if pa.types.is_floating(array.type):
        return array.to_numpy(zero_copy_only=False), None
    if pa.types.is_integer(array.type):
        if array.null_count == 0:
            return array.to_numpy(), None
        return array.fill_null(0).to_numpy(), array.is_valid().to_numpy(zero_copy_only=False)
    if array.null_count:
        array = array.fill_null("")
    _, offsets, data = array.buffers()
    large = pa.types.is_large_string(array.type) or pa.types.is_large_binary(array.type)
    starts = np.frombuffer(offsets, np.int64 if large else np.int32)
    return np.frombuffer(data or b"", np.uint8), starts[array.offset :][: len(array) + 1]


def text_array(offsets: npt.NDArray[np.int64], text: bytes) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
