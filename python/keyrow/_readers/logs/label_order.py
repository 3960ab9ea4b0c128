"""Detects, in one pass, whether a log is sorted by its labels."""

import math

import numpy as np

from keyrow._readers.logs.rows import Array

_WINDOW = 256  # Rows: about as many as a step takes.
_MIN_WINDOWS = 8
_MIN_ROWS = 64
_SURPRISE = 50  # Minus the logarithm of a stretch's odds in a shuffled log.
_SORTED_FRACTION = 0.3  # Of the labels' variance, between windows. A shuffled log has 1 / _WINDOW.
_SORTED_STRETCH = 500  # Rows in which a regression's labels do not turn, on average.


class _Windows:
    """The mean labels of consecutive windows of rows."""

    def __init__(self) -> None:
        self._rows = 0
        self._head = self._open = np.empty(0, np.bool_)
        self._sums = np.zeros(3)  # Of 1, of each window's mean and of its square.

    def add(self, labels: Array) -> None:
        self._rows += len(labels)
        self._head = np.append(self._head, labels[: _MIN_WINDOWS * _WINDOW - len(self._head)])
        waiting = np.append(self._open, labels)
        self._sums += _sums_over(waiting, _WINDOW)
        self._open = waiting[len(waiting) - len(waiting) % _WINDOW :]

    def mean_and_variance(self) -> tuple[float, float]:
        is_short = self._rows == len(self._head)
        sums = _sums_over(self._head, self._rows // _MIN_WINDOWS) if is_short else self._sums
        mean, square = (sums[1:] / sums[0]).tolist()
        return mean, square - mean**2


class ClickOrder:
    def __init__(self) -> None:
        self._rows = self._clicks = 0
        self._windows = _Windows()
        self._longest = [0, 0]  # Each label's longest stretch of consecutive rows.
        self._last = (False, 0)  # The latest row's label, and its stretch so far.

    def add(self, labels: Array) -> None:
        if len(labels) == 0:
            return
        is_click = labels == 1
        self._rows, self._clicks = self._rows + len(labels), self._clicks + int(is_click.sum())
        self._windows.add(is_click)
        starts = np.flatnonzero(np.append(True, is_click[1:] != is_click[:-1]))
        lengths, kinds = np.diff(starts, append=len(is_click)), is_click[starts]
        lengths[0] += self._last[1] * (kinds[0] == self._last[0])
        for label in (False, True):
            longest = int(lengths[kinds == label].max(initial=0))
            self._longest[label] = max(self._longest[label], longest)
        self._last = (bool(kinds[-1]), int(lengths[-1]))

    @property
    def is_sorted(self) -> bool:
        """Whether the log is sorted as a whole or in long stretches, such as file by file."""
        if self._rows < _MIN_ROWS or self._clicks in (0, self._rows):
            return False
        if self._has_long_stretch(False) or self._has_long_stretch(True):
            return True
        mean, variance = self._windows.mean_and_variance()
        return variance > _SORTED_FRACTION * mean * (1 - mean)

    def _has_long_stretch(self, label: bool) -> bool:
        """Catches what windows miss: a label too rare to fill one, and a partly sorted log."""
        rows, longest = self._rows, self._longest[label]
        count = self._clicks if label else rows - self._clicks
        if longest == count > 4 and self._longest[not label] == rows - count > 4:
            return True
        # A robot may make many rows without a click, but hardly as many of the rarer kind.
        is_rarer = 2 * count < rows
        is_long = longest >= max(rows / 50, _WINDOW / 2) or (is_rarer and longest >= 4 * _WINDOW)
        return is_long and longest * math.log(rows / count) > _SURPRISE


class NumberOrder:
    """The same for the labels of a regression."""

    def __init__(self) -> None:
        self._rows = self._rises = self._falls = 0
        self._windows = _Windows()
        self._first = self._last = 0.0
        self._sum = self._squares = 0.0  # Of the differences from the first label.

    def add(self, labels: Array) -> None:
        if len(labels) == 0:
            return
        if self._rows == 0:
            self._first = float(labels[0])
        values = labels.astype(np.float64) - self._first
        steps = np.diff(values, prepend=self._last)
        self._rises += int(np.count_nonzero(steps > 0))
        self._falls += int(np.count_nonzero(steps < 0))
        self._rows, self._last = self._rows + len(values), float(values[-1])
        self._sum += float(values.sum())
        self._squares += float(np.square(values).sum())
        self._windows.add(values)

    @property
    def drifts(self) -> bool:
        """Whether labels differ much from one part of the log to another."""
        if self._rows < _MIN_ROWS:
            return False
        variance = self._squares / self._rows - (self._sum / self._rows) ** 2
        return self._windows.mean_and_variance()[1] > _SORTED_FRACTION * variance > 0

    @property
    def is_sorted(self) -> bool:
        """Whether labels only rise, or only fall, for long stretches. A noisy trend over time is
        no sorting."""
        fewer, more = sorted((self._rises, self._falls))
        if self._rows < _MIN_ROWS or fewer > self._rows / _SORTED_STRETCH:
            return False
        return self.drifts or more > 10 * fewer + 2


def label_order(is_regression: bool) -> ClickOrder | NumberOrder:
    return NumberOrder() if is_regression else ClickOrder()


def _sums_over(labels: Array, window: int) -> Array:
    means = labels[: len(labels) - len(labels) % window].reshape(-1, window).mean(1)
    return np.array([len(means), means.sum(), means @ means])
