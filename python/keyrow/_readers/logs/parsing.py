"""Parses a block's cells into rows of labels, numbers and keys."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from keyrow._base import _core
from keyrow._base.arrow import Cells, cells_of, typed_cells_of
from keyrow._base.errors import UserError
from keyrow._readers.logs import conventions_v1
from keyrow._readers.logs.cells import amounts_of, is_list, keys_of
from keyrow._readers.logs.columns import Columns, positions_in
from keyrow._readers.logs.formats.delimited.fields import FieldColumns
from keyrow._readers.logs.formats.log_file import Block, LogFile, describe_cell
from keyrow._readers.logs.labels import labels_of
from keyrow._readers.logs.names import normalized
from keyrow._readers.logs.rows import Array, Jagged, Rows
from keyrow._readers.pooled import pooled_empty

ROUNDED_ID_MESSAGE = (
    "is an id that has lost digits as a floating-point number, so different ids may have become "
    "one. Export the column as text, or name it with --dense or --ignore."
)
MISSING_NUMBER = float(np.finfo(np.float32).min)  # Until validation, where NaN is a bad number.


@dataclass(frozen=True)
class Parsed:
    """A block before validation: a bad number is NaN, an ambiguous one is infinite, and a label or
    a weight is any number or NaN."""

    parser: "Parser"
    block: Block
    rows: Rows
    has_other_class: Array  # If the labels are words: whether a row has a third, and not none.

    def describe(self, row: int, column: int) -> str:
        return self.parser.describe(self.block, row, column)


class Parser:
    """Parses the blocks of one file. It may be called on any thread."""

    def __init__(self, file: LogFile, columns: Columns, logarithm: bool) -> None:
        self.file, self.columns, self._logarithm = file, columns, logarithm
        self._conventions = conventions = columns.conventions
        self._names = columns.used()
        self.positions = positions_in(file, self._names)
        rules = {decimal: conventions.rules(decimal) for decimal in _core.Decimal}
        self._rules = [rules[conventions.decimal_in(file, at)] for at in self.positions]
        sources = columns.number_sources()
        self.first_id = len(self._names) - len(columns.sparse)
        # Maps a column's index among those that are read to its indices in the dense matrix.
        self._places = dict(enumerate(sources.values(), self.first_id - len(sources)))
        self._vectors = {
            c for c in self._places if normalized(self._names[c]) in conventions.widths
        }
        self._bags = set(columns.bags)
        self.weight_column: int | None = None
        if conventions.weight is not None:
            self.weight_column = self.positions.index(*positions_in(file, [conventions.weight]))

    def column_of(self, place: int) -> int:
        """The column that this index of the dense matrix is read from."""
        return next(column for column, places in self._places.items() if place in places)

    def width_of(self, column: int) -> int | None:
        """The length of the column's lists of numbers, or `None` if it holds single numbers."""
        return len(self._places[column]) if column in self._vectors else None

    def describe(self, block: Block, row: int, column: int) -> str:
        """Names a cell for an error message. `column` indexes the columns that are read."""
        cell = block.cells()[column][row]
        return describe_cell(self.file, block.lines[row], self.positions[column], cell)

    def parse(self, block: Block) -> Parsed:
        cells, count = block.cells(), len(block.lines)
        if self._conventions.version == 1:
            cells = [
                array if column in self._vectors else conventions_v1.as_text(array)
                for column, array in enumerate(cells)
            ]
        labels, has_other_class = self._labels(cells, count)
        at = self.weight_column
        weights = None if at is None else amounts_of(cells[at], self._rules[at])
        rows = Rows(labels, self._numbers(cells, count), *self._ids(block, cells), weights)
        return Parsed(self, block, rows, has_other_class)

    def _labels(self, cells: Sequence[pa.Array], count: int) -> tuple[Array, Array]:
        has_other_class = np.zeros(count if self._conventions.classes else 0, np.bool_)
        if self.columns.label is None:
            return np.full(count, np.nan), has_other_class
        column = cells[0]
        labels = labels_of(column, self._rules[0], self._conventions)
        if self._conventions.classes and (has_other_class := np.isnan(labels)).any():
            rules = self._conventions.rules(_core.Decimal.LIKELY_POINT)
            if not is_list(column):
                has_other_class &= keys_of(column, rules)[0] != rules.missing_key
        return labels, has_other_class

    def _numbers(self, cells: Sequence[pa.Array], count: int) -> Array:
        singles = [c for c in self._places if c not in self._vectors and not _is_list(cells, c)]
        values = pooled_empty((count, len(singles)), np.float32)
        missing = MISSING_NUMBER if self._conventions.missing_is_nan else 0
        if isinstance(cells, FieldColumns):
            cells.fields.read_numbers(self._fields(singles), self._logarithm, missing, values)
        else:
            _core.read_numbers(self._arrays(cells, singles), self._logarithm, missing, values)
        if len(singles) == len(self._places):
            return values
        dense = np.empty((count, len(self.columns.dense)), np.float32)
        dense[:, [self._places[column][0] for column in singles]] = values
        for column in self._places.keys() - singles:
            dense[:, self._places[column]] = self._vectors_of(cells[column], column)
        return dense

    def _ids(self, block: Block, cells: Sequence[pa.Array]) -> tuple[Array, dict[int, Jagged]]:
        """As `Rows` has them."""
        first, count = self.first_id, len(block.lines)
        columns = range(first, len(cells))
        bags = {
            c - first: self._bags_of(block, cells[c], c)
            for c in columns
            if self._has_lists(cells, c)
        }
        singles = [column for column in columns if column - first not in bags]
        values = pooled_empty((len(singles), count), np.int64)
        if isinstance(cells, FieldColumns):
            rounded = cells.fields.read_ids(self._fields(singles), values)
        else:
            rounded = _core.read_ids(self._arrays(cells, singles), values)
        if rounded is not None:
            raise self._rounded_id(block, rounded[1], singles[rounded[0]])
        if not bags:
            return values, bags
        keys = np.empty((len(columns), count), np.int64)
        keys[[column - first for column in singles]] = values
        return keys, bags

    def _fields(self, columns: list[int]) -> list[tuple[int, _core.CellRules]]:
        return [(self.positions[column], self._rules[column]) for column in columns]

    def _arrays(
        self, cells: Sequence[pa.Array], columns: list[int]
    ) -> list[tuple[Cells, _core.CellRules]]:
        return [(cells_of(cells[column]), self._rules[column]) for column in columns]

    def _vectors_of(self, cells: pa.Array, column: int) -> Array:
        """Parses lists of numbers. An empty list gives zeros, and one of the wrong length NaN."""
        vectors = np.empty((len(cells), len(self._places[column])), np.float32)
        rules, separator = (
            self._rules[column],
            self._conventions.list_separator(self._names[column]),
        )
        _core.read_vectors(typed_cells_of(cells), rules, separator, self._logarithm, vectors)
        return vectors

    def _has_lists(self, cells: Sequence[pa.Array], column: int) -> bool:
        if self._names[column] in self._bags or _is_list(cells, column):
            return True
        return self._conventions.version == 1 and conventions_v1.has_bars(cells[column])

    def _bags_of(self, block: Block, cells: pa.Array, column: int) -> Jagged:
        name, conventions = self._names[column], self._conventions
        offsets, keys, rounded = _core.read_bags(
            typed_cells_of(cells),
            self._rules[column],
            conventions.list_separator(name),
            conventions.reads_brackets(name),
            name in self._bags,
        )
        if rounded is not None:
            raise self._rounded_id(block, rounded, column)
        return Jagged(offsets, keys)

    def _rounded_id(self, block: Block, row: int, column: int) -> UserError:
        return UserError(f"{self.describe(block, row, column)} {ROUNDED_ID_MESSAGE}")


def _is_list(cells: Sequence[pa.Array], column: int) -> bool:
    return not isinstance(cells, FieldColumns) and is_list(cells[column])
