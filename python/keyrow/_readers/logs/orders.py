"""A log's rows in another order than that of its files."""

from collections.abc import Iterator

import numpy as np

from keyrow._readers.logs.reader import Reader
from keyrow._readers.logs.rows import Rows, in_groups, join

_PART_ROWS = 16_384


def shuffled(
    rows: Iterator[Rows], buffer: int, seeds: tuple[int, int], window: int, skipped: int
) -> Iterator[Rows]:
    """Each run of `buffer` rows is permuted on its own, so any place is quick to go back to.
    `rows` start with run number `window`, whose first `skipped` rows are not wanted."""
    for parts in in_groups(rows, buffer):
        whole = join(parts)
        parts.clear()
        bits = np.random.PCG64([*seeds, window]).random_raw(len(whole))
        order = np.argsort(bits, kind="stable")[skipped:]
        yield from (whole[order[at : at + _PART_ROWS]] for at in range(0, len(order), _PART_ROWS))
        window, skipped = window + 1, 0


def interleaved(reader: Reader, start: int, stop: int) -> Iterator[Rows]:
    """The clicks spread evenly among the other rows, each kind in its own order. Two readings go
    through the files side by side, so memory stays constant."""
    total, clicks = reader.summary.rows, reader.summary.clicks

    def clicks_before(row: int) -> int:
        return row * clicks // total

    low, high = clicks_before(start), clicks_before(stop)
    with_click = _Queue(reader.rows_with_label(True, low, high))
    without = _Queue(reader.rows_with_label(False, start - low, stop - high))
    for first in range(start, stop, _PART_ROWS):
        count = min(_PART_ROWS, stop - first)
        is_click = np.diff((first * clicks % total + np.arange(count + 1) * clicks) // total) > 0
        own = int(is_click.sum())
        rows = join([*without.take(count - own), *with_click.take(own)])
        yield rows[np.where(is_click, count - own + is_click.cumsum(), (~is_click).cumsum()) - 1]


class _Queue:
    def __init__(self, parts: Iterator[Rows]) -> None:
        self._parts = parts
        self._rest: Rows | None = None

    def take(self, count: int) -> Iterator[Rows]:
        while count > 0:
            part = self._rest or next(self._parts)
            yield part[:count]
            self._rest, count = part[count:], count - len(part)
