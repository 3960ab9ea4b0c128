"""Parses a block's cells into rows of labels, numbers and keys."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from keyrow._base import _core
from keyrow._base.arrow import cells_of, typed_cells_of
from keyrow._base.errors import UserError
from keyrow._readers.logs import conventions_v1
from keyrow._readers.logs.cells import amounts_of, is_list
from keyrow._readers.logs.columns import Columns, positions_in
from keyrow._readers.logs.formats.log_file import Block, LogFile, describe_cell
from keyrow._readers.logs.labels import labels_of
from keyrow._readers.logs.names import normalized
from keyrow._readers.logs.rows import Array, Jagged, Rows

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
    cells: list[pa.Array]
    rows: Rows

    def describe(self, row: int, column: int) -> str:
        """Names a cell for an error message. `column` indexes the columns that are read."""
        file, position = self.parser.file, self.parser.positions[column]
        return describe_cell(file, self.block.lines[row], position, self.cells[column][row])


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

    def parse(self, block: Block) -> Parsed:
        cells, count = block.cells(), len(block.lines)
        if self._conventions.version == 1:
            cells = [
                array if column in self._vectors else conventions_v1.as_text(array)
                for column, array in enumerate(cells)
            ]
        labels = np.full(count, np.nan)
        if self.columns.label is not None:
            labels = labels_of(cells[0], self._rules[0], self._conventions)
        at = self.weight_column
        weights = None if at is None else amounts_of(cells[at], self._rules[at])
        keys = np.empty((len(self.columns.sparse), count), np.int64)
        rows = Rows(labels, self._numbers(cells, count), keys, {}, weights)
        parsed = Parsed(self, block, cells, rows)
        for feature, column in enumerate(range(self.first_id, len(cells))):
            if self._has_lists(column, cells[column]):
                parsed.rows.bags[feature] = self._bags_of(parsed, column)
            elif rounded := _core.read_ids(
                [(cells_of(cells[column]), self._rules[column])], keys[feature : feature + 1]
            ):
                raise UserError(f"{parsed.describe(rounded[1], column)} {ROUNDED_ID_MESSAGE}")
        return parsed

    def _numbers(self, cells: list[pa.Array], count: int) -> Array:
        dense = np.empty((count, len(self.columns.dense)), np.float32)
        singles = [c for c in self._places if c not in self._vectors and not is_list(cells[c])]
        arguments = [(cells_of(cells[column]), self._rules[column]) for column in singles]
        missing = MISSING_NUMBER if self._conventions.missing_is_nan else 0
        if len(singles) == len(self._places):
            _core.read_numbers(arguments, self._logarithm, missing, dense)
            return dense
        values = np.empty((count, len(singles)), np.float32)
        _core.read_numbers(arguments, self._logarithm, missing, values)
        dense[:, [self._places[column][0] for column in singles]] = values
        for column in self._places.keys() - singles:
            dense[:, self._places[column]] = self._vectors_of(cells[column], column)
        return dense

    def _vectors_of(self, cells: pa.Array, column: int) -> Array:
        """Parses lists of numbers. An empty list gives zeros, and one of the wrong length NaN."""
        vectors = np.empty((len(cells), len(self._places[column])), np.float32)
        rules, separator = (
            self._rules[column],
            self._conventions.list_separator(self._names[column]),
        )
        _core.read_vectors(typed_cells_of(cells), rules, separator, self._logarithm, vectors)
        return vectors

    def _has_lists(self, column: int, cells: pa.Array) -> bool:
        if self._names[column] in self._bags or is_list(cells):
            return True
        return self._conventions.version == 1 and conventions_v1.has_bars(cells)

    def _bags_of(self, parsed: Parsed, column: int) -> Jagged:
        name, conventions = self._names[column], self._conventions
        offsets, keys, rounded = _core.read_bags(
            typed_cells_of(parsed.cells[column]),
            self._rules[column],
            conventions.list_separator(name),
            conventions.reads_brackets(name),
            name in self._bags,
        )
        if rounded is not None:
            raise UserError(f"{parsed.describe(rounded, column)} {ROUNDED_ID_MESSAGE}")
        return Jagged(offsets, keys)
