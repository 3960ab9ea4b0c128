"""Converts whole columns of cells to keys, numbers, labels and lists, in the engine."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from keyrow._base import _core
from keyrow._base.arrow import array_of, cells_of, text_array
from keyrow._readers.logs.rows import Array


def is_list(column: pa.Array) -> bool:
    return isinstance(column, pa.LargeListArray)


def keys_of(column: pa.Array, rules: _core.CellRules) -> tuple[Array, int | None]:
    """The keys, and the index of an id that has lost digits as a float, if there is one."""
    keys = np.empty((1, len(column)), np.int64)
    rounded = _core.read_ids([(cells_of(column), rules)], keys)
    return keys[0], None if rounded is None else rounded[1]


def numbers_of(
    column: pa.Array, rules: _core.CellRules, missing: float, logarithm: bool = False
) -> Array:
    """A bad cell is NaN, and an ambiguous one infinite."""
    values = np.empty((len(column), 1))
    _core.read_numbers([(cells_of(column), rules)], logarithm, missing, values)
    return values[:, 0]


def numbers_in(
    texts: Sequence[str], decimal: _core.Decimal = _core.Decimal.LIKELY_POINT, missing: float = 0
) -> Array:
    return numbers_of(array_of(texts), _core.CellRules([], decimal, True), missing)


def amounts_of(column: pa.Array, rules: _core.CellRules) -> Array:
    """Unscaled float32 numbers. A missing or bad cell is NaN, and an ambiguous one infinite."""
    values = np.full((len(column), 1), np.nan, np.float32)
    if not is_list(column):
        _core.read_numbers([(cells_of(column), rules)], False, np.nan, values)
    return values[:, 0]


def plain_labels_of(column: pa.Array, rules: _core.CellRules) -> Array:
    """Each cell's number, 1 or 0 for a word such as yes or no, or NaN."""
    labels = np.full(len(column), np.nan)
    if not is_list(column):
        _core.read_labels((cells_of(column), rules), labels)
    return labels


def labels_in(texts: Sequence[str]) -> Array:
    rules = _core.CellRules([], _core.Decimal.LIKELY_POINT, True)
    return plain_labels_of(array_of(texts), rules)


def is_binary(labels: Array) -> Array:
    return np.asarray((labels == 0) | (np.abs(labels) == 1))


def are_labels(texts: Sequence[str]) -> bool:
    return bool(is_binary(labels_in(texts)).all())


def lists_of(column: pa.Array, separator: str) -> tuple[Array, pa.Array]:
    """The offsets of the lists in a column of text, and their flattened items."""
    offsets, items = _core.split_cells(cells_of(column), separator, True)
    return offsets, text_array(*items)
