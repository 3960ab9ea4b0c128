"""Shuffles a log's rows, or undoes their sorting by label."""

from collections.abc import Iterator

import numpy as np

from keyrow._readers.logs.reader import BUFFER_BYTES, LogReader
from keyrow._readers.logs.rows import Rows, in_groups, join

_PART_ROWS = 16_384


def shuffled(
    rows: Iterator[Rows], buffer: int, seeds: tuple[int, int], window: int, skipped: int
) -> Iterator[Rows]:
    """Permutes each window of `buffer` rows independently, so that resuming reads only one window
    again. `rows` starts at window number `window`, whose first `skipped` rows are dropped."""
    for parts in in_groups(rows, buffer):
        whole = join(parts)
        parts.clear()
        bits = np.random.PCG64([*seeds, window]).random_raw(len(whole))
        order = np.argsort(bits, kind="stable")[skipped:]
        yield from (whole[order[at : at + _PART_ROWS]] for at in range(0, len(order), _PART_ROWS))
        window, skipped = window + 1, 0


def interleaved(reader: LogReader, start: int, stop: int) -> Iterator[Rows]:
    """Spreads the clicks evenly among the other rows, keeping the order within each label. Two
    passes go through the files side by side, so memory stays constant."""
    total, clicks = reader.summary.rows, reader.summary.clicks

    def clicks_before(row: int) -> int:
        return row * clicks // total

    low, high = clicks_before(start), clicks_before(stop)
    with_click = _Queue(reader.rows_with_label(True, low, high))
    without = _Queue(reader.rows_with_label(False, start - low, stop - high))
    for first in range(start, stop, _PART_ROWS):
        count = min(_PART_ROWS, stop - first)
        is_click = np.diff((first * clicks % total + np.arange(count + 1) * clicks) // total) > 0
        click_count = int(is_click.sum())
        rows = join([*without.take(count - click_count), *with_click.take(click_count)])
        yield rows[
            np.where(is_click, count - click_count + is_click.cumsum(), (~is_click).cumsum()) - 1
        ]


def scattered(reader: LogReader, start: int, stop: int) -> Iterator[Rows]:
    """For a regression: the rows in a fixed random order, except that every fifth comes after all
    others, so that a test covers the whole range of labels. It holds all rows in memory."""
    parts, size = [], 0
    for part in reader.rows(0, reader.summary.rows):
        parts.append(part)
        if (size := size + part.nbytes) > BUFFER_BYTES:
            raise reader.files.user_error(
                "the rows are sorted by label, and too many to shuffle in memory. A model would "
                "learn the last labels best. Sort the log by time, or shuffle it."
            )
    whole = join(parts)
    parts.clear()
    bits = np.random.PCG64(0).random_raw(len(whole)) >> np.uint64(1)
    bits[::5] |= np.uint64(1 << 63)
    order = np.argsort(bits, kind="stable")[start:stop]
    yield from (whole[order[at : at + _PART_ROWS]] for at in range(0, len(order), _PART_ROWS))


class _Queue:
    def __init__(self, parts: Iterator[Rows]) -> None:
        self._parts = parts
        self._rest: Rows | None = None

    def take(self, count: int) -> Iterator[Rows]:
        while count > 0:
            part = self._rest or next(self._parts)
            yield part[:count]
            self._rest, count = part[count:], count - len(part)
