"""Turns a cell of any Python type into one that the engine reads, as a frame would hold it."""

import datetime
from collections.abc import Iterable, Mapping, Set
from decimal import Decimal
from typing import Any

import numpy as np

_TIMES = (datetime.datetime, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
_MISSING_TYPES = ("NAType", "NaTType", "MaskedConstant")


def plain_value(cell: Any, is_number: bool) -> Any:
    """None, a str, bytes, a bool, an int, a float, a NumPy float32, or a list of cells."""
    if type(cell).__name__ in _MISSING_TYPES:
        return None
    if isinstance(cell, _TIMES):
        return _time(cell)
    if isinstance(cell, np.generic):
        return np.float32(cell) if isinstance(cell, np.float16) else _number(cell)
    if isinstance(cell, np.ndarray):
        if cell.ndim == 0:
            return _unwrapped(cell[()], is_number)
        return cell.tolist() if cell.dtype.kind in "biuUS" else list(cell)
    if isinstance(cell, Decimal):
        return _decimal(cell, is_number)
    if isinstance(cell, bytearray | memoryview):
        return bytes(cell)
    if hasattr(cell, "as_py"):  # One of Arrow's scalars.
        return _unwrapped(cell.as_py(), is_number)
    if hasattr(cell, "__array__") and not isinstance(cell, Mapping):  # A tensor, or a Series.
        return plain_value(np.asarray(cell), is_number)
    if isinstance(cell, Set):
        return sorted(cell, key=str)
    if isinstance(cell, Iterable) and not isinstance(cell, Mapping):
        return list(cell)
    if isinstance(cell, Mapping) or _lacks_text(type(cell)):
        raise TypeError(type(cell).__name__)
    return str(cell)  # A UUID, a date, an interval or an address, as a CSV file would have it.


def _unwrapped(cell: Any, is_number: bool) -> Any:
    is_plain = cell is None or isinstance(cell, str | bytes | int | float | list | tuple)
    return cell if is_plain else plain_value(cell, is_number)


def _number(cell: np.generic) -> Any:
    if isinstance(cell, np.float32):
        return cell
    return float(cell) if isinstance(cell, np.floating) else cell.item()


def _decimal(cell: Decimal, is_number: bool) -> float | str | None:
    if cell.is_nan():
        return None
    if is_number:  # As text, it would follow the training log's decimal mark.
        return float(cell)
    if cell.is_zero():
        return "0"
    return format(cell, "f") if cell.is_finite() and 0 <= cell.adjusted() < 76 else str(cell)


def _time(cell: Any) -> Any:
    """Arrow writes a time with all the digits of its unit, and a duration as a count of that."""
    import pyarrow as pa

    from keyrow._readers.logs.formats.arrow_types import as_cells

    kind = None
    if unit := getattr(cell, "unit", None):  # One of pandas' own.
        is_duration = isinstance(cell, datetime.timedelta)
        kind = pa.duration(unit) if is_duration else pa.timestamp(unit, cell.tzinfo)
    try:
        column = pa.array(np.array([cell]) if isinstance(cell, np.generic) else [cell], kind)
        return as_cells(column)[0].as_py()
    except (pa.ArrowException, OverflowError):
        return str(cell)


def _lacks_text(kind: Any) -> bool:
    return kind.__str__ is object.__str__
