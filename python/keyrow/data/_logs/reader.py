"""The sound rows of a log's files, from any row on."""

import zlib
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from keyrow._errors import UserError
from keyrow.data._logs.block import LogFile
from keyrow.data._logs.columns import Columns, positions_in
from keyrow.data._logs.dialect import Hints
from keyrow.data._logs.files import open_file
from keyrow.data._logs.names import listed
from keyrow.data._logs.parsing import Judge, Parsed, parse
from keyrow.data._logs.rows import Rows, in_groups, join
from keyrow.data._threads import in_order

ROWS_BETWEEN_MARKS = 100_000
_MOST_THREADS = 8


class Mark(NamedTuple):
    """A place from which reading can start."""

    row: int
    file: int
    offset: int
    line: int


@dataclass(frozen=True)
class Summary:
    rows: int
    checksum: int  # Of the labels and numbers.
    clicks: list[tuple[int, int]]  # Rows from the start, and the clicks among them.

    def click_rate(self, rows: int) -> float:
        """That of most of the first `rows` rows, kept away from 0 and 1."""
        seen, clicks = max(pair for pair in self.clicks if pair[0] <= rows)
        return (clicks + 0.5) / (seen + 1)


def next_tally(rows: int) -> int:
    """Clicks are tallied at the same rows in every format, closer together near the start."""
    return rows + rows // 64 + 1


class Files:
    """Opens each file when it is first needed."""

    def __init__(self, paths: list[Path], hints: Hints) -> None:
        self.paths, self._hints = paths, hints
        self._opened: dict[int, LogFile] = {}

    def starting_at(self, first: int = 0) -> Iterator[tuple[int, LogFile]]:
        """Those that are not empty."""
        for number in range(first, len(self.paths)):
            if number not in self._opened:
                self._opened[number] = open_file(self.paths[number], self._hints)
            if self._opened[number].names:
                yield number, self._opened[number]

    def refusal(self, fault: str) -> UserError:
        return UserError(f"{listed(list(map(str, self.paths)), 3)}: {fault}")


class Reader:
    def __init__(self, files: Files, columns: Columns, logarithm: bool, skips: bool) -> None:
        self.files, self.columns, self._logarithm = files, columns, logarithm
        self.judge = Judge(columns.label is not None, skips)
        self.marks = [Mark(0, 0, 0, 0)]

    @cached_property
    def summary(self) -> Summary:
        """From a quick pass, which checks all lines but makes no keys."""
        for _, file in self.files.starting_at():
            positions_in(file, self.columns.used())
        rows = total = labels_sum = dense_sum = 0
        clicks, due = [(0, 0)], 1
        for _, part in self._parts(self.marks[0], replace(self.columns, sparse=(), bags=())):
            labels_sum, dense_sum = (
                zlib.crc32(part.labels.tobytes(), labels_sum),
                zlib.crc32(part.dense.tobytes(), dense_sum),
            )
            counts = total + np.cumsum(part.labels == 1)
            while due <= rows + len(part):
                clicks.append((due, int(counts[due - rows - 1])))
                due = next_tally(due)
            rows, total = rows + len(part), int(counts[-1]) if len(part) else total
        if rows == 0:
            skipped = self.judge.first_skipped
            raise self.files.refusal(
                f"every line is bad, the first at {skipped}" if skipped else "there are no rows"
            )
        return Summary(rows, labels_sum << 32 | dense_sum, clicks)

    def mark_before(self, row: int) -> Mark:
        return self.marks[bisect_right(self.marks, row, key=lambda mark: mark.row) - 1]

    def note(self, mark: Mark) -> None:
        if mark.row >= self.mark_before(mark.row).row + ROWS_BETWEEN_MARKS:
            self.marks = (
                sorted([*self.marks, mark]) if mark < self.marks[-1] else [*self.marks, mark]
            )

    def rows(self, start: int, stop: int | None) -> Iterator[Rows]:
        if stop is not None and start >= stop:
            return
        for first, part in self._parts(self.mark_before(start), self.columns):
            end = len(part) if stop is None else min(stop - first, len(part))
            if end > start - first:
                yield part[max(start - first, 0) : end]
            if first + end == stop:
                return
        if stop is not None:
            raise self.files.refusal("became shorter while being read; use a finished copy")

    def shuffled(
        self, start: int, stop: int | None, skipped: int, buffer: int, seeds: tuple[int, int]
    ) -> Iterator[Rows]:
        """Each run of `buffer` rows is permuted on its own, so any place is quick to go back to."""
        window, skipped = divmod(skipped, buffer)
        for parts in in_groups(self.rows(start + window * buffer, stop), buffer):
            whole = join(parts)
            parts.clear()
            bits = np.random.PCG64([*seeds, window]).random_raw(len(whole))
            order = np.argsort(bits, kind="stable")[skipped:]
            yield from (whole[order[at : at + 16_384]] for at in range(0, len(order), 16_384))
            window, skipped = window + 1, 0

    def _parts(self, mark: Mark, columns: Columns) -> Iterator[tuple[int, Rows]]:
        """Each with the number of its first row."""

        def tasks() -> Iterator[Callable[[], tuple[int, Parsed]]]:
            for number, file in self.files.starting_at(mark.file):
                positions = positions_in(file, columns.used())
                start = (mark.offset, mark.line) if number == mark.file else (0, 0)
                for block in file.blocks(positions, *start):
                    yield partial(
                        numbered, number, file, block, positions, columns, self._logarithm
                    )

        def numbered(number: int, *arguments: object) -> tuple[int, Parsed]:
            return number, parse(*arguments)  # type: ignore[arg-type]

        row, threads = mark.row, min(torch.get_num_threads(), _MOST_THREADS)
        for number, parsed in in_order(tasks(), threads, threads + 1):
            self.note(Mark(row, number, parsed.block.offset, parsed.block.first_line))
            rows = self.judge.sound_rows(number, parsed)
            yield row, rows
            row += len(rows)
