"""What a pass over all rows learns about their labels and their order."""

import zlib

import numpy as np

from keyrow.data._logs.rows import Array, Rows

_WINDOW = 256  # Rows: about as many as a step takes.
_LEAST_WINDOWS = 8
_LEAST_ROWS = 64
_SORTED_SHARE = 0.3  # Of the labels' variance, between windows. A shuffled log has 1 / _WINDOW.


def next_tally(rows: int) -> int:
    """Clicks are tallied at the same rows in every format, closer together near the start."""
    return rows + rows // 64 + 1


class Summary:
    def __init__(self) -> None:
        self.rows = self.clicks = 0
        self.first_rows: dict[bool, int] = {}  # Of a click, and of a row without one.
        self._gaps = [np.empty(0, np.int64)]
        self._sums = (0, 0)
        self._tallies, self._due = [(0, 0)], 1  # Rows from the start, and the clicks among them.
        self._head = self._open_window = np.empty(0, np.bool_)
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
        self._head = np.append(self._head, is_click[: _LEAST_WINDOWS * _WINDOW - len(self._head)])
        waiting = np.append(self._open_window, is_click)
        self._window_sums += _sums_over(waiting, _WINDOW)
        self._open_window = waiting[len(waiting) - len(waiting) % _WINDOW :]

    @property
    def checksum(self) -> int:
        """Of the labels and numbers."""
        return self._sums[0] << 32 | self._sums[1]

    def gaps(self) -> Array:
        """The number of rows before each skipped line."""
        return np.concatenate(self._gaps)

    def click_rate(self, rows: int) -> float:
        """That of most of the first `rows` rows, kept away from 0 and 1."""
        seen, clicks = max(pair for pair in self._tallies if pair[0] <= rows)
        return (clicks + 0.5) / (seen + 1)

    @property
    def is_sorted_by_label(self) -> bool:
        """As a whole, or in long stretches, such as file by file."""
        if self.rows < _LEAST_ROWS or len(self.first_rows) < 2:
            return False
        if self.clicks > 4 and self._is_one_stretch():
            return True
        is_short = self.rows == len(self._head)
        sums = (
            _sums_over(self._head, self.rows // _LEAST_WINDOWS) if is_short else self._window_sums
        )
        mean, square = sums[1:] / sums[0]
        return bool(square - mean**2 > _SORTED_SHARE * mean * (1 - mean))

    def _is_one_stretch(self) -> bool:
        """Windows miss a class that is too rare to fill one."""
        others = self.rows - self.clicks
        return self.first_rows[True] == others or self.first_rows[False] == self.clicks


def _sums_over(is_click: Array, window: int) -> Array:
    rates = is_click[: len(is_click) - len(is_click) % window].reshape(-1, window).mean(1)
    return np.array([len(rates), rates.sum(), rates @ rates])
