"""Statistics from a pass over a log: row count, checksum, and the labels' mean and order."""

import math
import zlib
from dataclasses import dataclass

import numpy as np

from keyrow._readers.logs.label_order import label_order
from keyrow._readers.logs.rows import Array, Rows


def last_tally(rows: int) -> int:
    """The number of leading rows that give the click rate of `rows` rows."""
    count = min(rows, 1)
    while _next_tally(count) <= rows:
        count = _next_tally(count)
    return count


def _next_tally(rows: int) -> int:
    """The next row count at which the clicks so far are recorded. The counts grow geometrically,
    and do not depend on the file format."""
    return rows + rows // 64 + 1


@dataclass(frozen=True)
class Moments:
    """Weighted sums of labels. They are added row by row, so no bit depends on the blocks."""

    rows: int = 0
    origin: float = 0  # The first label that has weight. Sums of differences from it lose less.
    weight: float = 0
    differences: float = 0
    squares: float = 0

    def after(self, rows: Rows) -> "Moments":
        """With these further rows."""
        if len(rows) == 0:
            return self
        weights = np.ones(len(rows)) if rows.weights is None else rows.weights.astype(np.float64)
        origin = self.origin if self.weight else float(rows.labels[(weights > 0).argmax()])
        differences = rows.labels.astype(np.float64) - origin
        terms = np.stack([weights, weights * differences, weights * differences**2])
        terms[:, 0] += self.weight, self.differences, self.squares
        return Moments(self.rows + len(rows), origin, *terms.cumsum(1)[:, -1].tolist())

    @property
    def mean(self) -> float:
        return self.origin + self.differences / self.weight

    @property
    def std(self) -> float:
        return math.sqrt(max(self.squares / self.weight - (self.differences / self.weight) ** 2, 0))

    @property
    def click_rate(self) -> float:
        """Smoothed, as if the weights' mean were 1."""
        clicks = (self.origin * self.weight + self.differences) * (self.rows / self.weight)
        return (clicks + 0.5) / (self.rows + 1)


class LogSummary:
    def __init__(self, is_regression: bool) -> None:
        self.rows = self.clicks = 0
        self.first_rows: dict[bool, int] = {}  # The index of each label's first row.
        self.order = label_order(is_regression)
        self.moments = [Moments()]  # After each block, for a regression or with weights.
        self._is_regression = is_regression
        self._gaps = [np.empty(0, np.int64)]
        self._sums = (0, 0, 0)
        self._tallies, self._due = {0: 0}, 1  # Rows from the start, and the clicks among them.

    def add(self, rows: Rows, gaps: Array) -> None:
        self._sums = (
            0 if rows.weights is None else zlib.adler32(rows.weights.data, self._sums[0]),
            zlib.crc32(rows.labels.data, self._sums[1]),
            zlib.crc32(rows.dense.reshape(-1).data, self._sums[2]),
        )
        if len(gaps):
            self._gaps.append(self.rows + gaps)
        if self._is_regression or rows.weights is not None:
            self.moments.append(self.moments[-1].after(rows))
        if not self._is_regression:
            self._count_clicks(rows.labels == 1)
        self.order.add(rows.labels)
        self.rows += len(rows)

    @property
    def checksum(self) -> int:
        """A checksum of the weights, labels and numbers."""
        return (self._sums[0] ^ self._sums[1]) << 32 | self._sums[2]

    def gaps(self) -> Array:
        """The number of rows before each skipped line."""
        return np.concatenate(self._gaps)

    def click_rate(self, rows: int) -> float:
        """The smoothed click rate up to the last tally within the first `rows` rows."""
        seen = last_tally(min(rows, self.rows))
        return (self._tallies[seen] + 0.5) / (seen + 1)

    def _count_clicks(self, is_click: Array) -> None:
        for label in (False, True):
            if label not in self.first_rows and label in is_click:
                self.first_rows[label] = self.rows + int((is_click == label).argmax())
        counts = self.clicks + np.cumsum(is_click)
        while self._due <= self.rows + len(is_click):
            self._tallies[self._due] = int(counts[self._due - self.rows - 1])
            self._due = _next_tally(self._due)
        self.clicks += int(is_click.sum())
