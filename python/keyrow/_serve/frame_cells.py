"""Hands the columns of a frame of any library to the engine. NumPy's numbers and Arrow's arrays go
as they lie in memory, and other cells as Python's objects."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from keyrow._base.arrow import TypedCells, typed_cells_of
from keyrow._base.errors import InputError, UserError
from keyrow._base.escaping import shortened
from keyrow._readers.frames import (
    as_column,
    columns_of_rows,
    has_foreign_columns,
    is_foreign_column,
)
from keyrow._readers.logs.formats.arrow_types import is_nested, read_chunks
from keyrow._readers.options import FRAME

_OF_FRAMES = ("iloc", "__arrow_array__", "__arrow_c_array__", "__arrow_c_stream__")
_AS_THEY_ARE = tuple(map(np.dtype, (np.int64, np.float32, np.float64)))


def columns_in(frame: Any) -> Iterable[tuple[Any, Any]]:
    """The names and the columns. The field `b` of a column of structs `a` is the column `a.b`."""
    if hasattr(frame, "iloc"):
        columns: Iterable[tuple[Any, Any]] = frame.items()
        return columns
    if has_foreign_columns(frame):
        return _polars_columns(frame)
    try:
        if not hasattr(frame, "__arrow_c_stream__"):
            return columns_of_rows(frame)
        table = pa.table(frame)
    except (UserError, pa.ArrowInvalid) as error:
        raise InputError(str(error)) from None
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return zip(table.column_names, table.columns, strict=True)


def _polars_columns(frame: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for column in frame.get_columns():
        if hasattr(column.dtype, "fields"):
            yield from _polars_columns(column.struct.unnest(), f"{prefix}{column.name}.")
        else:
            yield prefix + column.name, column


def engine_column(values: Any, name: str, is_number: bool) -> TypedCells | list[Any]:
    if is_foreign_column(values):
        return list(values.to_list())
    if not any(hasattr(values, name) for name in _OF_FRAMES) and hasattr(values, "__array__"):
        values = np.asanyarray(values)  # It may be a framework's tensor.
        values = (
            values.astype(values.dtype.newbyteorder("=")) if not values.dtype.isnative else values
        )
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) and not isinstance(values, np.ma.MaskedArray):
        array = np.asarray(values)
        if dtype in _AS_THEY_ARE and array.ndim in (1, 2):
            lists = None if array.ndim == 1 else np.arange(len(array) + 1) * array.shape[1]
            return (np.require(array, None, ("C", "A")).reshape(-1), None), lists
        if dtype.kind in "OUST" or (dtype.kind in "iu" and array.ndim > 1):
            cells: list[Any] = array.tolist()  # Arrow would cut NumPy's text at a zero byte.
            return cells
    if getattr(values, "ndim", 1) > 1 or (
        dtype is None and not isinstance(values, pa.Array | pa.ChunkedArray)
    ):
        return list(values)
    if hasattr(values, "iloc") and hasattr(values.array, "__arrow_array__"):
        values = values.array  # Arrow takes as long to examine a Series as to read 5,000 cells.
    column = as_column(values, name)
    column = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
    if is_number and _has_decimals(column.type):  # As text, they would follow a log's decimal mark.
        decimals: list[Any] = column.to_pylist()
        return decimals
    if not is_nested(column.type):
        with suppress(UserError):
            return typed_cells_of(read_chunks(column, FRAME, name))
    problem = f"the type {shortened(str(column.type))} cannot be read"
    raise InputError(f"field '{shortened(name, 80)}': {problem}", name)


def _has_decimals(kind: pa.DataType) -> bool:
    return bool(pa.types.is_decimal(getattr(kind, "value_type", kind)))
