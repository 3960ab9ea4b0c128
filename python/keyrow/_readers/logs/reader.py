"""Streams the valid rows of a log's files, from any row on."""

import copy
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from keyrow._base.errors import UserError
from keyrow._base.threads import on_reader_threads
from keyrow._readers.logs.bad_lines import LineValidator, Validated, known_valid
from keyrow._readers.logs.columns import Columns, positions_in
from keyrow._readers.logs.files import LogFiles
from keyrow._readers.logs.formats.log_file import Block
from keyrow._readers.logs.parsing import Parsed, Parser
from keyrow._readers.logs.row_index import RowIndex
from keyrow._readers.logs.rows import Array, Rows, Selection, join
from keyrow._readers.logs.shared_parsing import NumberedBlock, parse_together
from keyrow._readers.logs.summary import LogSummary
from keyrow._readers.ranks import current_ranks

ROWS_BETWEEN_SEEK_POINTS = 100_000
BUFFER_BYTES = 256 << 20  # The most that a log's parsed rows may take.

# A block before its cells are converted: the number of its valid rows, and what gives some of them.
_Unconverted = tuple[int, Callable[[Array], Rows]]


class SeekPoint(NamedTuple):
    """The start of a block, from which reading can resume."""

    row: int
    file: int
    offset: int
    line: int


