"""Converts a data frame of any library to an Arrow table, which can be read as a log."""

from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from typing import Any, cast

import numpy as np
import pyarrow as pa

from keyrow._base.errors import UserError
from keyrow._base.escaping import shortened
from keyrow._readers.options import FRAME

_KINDS = "a pandas, Polars or Arrow frame, a dict of columns, a 2-D array or a list of rows"
_LISTS = (list, tuple, Set, np.ndarray)


def as_table(frame: Any) -> pa.Table:
    """Unnamed columns become `x0`, `x1` and so on, and a pandas index is dropped. A column that
    Arrow has no type for becomes the text that a CSV file would have."""
    if isinstance(frame, pa.Table):
        return frame
    if has_foreign_columns(frame):
        frame = {column.name: column for column in frame.get_columns()}
    is_pandas = hasattr(frame, "iloc") and hasattr(frame, "columns")
    if hasattr(frame, "__arrow_c_stream__") and not is_pandas:
        with suppress(pa.ArrowInvalid):  # It is a single column.
            return pa.table(frame)
    pairs = frame.items() if is_pandas or isinstance(frame, Mapping) else columns_of_rows(frame)
    names, columns = [], []
    for name, values in pairs:
        names.append(str(name))
        columns.append(as_column(values, names[-1]))
        if len(columns[-1]) != len(columns[0]):
            raise UserError(
                f"{FRAME}: the column '{shortened(names[-1])}' has {len(columns[-1]):,} rows, and "
                f"'{shortened(names[0])}' has {len(columns[0]):,}"
            )
    return pa.Table.from_arrays(columns, names)


def has_foreign_columns(frame: Any) -> bool:
    """Whether it is a Polars frame that Arrow cannot take as a whole."""
    is_polars = type(frame).__module__.startswith("polars.dataframe")
    return is_polars and any(map(_is_foreign_type, frame.dtypes))


def is_foreign_column(values: Any) -> bool:
    """Whether it is a Polars column that must be read as Python's objects."""
    return type(values).__module__.startswith("polars.series") and _is_foreign_type(values.dtype)


def _is_foreign_type(kind: Any) -> bool:
    """Arrow has no integers of 128 bits, and Polars would hand it the addresses of objects."""
    if (inner := getattr(kind, "inner", None)) is not None:
        return _is_foreign_type(inner)
    fields = (field.dtype for field in getattr(kind, "fields", ()))
    return str(kind) in ("Int128", "UInt128", "Object") or any(map(_is_foreign_type, fields))


def columns_of_rows(rows: Any) -> Iterable[tuple[str, Any]]:
    if isinstance(rows, np.ndarray):
        if rows.dtype.names and rows.ndim == 1:
            return ((name, rows[name]) for name in rows.dtype.names)
        if rows.ndim != 2:
            raise UserError(f"{FRAME}: must have rows and columns, but has the shape {rows.shape}")
        matrix = np.asarray(rows) if isinstance(rows, np.matrix) else rows
        return ((f"x{i}", column) for i, column in enumerate(matrix.T))
    if not isinstance(rows, list | tuple):
        raise TypeError(f"{FRAME}: must be {_KINDS}, not {type(rows).__name__}")
    if all(isinstance(row, Mapping) for row in rows):
        names = dict.fromkeys(name for row in rows for name in row)
        return ((name, [row.get(name) for row in rows]) for name in names)
    for number, row in enumerate(rows, 1):
        if not isinstance(row, list | tuple | np.ndarray):
            raise UserError(f"{FRAME}, row {number}: must be a list of cells, not one value")
        if len(row) != len(rows[0]):
            raise UserError(
                f"{FRAME}, row {number}: has {len(row)} cells, and row 1 has {len(rows[0])}"
            )
    return ((f"x{i}", column) for i, column in enumerate(zip(*rows, strict=True)))


def as_column(values: Any, name: str) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str | bytes | Mapping | Set) or not isinstance(values, Iterable):
        raise UserError(f"{FRAME}: the column '{shortened(name)}' must be a sequence of cells")
    if is_foreign_column(values):
        values = cast(Any, values).to_list()
    if hasattr(values, "__arrow_c_stream__") and not hasattr(values, "iloc"):
        return pa.chunked_array(values)
    if not isinstance(values, Sequence) and not hasattr(values, "dtype"):
        values = list(values)
    with suppress(pa.ArrowException, OverflowError, TypeError, UnicodeError):
        column = pa.array(values, from_pandas=True)
        kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        is_of_pandas = getattr(kind, "extension_name", "").startswith("pandas.")  # Intervals.
        is_unordered = pa.types.is_list(kind) and any(isinstance(cell, Set) for cell in values)
        if not is_of_pandas and not is_unordered:
            return column
    return _as_text(list(values))


def _as_text(cells: list[Any]) -> pa.Array:
    """Where some cells are lists, each of the others is a list of one."""
    if not any(isinstance(cell, _LISTS) for cell in cells):
        return pa.array(map(_text, cells), pa.large_binary())
    if all(isinstance(cell, np.ndarray) and cell.dtype.kind in "fiu" for cell in cells):
        with suppress(pa.ArrowException):
            return pa.array([cell.tolist() for cell in cells])
    return pa.array(map(_items, cells), pa.large_list(pa.large_binary()))


def _items(cell: Any) -> list[bytes]:
    texts = map(_text, cell if isinstance(cell, _LISTS) else [cell])
    items = [text for text in texts if text is not None]
    return sorted(items) if isinstance(cell, Set) else items


def _text(cell: Any) -> bytes | None:
    if cell is None or isinstance(cell, bytes):
        return cell
    text = str(cell)
    is_missing = text in ("nan", "NaN", "NaT", "<NA>", "--") and not isinstance(cell, str)
    return None if is_missing else text.encode(errors="surrogatepass")
