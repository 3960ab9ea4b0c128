"""Statistics from a pass over a log: row count, click rate, checksum and order of the labels."""

import math
import zlib

import numpy as np

from keyrow._readers.logs.rows import Array, Rows

_WINDOW = 256  # Rows: about as many as a step takes.
_MIN_WINDOWS = 8
_MIN_ROWS = 64
_SURPRISE = 50  # Minus the logarithm of a stretch's odds in a shuffled log.
_SORTED_FRACTION = 0.3  # Of the labels' variance, between windows. A shuffled log has 1 / _WINDOW.


def next_tally(rows: int) -> int:
    """The next row count at which the clicks so far are recorded. The counts grow geometrically,
    and do not depend on the file format."""
    return rows + rows // 64 + 1


class LogSummary:
    def __init__(self) -> None:
        self.rows = self.clicks = 0
        self.first_rows: dict[bool, int] = {}  # The index of each label's first row.
        self._gaps = [np.empty(0, np.int64)]
        self._sums = (0, 0)
        self._tallies, self._due = [(0, 0)], 1  # Rows from the start, and the clicks among them.
        self._head = self._open_window = np.empty(0, np.bool_)
        self._longest = [0, 0]  # Each label's longest stretch of consecutive rows.
        self._last = (False, 0)  # The latest row's label, and its stretch so far.
        self._window_sums = np.zeros(3)  # Of 1, of each window's click rate and of its square.

    def add(self, rows: Rows, gaps: Array) -> None:
        self._sums = (
            zlib.crc32(rows.labels.tobytes(), self._sums[0]),
            zlib.crc32(rows.dense.tobytes(), self._sums[1]),
        )
        if len(gaps):
            self._gaps.append(self.rows + gaps)
        is_click = rows.labels == 1
        for label in (False, True):
            if label not in self.first_rows and label in is_click:
                self.first_rows[label] = self.rows + int((is_click == label).argmax())
        counts = self.clicks + np.cumsum(is_click)
        while self._due <= self.rows + len(rows):
            self._tallies.append((self._due, int(counts[self._due - self.rows - 1])))
            self._due = next_tally(self._due)
        self.rows, self.clicks = self.rows + len(rows), self.clicks + int(is_click.sum())
        self._head = np.append(self._head, is_click[: _MIN_WINDOWS * _WINDOW - len(self._head)])
        self._add_stretches(is_click)
        waiting = np.append(self._open_window, is_click)
        self._window_sums += _sums_over(waiting, _WINDOW)
        self._open_window = waiting[len(waiting) - len(waiting) % _WINDOW :]

    @property
    def checksum(self) -> int:
        """A checksum of the labels and numbers."""
        return self._sums[0] << 32 | self._sums[1]

    def gaps(self) -> Array:
        """The number of rows before each skipped line."""
        return np.concatenate(self._gaps)

    def click_rate(self, rows: int) -> float:
        """The smoothed click rate up to the last tally within the first `rows` rows."""
        seen, clicks = max(pair for pair in self._tallies if pair[0] <= rows)
        return (clicks + 0.5) / (seen + 1)

    @property
    def is_sorted_by_label(self) -> bool:
        """Whether the log is sorted as a whole or in long stretches, such as file by file."""
        if self.rows < _MIN_ROWS or len(self.first_rows) < 2:
            return False
        if self._has_long_stretch(False) or self._has_long_stretch(True):
            return True
        is_short = self.rows == len(self._head)
        sums = _sums_over(self._head, self.rows // _MIN_WINDOWS) if is_short else self._window_sums
        mean, square = sums[1:] / sums[0]
        return bool(square - mean**2 > _SORTED_FRACTION * mean * (1 - mean))

    def _has_long_stretch(self, label: bool) -> bool:
        """Catches what windows miss: a label too rare to fill one, and a partly sorted log."""
        count, longest = self.clicks if label else self.rows - self.clicks, self._longest[label]
        if longest == count > 4 and self._longest[not label] == self.rows - count > 4:
            return True
        # A robot may make many rows without a click, but hardly as many of the rarer kind.
        is_rarer = 2 * count < self.rows
        is_long = longest >= max(self.rows / 50, _WINDOW / 2) or (
            is_rarer and longest >= 4 * _WINDOW
        )
        return is_long and longest * math.log(self.rows / count) > _SURPRISE

    def _add_stretches(self, is_click: Array) -> None:
        if len(is_click) == 0:
            return
        starts = np.flatnonzero(np.append(True, is_click[1:] != is_click[:-1]))
        lengths, labels = np.diff(starts, append=len(is_click)), is_click[starts]
        lengths[0] += self._last[1] * (labels[0] == self._last[0])
        for label in (False, True):
            longest = int(lengths[labels == label].max(initial=0))
            self._longest[label] = max(self._longest[label], longest)
        self._last = (bool(labels[-1]), int(lengths[-1]))


def _sums_over(is_click: Array, window: int) -> Array:
    rates = is_click[: len(is_click) - len(is_click) % window].reshape(-1, window).mean(1)
    return np.array([len(rates), rates.sum(), rates @ rates])