class LogReader:
    def __init__(
        self, files: LogFiles, columns: Columns, logarithm: bool, leaks: Sequence[str] = ()
    ) -> None:
        """`leaks` has a message for each column that leaks the label."""
        self.files, self.columns, self._logarithm, self.leaks = files, columns, logarithm, leaks
        self.validator = LineValidator(
            columns.label is not None, files.hints.read_options.skip_bad_lines
        )
        self.seek_points = [SeekPoint(0, 0, 0, 0)]
        self._clicks_before = {self.seek_points[0]: 0}  # Known once there is a summary.
        self._summary: LogSummary | None = None
        self._index: RowIndex | None = None  # Only for a rank that reads its own rows.
        self._kept: list[tuple[int, Rows]] = []  # The leading blocks, each after so many rows.
        self._after_kept: SeekPoint | None = self.seek_points[0]  # None if they are the whole log.

    @property
    def summary(self) -> LogSummary:
        return self.summarise(checks_ids=False)

    def summarise(self, checks_ids: bool, keeps_rows: bool = False) -> LogSummary:
        """The first call validates all lines. With `keeps_rows`, the leading rows stay in memory,
        up to `BUFFER_BYTES`. Without `checks_ids` it skips the others' ids, which is faster."""
        if self._summary is None:
            return self._summarise(checks_ids, keeps_rows, current_ranks().size > 1)
        return self._summary

    def prepare_selections(self) -> None:
        """Validates all cells, also ids, so that no selection can meet a bad one. A summary that
        several ranks have made together allows selections too."""
        self._summarise(checks_ids=True, keeps_rows=False, is_indexed=True)

    def with_features(self, ids: Sequence[str], has_dense: bool) -> "LogReader":
        """A reader whose selections convert only these columns. This one must have kept no rows."""
        other, columns = copy.copy(self), self.columns
        bags = tuple(name for name in columns.bags if name in ids)
        other.columns = replace(
            columns, dense=columns.dense if has_dense else (), sparse=tuple(ids), bags=bags
        )
        return other

    def _summarise(self, checks_ids: bool, keeps_rows: bool, is_indexed: bool) -> LogSummary:
        for file in self.files:
            try:
                positions_in(file, self.columns.used())
            except UserError as error:
                remedy = " If it is no part of the log, move it away." * (len(self.files.paths) > 1)
                raise UserError(f"{error}{remedy}") from None
        summary = LogSummary(self.columns.is_regression)
        self._index = RowIndex() if is_indexed else None
        start = self._keep_leading_rows(summary) if keeps_rows else self.seek_points[0]
        if start is not None:
            columns = self.columns if checks_ids else replace(self.columns, sparse=(), bags=())
            for point, block in self._blocks(start, columns):
                self._add_to(summary, point, block)
        if summary.rows == 0:
            skipped, advice = self.validator.first_skipped, self.validator.advice
            raise self.files.user_error(
                f"every line is bad, the first at {skipped}.{advice}"
                if skipped
                else "there are no rows"
            )
        if self._index is not None:
            self._index.finish(keeps_clicks=summary.order.is_sorted)
        self._summary = summary
        return summary

    def _keep_leading_rows(self, summary: LogSummary) -> SeekPoint | None:
        """Returns where the rest of the log starts, if there is one."""
        size, self._after_kept = 0, None
        for number, parsed in self._parsed_blocks(self.seek_points[0], self.columns):
            point = SeekPoint(summary.rows, number, parsed.block.offset, parsed.block.first_line)
            if (size := size + parsed.rows.nbytes) > BUFFER_BYTES:
                self._after_kept = point
                break
            self.add_seek_point(point)
            block = self.validator.validate(number, parsed)
            self._kept.append((point.row, join([block.rows])))  # A copy, outside the pool.
            self._add_to(summary, point, block)
        return self._after_kept

    def _add_to(self, summary: LogSummary, point: SeekPoint, block: Validated) -> None:
        if point == self.seek_point_before(point.row):
            self._clicks_before[point] = summary.clicks
        summary.add(block.rows, block.gaps)
        if self._index is not None:
            self._index.add(point.file, block.bad_lines, block.rows.labels)

    def seek_point_before(self, row: int) -> SeekPoint:
        return self.seek_points[
            bisect_right(self.seek_points, row, key=lambda point: point.row) - 1
        ]

    def add_seek_point(self, point: SeekPoint) -> None:
        if point.row >= self.seek_point_before(point.row).row + ROWS_BETWEEN_SEEK_POINTS:
            self.seek_points = (
                sorted([*self.seek_points, point])
                if point < self.seek_points[-1]
                else [*self.seek_points, point]
            )

    def rows(self, start: int, stop: int | None, select: Selection | None = None) -> Iterator[Rows]:
        """With `select`, it converts only the rows that it yields, and needs no other rank."""
        point = self.seek_point_before(start)
        if select is None:
            return self._between(self._rows_from(point), point.row, start, stop)
        wanted = range(start, self.summary.rows if stop is None else stop)
        return on_reader_threads(self._selections(point, point.row, wanted, select, None))

    def rows_with_label(
        self, is_click: bool, start: int, stop: int, select: Selection | None = None
    ) -> Iterator[Rows]:
        """The rows of a sorted log that have this label. `start`, `stop` and the positions that
        `select` gets count only such rows."""
        before = {
            point: clicks if is_click else point.row - clicks
            for point, clicks in self._clicks_before.items()
        }
        point = max(point for point, count in before.items() if count <= start)
        if select is not None:
            tasks = self._selections(point, before[point], range(start, stop), select, is_click)
            return on_reader_threads(tasks)
        parts = (rows[np.flatnonzero(rows.labels == is_click)] for rows in self._rows_from(point))
        return self._between(parts, before[point], start, stop)

    def no_rows(self) -> Rows:
        columns, nothing = self.columns, np.empty(0, np.float32)
        dense = np.empty((0, len(columns.dense)), np.float32)
        keys = np.empty((len(columns.sparse), 0), np.int64)
        return Rows(
            nothing, dense, keys, {}, None if columns.conventions.weight is None else nothing
        )

    def _kept_from(self, point: SeekPoint) -> tuple[list[Rows], SeekPoint | None]:
        """The blocks in memory from this point on, and where the files go on after them."""
        if self._after_kept is None or point.row < self._after_kept.row:
            return [rows for first, rows in self._kept if first >= point.row], self._after_kept
        return [], point

    def _rows_from(self, point: SeekPoint) -> Iterator[Rows]:
        kept, rest = self._kept_from(point)
        yield from kept
        if rest is not None:
            yield from (block.rows for _, block in self._blocks(rest, self.columns))

    def _unconverted_from(self, point: SeekPoint, index: RowIndex) -> Iterator[_Unconverted]:
        kept, rest = self._kept_from(point)
        yield from ((len(rows), rows.__getitem__) for rows in kept)
        for number, parser, block in () if rest is None else self._scanned(rest, self.columns):
            valid = index.valid_rows(number, block)
            yield len(valid), partial(_converted, parser, block, valid)

    def _selections(
        self, point: SeekPoint, first: int, wanted: range, select: Selection, is_click: bool | None
    ) -> Iterator[Callable[[], Rows]]:
        """A task for each block that has selected rows. Positions count the rows with this label,
        or all, and `first` is that of the first one after `point`."""
        assert self._index is not None
        if not wanted:
            return
        row = point.row
        for count, take in self._unconverted_from(point, self._index):
            rows = np.arange(count)
            if is_click is not None:
                rows = np.flatnonzero(self._index.are_clicks(row, count) == is_click)
            positions = np.arange(max(first, wanted.start), min(first + len(rows), wanted.stop))
            if len(positions) and len(chosen := positions[select(positions)]):
                yield partial(take, rows[chosen - first])
            row, first = row + count, first + len(rows)
            if first >= wanted.stop:
                return
        raise self._shortened()

    def _between(
        self, parts: Iterator[Rows], first: int, start: int, stop: int | None
    ) -> Iterator[Rows]:
        """Rows `start` to `stop` of a stream whose first row has the index `first`."""
        if stop is not None and start >= stop:
            return
        for part in parts:
            end = len(part) if stop is None else min(stop - first, len(part))
            if end > max(start - first, 0):
                yield part[max(start - first, 0) : end]
            if first + end == stop:
                return
            first += len(part)
        if stop is not None:
            raise self._shortened()

    def _shortened(self) -> UserError:
        return self.files.user_error("became shorter while being read; use a finished copy")

    def _blocks(self, start: SeekPoint, columns: Columns) -> Iterator[tuple[SeekPoint, Validated]]:
        row = start.row
        for number, parsed in self._parsed_blocks(start, columns):
            self.add_seek_point(
                point := SeekPoint(row, number, parsed.block.offset, parsed.block.first_line)
            )
            block = self.validator.validate(number, parsed)
            yield point, block
            row += len(block.rows)

    def _parsed_blocks(self, start: SeekPoint, columns: Columns) -> Iterator[tuple[int, Parsed]]:
        """Each with the index of its file."""
        blocks = self._scanned(start, columns)
        if (ranks := current_ranks()).size > 1:
            return parse_together(blocks, ranks)
        if self.files.is_small_frame:  # Starting a thread would take longer.
            return (_parsed(*block) for block in blocks)
        return on_reader_threads(partial(_parsed, *block) for block in blocks)

    def _scanned(self, start: SeekPoint, columns: Columns) -> Iterator[NumberedBlock]:
        for number, file in self.files.starting_at(start.file):
            parser = Parser(file, columns, self._logarithm)
            place = (start.offset, start.line) if number == start.file else (0, 0)
            for block in file.blocks(parser.positions, *place):
                yield number, parser, block


def _parsed(number: int, parser: Parser, block: Block) -> tuple[int, Parsed]:
    return number, parser.parse(block)


def _converted(parser: Parser, block: Block, valid: Array, rows: Array) -> Rows:
    return known_valid(parser.parse(block.only(valid[rows])))
