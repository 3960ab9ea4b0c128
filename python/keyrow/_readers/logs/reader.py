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
        self._kept: list[tuple[int, Rows]] = []  # The leading blocks, each after so many rows.
        self._after_kept: SeekPoint | None = self.seek_points[0]  # None if they are the whole log.

    @property
    def summary(self) -> LogSummary:
        return self.summarise(checks_ids=False)

    def summarise(self, checks_ids: bool, keeps_rows: bool = False) -> LogSummary:
        """The first call validates all lines. With `keeps_rows`, the leading rows stay in memory,
        up to `BUFFER_BYTES`. Without `checks_ids` it skips the others' ids, which is faster."""
        if self._summary is not None:
            return self._summary
        for file in self.files:
            try:
                positions_in(file, self.columns.used())
            except UserError as error:
                remedy = " If it is no part of the log, move it away." * (len(self.files.paths) > 1)
                raise UserError(f"{error}{remedy}") from None
        summary = LogSummary(self.columns.is_regression)
        start = self._keep_leading_rows(summary) if keeps_rows else self.seek_points[0]
        if start is not None:
            columns = self.columns if checks_ids else replace(self.columns, sparse=(), bags=())
            for point, rows, gaps in self._blocks(start, columns):
                self._add_to(summary, point, rows, gaps)
        if summary.rows == 0:
            skipped, advice = self.validator.first_skipped, self.validator.advice
            raise self.files.user_error(
                f"every line is bad, the first at {skipped}.{advice}"
                if skipped
                else "there are no rows"
            )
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
            rows, gaps = self.validator.valid_rows(number, parsed)
            self._kept.append((point.row, rows))
            self._add_to(summary, point, rows, gaps)
        return self._after_kept

    def _add_to(self, summary: LogSummary, point: SeekPoint, rows: Rows, gaps: Array) -> None:
        if point == self.seek_point_before(point.row):
            self._clicks_before[point] = summary.clicks
        summary.add(rows, gaps)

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
        return self._between(self._rows_from(point), point.row, start, stop)

    def rows_with_label(self, is_click: bool, start: int, stop: int) -> Iterator[Rows]:
        """The rows that have this label. `start` and `stop` count only such rows."""
        before = {
            point: clicks if is_click else point.row - clicks
            for point, clicks in self._clicks_before.items()
        }
        point = max(point for point, count in before.items() if count <= start)
        parts = (rows[np.flatnonzero(rows.labels == is_click)] for rows in self._rows_from(point))
        return self._between(parts, before[point], start, stop)

    def _rows_from(self, point: SeekPoint) -> Iterator[Rows]:
        rest: SeekPoint | None = point
        if self._after_kept is None or point.row < self._after_kept.row:
            yield from (rows for first, rows in self._kept if first >= point.row)
            rest = self._after_kept
        if rest is not None:
            yield from (rows for _, rows, _ in self._blocks(rest, self.columns))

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
        row = start.row
        for number, parsed in self._parsed_blocks(start, columns):
            self.add_seek_point(
                point := SeekPoint(row, number, parsed.block.offset, parsed.block.first_line)
            )
            rows, gaps = self.validator.valid_rows(number, parsed)
            yield point, rows, gaps
            row += len(rows)

    def _parsed_blocks(self, start: SeekPoint, columns: Columns) -> Iterator[tuple[int, Parsed]]:
        """Each with the index of its file."""

        def tasks() -> Iterator[Callable[[], tuple[int, Parsed]]]:
            for number, file in self.files.starting_at(start.file):
                parser = Parser(file, columns, self._logarithm)
                place = (start.offset, start.line) if number == start.file else (0, 0)
                for block in file.blocks(parser.positions, *place):
                    yield partial(_parsed, number, parser, block)

        if self.files.is_small_frame:  # Starting a thread would take longer.
            return (task() for task in tasks())
        return on_reader_threads(tasks())


def _parsed(number: int, parser: Parser, block: Block) -> tuple[int, Parsed]:
    return number, parser.parse(block)
