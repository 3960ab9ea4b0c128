"""The pass over all rows that collects each column's statistics, for inferring its role."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from keyrow._base import _core
from keyrow._base.arrow import array_of, cells_of, items_of
from keyrow._base.threads import on_reader_threads
from keyrow._readers.logs.cells import is_list, keys_of, numbers_in
from keyrow._readers.logs.columns import positions_by_name
from keyrow._readers.logs.conventions import Conventions
from keyrow._readers.logs.files import LogFiles
from keyrow._readers.logs.formats.log_file import Block, DeclaredType, LogFile, describe_cell
from keyrow._readers.logs.labels import labels_of
from keyrow._readers.logs.names import normalized
from keyrow._readers.logs.roles.row_sample import RowSample
from keyrow._readers.logs.rows import Array

_MAX_EXAMPLES, _MIN_EXAMPLES, _TOTAL_EXAMPLES = 1024, 64, 500_000


@dataclass
class ColumnSurvey:
    name: str
    declared: DeclaredType | None
    profile: _core.Profile
    # For a column of lists:
    items: _core.Profile
    lengths: set[int] = field(default_factory=set)  # Each block's minimum and maximum length.
    has_floats: bool = False

    @cached_property
    def examples(self) -> dict[str, int]:
        """An unbiased sample of the distinct cells, with their counts."""
        return {text.decode(errors="replace"): count for text, count in self.profile.examples()}

    @cached_property
    def values(self) -> dict[str, float]:
        """Maps the examples, except marks such as NA, to their number or NaN, most frequent
        first."""
        texts = sorted(self.examples, key=self.examples.__getitem__, reverse=True)
        numbers = numbers_in(texts, missing=-math.inf).tolist()
        return {text: x for text, x in zip(texts, numbers, strict=True) if x != -math.inf}

    @cached_property
    def words(self) -> list[str]:
        """The `values` that are not numbers."""
        return [text for text, x in self.values.items() if math.isnan(x)]

    def sequel(self) -> "ColumnSurvey":
        """An empty survey for a later block, to be merged into this one."""
        return ColumnSurvey(self.name, self.declared, self.profile.sequel(), self.items.sequel())

    def merge(self, later: "ColumnSurvey") -> None:
        self.profile.merge(later.profile)
        self.items.merge(later.items)
        self.lengths |= later.lengths
        self.has_floats |= later.has_floats


@dataclass(frozen=True)
class _BlockStats:
    """The statistics and cells of one block."""

    columns: dict[int, ColumnSurvey]
    cells: dict[int, tuple[pa.Array, _core.CellRules]]
    labels: Array | None


class Survey:
    """Columns are identified by their position in the first file."""

    def __init__(
        self,
        files: LogFiles,
        conventions: Conventions,
        positions: Sequence[int],
        label: int | None,
        sampled: Sequence[int],
        first_block_only: bool,
    ) -> None:
        """The columns in `sampled` are also compared with the label, on a sample of the rows."""
        self._files, self._conventions, self._label = files, conventions, label
        self._capacity = max(
            min(_TOTAL_EXAMPLES // max(len(positions), 1), _MAX_EXAMPLES), _MIN_EXAMPLES
        )
        self.columns = {position: self._empty(position) for position in positions}
        self.sample = RowSample(sampled, conventions.is_regression)
        self.separators: Counter[str | None] = Counter()
        for read in on_reader_threads(self._tasks(first_block_only)) if positions else ():
            for position, column in read.columns.items():
                self.columns[position].merge(column)
            if read.labels is not None:
                self.sample.add(read.labels, read.cells)

    def describe(self, position: int, text: str | None) -> str:
        """The first cell with this text, or else the column, as the start of a message."""

        def find(cells: pa.Array, rules: _core.CellRules) -> int | None:
            wanted = keys_of(array_of([text or ""]), rules)[0]
            return next(iter((keys_of(cells, rules)[0] == wanted).nonzero()[0]), None)

        return (
            self._files.describe_column(position) if text is None else self._first(position, find)
        )

    def describe_rounded(self, position: int) -> str:
        return self._first(position, lambda cells, rules: keys_of(cells, rules)[1])

    def _first(self, position: int, find: Callable[[pa.Array, _core.CellRules], int | None]) -> str:
        for _, file in self._files.starting_at():
            for index in self._matching(file, [position]).values():
                rules = self._conventions.rules(self._conventions.decimal_in(file, index))
                for block in file.blocks([index]):
                    [cells] = block.cells()
                    if not is_list(cells) and (row := find(cells, rules)) is not None:
                        return describe_cell(file, block.lines[row], index, cells[row])
        return self._files.describe_column(position)

    def _empty(self, position: int) -> ColumnSurvey:
        first, capacity = self._files.first, self._capacity
        name, declared = first.names[position], first.declared.get(position)
        return ColumnSurvey(name, declared, _core.Profile(capacity), _core.Profile(capacity))

    def _matching(self, file: LogFile, positions: Sequence[int]) -> dict[int, int]:
        """Maps positions in the first file to those in `file`, for the columns that it has."""
        first = self._files.first
        if file.names == first.names:
            return {position: position for position in positions}
        places = positions_by_name(file)
        found = {
            position: places.get(normalized(first.names[position]), []) for position in positions
        }
        return {position: matches[0] for position, matches in found.items() if len(matches) == 1}

    def _tasks(self, first_block_only: bool) -> Iterator[Callable[[], _BlockStats]]:
        positions = [*self.columns, *([] if self._label is None else [self._label])]
        by_decimal = {decimal: self._conventions.rules(decimal) for decimal in _core.Decimal}
        for _, file in self._files.starting_at():
            self.separators[file.separator] += 1
            places = self._matching(file, positions)
            rules = {
                position: by_decimal[self._conventions.decimal_in(file, index)]
                for position, index in places.items()
            }
            for block in file.blocks(list(places.values())):
                yield partial(self._read, block, rules)
                if first_block_only and len(block.lines):
                    return

    def _read(self, block: Block, rules: dict[int, _core.CellRules]) -> _BlockStats:
        cells = dict(zip(rules, zip(block.cells(), rules.values(), strict=True), strict=True))
        labels = None
        if self._label in cells:
            labels = labels_of(*cells[self._label], self._conventions)
            if self._label not in self.columns:
                del cells[self._label]
        columns = {position: self.columns[position].sequel() for position in cells}
        for position, (array, array_rules) in cells.items():
            column = columns[position]
            if not is_list(array):
                column.profile.add((cells_of(array), array_rules))
                continue
            offsets, items = items_of(array)
            column.items.add((cells_of(items), array_rules))
            column.has_floats = pa.types.is_floating(array.type.value_type)
            lengths = np.diff(offsets)
            if len(lengths := lengths[lengths > 0]):
                column.lengths = {int(lengths.min()), int(lengths.max())}
        return _BlockStats(columns, cells, labels)
