"""Hands Arrow's text columns to the engine, without copies."""

from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from keyrow._core import Decimal

TextColumn = tuple[npt.NDArray[Any], npt.NDArray[np.uint8], Decimal]


def text_column(array: pa.Array, decimal: Decimal = Decimal.POINT) -> TextColumn:
    """The offsets and bytes of a string or binary array. A null cell is the empty text."""
    if array.null_count:
        array = array.fill_null("")
    _, offsets, data = array.buffers()
    large = pa.types.is_large_string(array.type) or pa.types.is_large_binary(array.type)
    starts = np.frombuffer(offsets, np.int64 if large else np.int32)
    return starts[array.offset :][: len(array) + 1], np.frombuffer(data or b"", np.uint8), decimal
