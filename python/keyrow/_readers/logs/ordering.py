"""Shuffles a log's rows, or undoes their sorting by label."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial

import numpy as np

from keyrow._readers.logs.reader import BUFFER_BYTES, LogReader
from keyrow._readers.logs.rows import Array, RowQueue, Rows, Selection, in_groups, join

_PART_ROWS = 16_384


def shuffled(
    rows: Iterator[Rows], buffer: int, seeds: tuple[int, int], window: int, skipped: int
) -> Iterator[Rows]:
    """Permutes each window of `buffer` rows independently, so that resuming reads only one window
    again. `rows` starts at window number `window`, whose first `skipped` rows are dropped."""
    for parts in in_groups(rows, buffer):
        whole = join(parts)
        parts.clear()
        yield from _in_parts(whole, _permutation(seeds, window, len(whole))[skipped:])
        window, skipped = window + 1, 0


def shuffled_selection(
    read: Callable[[Selection], Iterator[Rows]],
    rows: range,
    buffer: int,
    seeds: tuple[int, int],
    select: Selection,
) -> Iterator[Rows]:
    """What `select` wants of the order that `shuffled` gives. `read` selects among the unshuffled
    `rows`, which start with a window."""

    @lru_cache(4)  # Reading runs ahead.
    def plan(window: int) -> tuple[Array, Array]:
        """Which of the window's rows to read, and the order in which those then come."""
        positions = np.arange(window * buffer, min((window + 1) * buffer, rows.stop))
        chosen = _permutation(seeds, window, len(positions))[select(positions)]
        is_read = np.zeros(len(positions), np.bool_)
        is_read[chosen] = True
        return is_read, is_read.cumsum()[chosen] - 1

    def before_shuffling(positions: Array) -> Array:
        by_window = np.split(positions, np.flatnonzero(np.diff(positions // buffer)) + 1)
        return np.concatenate([plan(int(p[0]) // buffer)[0][p % buffer] for p in by_window])

    queue = RowQueue(read(before_shuffling))
    for first in rows[::buffer]:
        if len(order := plan(first // buffer)[1]):
            yield from _in_parts(join(list(queue.take(len(order)))), order)


def interleaved(
    reader: LogReader, start: int, stop: int, select: Selection | None = None
) -> Iterator[Rows]:
    """Spreads the clicks evenly among the other rows, keeping the order within each label. Two
    passes go through the files side by side, so memory stays constant."""
    total, clicks = reader.summary.rows, reader.summary.clicks

    def with_label(is_click: bool, first: int, end: int) -> RowQueue:
        among = None if select is None else partial(_among_label, select, total, clicks, is_click)
        return RowQueue(reader.rows_with_label(is_click, first, end, among))

    low, high = start * clicks // total, stop * clicks // total
    with_click, without = with_label(True, low, high), with_label(False, start - low, stop - high)
    for first in range(start, stop, _PART_ROWS):
        count = min(_PART_ROWS, stop - first)
        is_click = np.diff((first * clicks % total + np.arange(count + 1) * clicks) // total) > 0
        if select is not None:
            is_click = is_click[select(np.arange(first, first + count))]
        if (count := len(is_click)) == 0:
            continue
        click_count = int(is_click.sum())
        rows = join([*without.take(count - click_count), *with_click.take(click_count)])
        yield rows[
            np.where(is_click, count - click_count + is_click.cumsum(), (~is_click).cumsum()) - 1
        ]


def _among_label(select: Selection, total: int, clicks: int, is_click: bool, rows: Array) -> Array:
    """`select` for the rows of one label, at the positions that interleaving gives them."""
    count, offset = (clicks, total - 1) if is_click else (total - clicks, 0)
    first, rest = divmod(int(rows[0]) * total + offset, count)  # The product may exceed 64 bits.
    return select(first + (rest + (rows - rows[0]) * total) // count)


def scattered(
    reader: LogReader, start: int, stop: int, select: Selection | None = None
) -> Iterator[Rows]:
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
    if select is not None and len(order):
        order = order[select(np.arange(start, stop))]
    yield from _in_parts(whole, order)


def _permutation(seeds: tuple[int, int], window: int, size: int) -> Array:
    return np.argsort(np.random.PCG64([*seeds, window]).random_raw(size), kind="stable")


def _in_parts(rows: Rows, order: Array) -> Iterator[Rows]:
    return (rows[order[at : at + _PART_ROWS]] for at in range(0, len(order), _PART_ROWS))
