"""The pass over all rows that collects each column's statistics, for inferring its role."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np
import pyarrow as pa

from keyrow._base import _core
from keyrow._base.arrow import array_of, cells_of, items_of
from keyrow._base.threads import on_reader_threads
from keyrow._readers.logs.cells import is_list, keys_of
from keyrow._readers.logs.columns import positions_by_name
from keyrow._readers.logs.conventions import Conventions
from keyrow._readers.logs.files import LogFiles
from keyrow._readers.logs.formats.log_file import Block, LogFile, describe_cell
from keyrow._readers.logs.labels import labels_of
from keyrow._readers.logs.names import normalized
from keyrow._readers.logs.roles.column_survey import ColumnSurvey
from keyrow._readers.logs.roles.row_sample import RowSample
from keyrow._readers.logs.roles.shared_survey import SharedSurvey
from keyrow._readers.logs.rows import Array
from keyrow._readers.logs.slices import local_rows, local_slice
from keyrow._readers.ranks import Ranks, current_ranks

_MAX_EXAMPLES, _MIN_EXAMPLES, _TOTAL_EXAMPLES = 1024, 64, 500_000


@dataclass(frozen=True)
class _BlockStats:
    """The statistics and cells of this rank's slice of a block."""

    file: LogFile
    block: Block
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
        if positions:
            self._read_all(current_ranks(), first_block_only)

    def _read_all(self, ranks: Ranks, first_block_only: bool) -> None:
        shared = SharedSurvey(ranks, self.columns) if ranks.size > 1 else None
        for read in on_reader_threads(self._tasks(ranks, first_block_only)):
            for position, column in read.columns.items():
                self.columns[position].merge(column)
            labels = read.labels
            if shared is not None:
                labels = shared.add(read.file, read.block, read.columns, labels)
            if labels is not None:
                self.sample.add(labels, read.cells, local_rows(read.block, ranks))
        if shared is not None:
            shared.finish()
            self.sample.gather(ranks)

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

    def _tasks(self, ranks: Ranks, first_block_only: bool) -> Iterator[Callable[[], _BlockStats]]:
        positions = [*self.columns, *([] if self._label is None else [self._label])]
        by_decimal = {decimal: self._conventions.rules(decimal) for decimal in _core.Decimal}
        slices = count(ranks.rank, ranks.size)  # This rank's, among those of all in their order.
        for _, file in self._files.starting_at():
            self.separators[file.separator] += 1
            places = self._matching(file, positions)
            rules = {
                position: by_decimal[self._conventions.decimal_in(file, index)]
                for position, index in places.items()
            }
            for block in file.blocks(list(places.values())):
                yield partial(
                    self._read, file, block, local_slice(block, ranks), next(slices), rules
                )
                if first_block_only and len(block.lines):
                    return

    def _read(
        self,
        file: LogFile,
        block: Block,
        local: Block,
        number: int,
        rules: dict[int, _core.CellRules],
    ) -> _BlockStats:
        cells = dict(zip(rules, zip(local.cells(), rules.values(), strict=True), strict=True))
        labels = None
        if self._label in cells:
            labels = labels_of(*cells[self._label], self._conventions)
            if self._label not in self.columns:
                del cells[self._label]
        columns = {position: self.columns[position].for_block(number) for position in cells}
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
        return _BlockStats(file, block, columns, cells, labels)
