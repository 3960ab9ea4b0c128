"""Streams the valid rows of a log's files, from any row on."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from keyrow._base.errors import UserError
from keyrow._base.threads import on_reader_threads
from keyrow._readers.logs.bad_lines import LineValidator
from keyrow._readers.logs.columns import Columns, positions_in
from keyrow._readers.logs.files import LogFiles
from keyrow._readers.logs.formats.log_file import Block
from keyrow._readers.logs.parsing import Parsed, Parser
from keyrow._readers.logs.rows import Array, Rows
from keyrow._readers.logs.summary import LogSummary

ROWS_BETWEEN_SEEK_POINTS = 100_000
BUFFER_BYTES = 256 << 20  # The most that a log's parsed rows may take.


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

    @property
    def summary(self) -> LogSummary:
        return self.summarise(checks_ids=False)

    def summarise(self, checks_ids: bool) -> LogSummary:
        """The first call validates all lines. Without `checks_ids` it skips the ids, which is
        faster."""
        if self._summary is not None:
            return self._summary
        for _, file in self.files.starting_at():
            try:
                positions_in(file, self.columns.used())
            except UserError as error:
                remedy = " If it is no part of the log, move it away." * (len(self.files.paths) > 1)
                raise UserError(f"{error}{remedy}") from None
        summary = LogSummary(self.columns.is_regression)
        columns = self.columns if checks_ids else replace(self.columns, sparse=(), bags=())
        for point, rows, gaps in self._blocks(self.seek_points[0], columns):
            if point == self.seek_point_before(point.row):
                self._clicks_before[point] = summary.clicks
            summary.add(rows, gaps)
        if summary.rows == 0:
            skipped, advice = self.validator.first_skipped, self.validator.advice
            raise self.files.user_error(
                f"every line is bad, the first at {skipped}.{advice}"
                if skipped
                else "there are no rows"
            )
        self._summary = summary
        return summary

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

    def rows(self, start: int, stop: int | None) -> Iterator[Rows]:
        point = self.seek_point_before(start)
        parts = (rows for _, rows, _ in self._blocks(point, self.columns))
        return self._between(parts, point.row, start, stop)

    def rows_with_label(self, is_click: bool, start: int, stop: int) -> Iterator[Rows]:
        """The rows that have this label. `start` and `stop` count only such rows."""
        before = {
            point: clicks if is_click else point.row - clicks
            for point, clicks in self._clicks_before.items()
        }
        point = max(point for point, count in before.items() if count <= start)
        parts = (
            rows[np.flatnonzero(rows.labels == is_click)]
            for _, rows, _ in self._blocks(point, self.columns)
        )
        return self._between(parts, before[point], start, stop)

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
            raise self.files.user_error("became shorter while being read; use a finished copy")

    def _blocks(
        self, start: SeekPoint, columns: Columns
    ) -> Iterator[tuple[SeekPoint, Rows, Array]]:
        """For each block: its seek point, its valid rows, and the gaps left by skipped lines."""

        def tasks() -> Iterator[Callable[[], tuple[int, Parsed]]]:
            for number, file in self.files.starting_at(start.file):
                parser = Parser(file, columns, self._logarithm)
                place = (start.offset, start.line) if number == start.file else (0, 0)
                for block in file.blocks(parser.positions, *place):
                    yield partial(_parsed, number, parser, block)

        row = start.row
        for number, parsed in on_reader_threads(tasks()):
            self.add_seek_point(
                point := SeekPoint(row, number, parsed.block.offset, parsed.block.first_line)
            )
            rows, gaps = self.validator.valid_rows(number, parsed)
            yield point, rows, gaps
            row += len(rows)


def _parsed(number: int, parser: Parser, block: Block) -> tuple[int, Parsed]:
    return number, parser.parse(block)
