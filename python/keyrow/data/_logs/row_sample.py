"""Some rows of each label, and how well a column alone tells their labels."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from keyrow._auc import exact_auc
from keyrow._core import CellRules
from keyrow.data._logs.cells import is_list, keys_of, numbers_of
from keyrow.data._logs.rows import Array

_MOST_ROWS, _LEAST_ROWS, _MOST_CELLS = 5000, 200, 1_000_000  # For each label.
_LEAST_OF_EACH = 10
_BUCKETS = 32
_MISSING = -np.finfo(np.float64).max


class RowSample:
    """The rows whose numbers have the least hashes, so the files' formats make no difference."""

    def __init__(self, positions: Sequence[int]) -> None:
        self._places = {position: place for place, position in enumerate(positions)}
        self._most = max(min(_MOST_CELLS // max(len(positions), 1), _MOST_ROWS), _LEAST_ROWS)
        self._kind = np.dtype(
            [
                ("row", np.int64),
                ("hash", np.uint64),
                ("keys", np.int64, (len(positions),)),
                ("numbers", np.float64, (len(positions),)),
            ]
        )
        self._kept = {label: np.empty(0, self._kind) for label in (False, True)}
        self._bounds = dict.fromkeys(self._kept, np.uint64(2**64 - 1))
        self.rows = 0  # All that were seen.

    def add(self, labels: Array, cells: Mapping[int, tuple[pa.Array, CellRules]]) -> None:
        hashes = _mixed(np.arange(self.rows, self.rows + len(labels), dtype=np.uint64))
        for label, has_it in ((False, (labels == 0) | (labels == -1)), (True, labels == 1)):
            rows = np.flatnonzero(has_it & (hashes <= self._bounds[label]))
            rows = rows[np.argsort(hashes[rows])[: self._most]]
            new = np.zeros(len(rows), self._kind)
            new["row"], new["hash"] = self.rows + rows, hashes[rows]
            for position, (column, rules) in cells.items() if len(rows) else ():
                if not is_list(column):
                    own, place = column.take(rows), self._places[position]
                    new["keys"][:, place] = keys_of(own, rules)[0]
                    new["numbers"][:, place] = numbers_of(own, rules, _MISSING)
            self._kept[label] = np.concatenate([self._kept[label], new])
            if len(self._kept[label]) > 1.25 * self._most:
                self._trim(label)
        self.rows += len(labels)

    def aucs(self, position: int, share: float = 1) -> tuple[float, float, float] | None:
        """Of the column as ids and as numbers, and the most that chance would add to either, on
        the first `share` of the log. `None` if a label is too rare."""
        parts = []
        for label in self._kept:
            self._trim(label)
            kept, place = self._kept[label], self._places[position]
            own = kept["row"] < share * self.rows
            parts.append((kept["keys"][own, place], kept["numbers"][own, place]))
        fewest = min(len(keys) for keys, _ in parts)
        if fewest < _LEAST_OF_EACH:
            return None
        keys, numbers = (np.concatenate(own) for own in zip(*parts, strict=True))
        labels = np.arange(len(keys)) >= len(parts[0][0])
        numbers = np.nan_to_num(numbers, nan=_MISSING)
        edges = np.sort(numbers)[:: max(len(numbers) // _BUCKETS, 1)]
        buckets = np.searchsorted(edges, numbers) + np.searchsorted(edges, numbers, "right")
        rising = exact_auc(numbers, labels) or 0
        as_numbers = max(rising, 1 - rising, _held_out_auc(buckets, labels))
        return _held_out_auc(keys, labels), as_numbers, 1.5 / fewest**0.5

    def _trim(self, label: bool) -> None:
        kept = self._kept[label]
        if len(kept) > self._most or not (kept["hash"][:-1] <= kept["hash"][1:]).all():
            self._kept[label] = kept = kept[np.argsort(kept["hash"])[: self._most]]
        if len(kept) == self._most:
            self._bounds[label] = kept["hash"][-1]


def _held_out_auc(groups: Array, labels: Array) -> float:
    """Each row is scored by the labels of its group in the other four fifths of the rows."""
    groups = np.unique(groups, return_inverse=True)[1]
    folds, scores = np.arange(len(groups)) % 5, np.empty(len(groups))
    for fold in range(5):
        known, own = folds != fold, groups[folds == fold]
        prior = labels[known].mean()
        counts, clicks = (
            np.bincount(groups[rows], minlength=len(groups)) for rows in (known, known & labels)
        )
        scores[folds == fold] = (clicks[own] - prior * counts[own]) / (counts[own] + 1)
    return exact_auc(scores, labels) or 0


def _mixed(numbers: Array) -> Array:
    for factor in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):
        numbers = (numbers ^ numbers >> np.uint64(31)) * np.uint64(factor)
    return np.asarray(numbers ^ numbers >> np.uint64(31))
