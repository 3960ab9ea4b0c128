"""The sound rows of a log's files, from any row on."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from keyrow._base.errors import UserError
from keyrow._base.threads import on_reader_threads
from keyrow._readers.logs.bad_lines import LineChecker
from keyrow._readers.logs.block import Block
from keyrow._readers.logs.columns import Columns, positions_in
from keyrow._readers.logs.files import Files
from keyrow._readers.logs.parsing import Parsed, Parser
from keyrow._readers.logs.rows import Array, Rows
from keyrow._readers.logs.summary import Summary

ROWS_BETWEEN_MARKS = 100_000


class Mark(NamedTuple):
    """A place from which reading can start."""

    row: int
    file: int
    offset: int
    line: int


class Reader:
    def __init__(
        self, files: Files, columns: Columns, logarithm: bool, leaks: Sequence[str] = ()
    ) -> None:
        """`leaks` has a message for each column that gives the label away."""
        self.files, self.columns, self._logarithm, self.leaks = files, columns, logarithm, leaks
        self.checker = LineChecker(columns.label is not None, files.hints.reading.skip_bad_lines)
        self.marks = [Mark(0, 0, 0, 0)]
        self._clicks_before = {self.marks[0]: 0}  # Known once there is a summary.
        self._summary: Summary | None = None

    @property
    def summary(self) -> Summary:
        return self.summarise(checks_ids=False)

    def summarise(self, checks_ids: bool) -> Summary:
        """The first call checks all lines. It is quicker if it need not make keys."""
        if self._summary is not None:
            return self._summary
        for _, file in self.files.starting_at():
            try:
                positions_in(file, self.columns.used())
            except UserError as error:
                remedy = " If it is no part of the log, move it away." * (len(self.files.paths) > 1)
                raise UserError(f"{error}{remedy}") from None
        summary = Summary()
        columns = self.columns if checks_ids else replace(self.columns, sparse=(), bags=())
        for mark, rows, gaps in self._parts(self.marks[0], columns):
            if mark == self.mark_before(mark.row):
                self._clicks_before[mark] = summary.clicks
            summary.add(rows, gaps)
        if summary.rows == 0:
            skipped = self.checker.first_skipped
            raise self.files.refusal(
                f"every line is bad, the first at {skipped}" if skipped else "there are no rows"
            )
        self._summary = summary
        return summary

    def mark_before(self, row: int) -> Mark:
        return self.marks[bisect_right(self.marks, row, key=lambda mark: mark.row) - 1]

    def note(self, mark: Mark) -> None:
        if mark.row >= self.mark_before(mark.row).row + ROWS_BETWEEN_MARKS:
            self.marks = (
                sorted([*self.marks, mark]) if mark < self.marks[-1] else [*self.marks, mark]
            )

    def rows(self, start: int, stop: int | None) -> Iterator[Rows]:
        mark = self.mark_before(start)
        parts = (rows for _, rows, _ in self._parts(mark, self.columns))
        return self._between(parts, mark.row, start, stop)

    def rows_with_label(self, is_click: bool, start: int, stop: int) -> Iterator[Rows]:
        """`start` and `stop` count only those."""
        before = {
            mark: clicks if is_click else mark.row - clicks
            for mark, clicks in self._clicks_before.items()
        }
        mark = max(mark for mark, count in before.items() if count <= start)
        parts = (
            rows[np.flatnonzero(rows.labels == is_click)]
            for _, rows, _ in self._parts(mark, self.columns)
        )
        return self._between(parts, before[mark], start, stop)

    def _between(
        self, parts: Iterator[Rows], first: int, start: int, stop: int | None
    ) -> Iterator[Rows]:
        """`first` is the number of the parts' first row."""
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
            raise self.files.refusal("became shorter while being read; use a finished copy")

    def _parts(self, start: Mark, columns: Columns) -> Iterator[tuple[Mark, Rows, Array]]:
        """Each block's place, its sound rows, and how many come before each skipped line."""

        def tasks() -> Iterator[Callable[[], tuple[int, Parsed]]]:
            for number, file in self.files.starting_at(start.file):
                parser = Parser(file, columns, self._logarithm)
                place = (start.offset, start.line) if number == start.file else (0, 0)
                for block in file.blocks(parser.positions, *place):
                    yield partial(_parsed, number, parser, block)

        row = start.row
        for number, parsed in on_reader_threads(tasks()):
            self.note(mark := Mark(row, number, parsed.block.offset, parsed.block.first_line))
            rows, gaps = self.checker.sound_rows(number, parsed)
            yield mark, rows, gaps
            row += len(rows)


def _parsed(number: int, parser: Parser, block: Block) -> tuple[int, Parsed]:
    return number, parser.parse(block)
