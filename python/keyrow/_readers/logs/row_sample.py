"""Some rows of each label, and how well a column alone tells their labels."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from keyrow._base import _core
from keyrow._base.arrow import cells_of
from keyrow._base.auc import exact_auc
from keyrow._readers.logs.cells import is_list
from keyrow._readers.logs.rows import Array

_MOST_ROWS, _LEAST_ROWS, _MOST_CELLS = 2500, 200, 1_000_000  # For each label.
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
                ("label", np.bool_),
                ("keys", np.int64, (len(positions),)),
                ("numbers", np.float64, (len(positions),)),
            ]
        )
        self._parts, self._waiting = [np.empty(0, self._kind)], 0
        self._bounds = np.full(2, 2**64 - 1, np.uint64)  # By label: no greater hash is needed.
        self.rows = 0  # All that were seen.

    def add(self, labels: Array, cells: Mapping[int, tuple[pa.Array, _core.CellRules]]) -> None:
        hashes = _mixed(np.arange(self.rows, self.rows + len(labels), dtype=np.uint64))
        is_click = labels == 1
        is_wanted = np.isin(labels, (-1, 0, 1)) & (hashes <= self._bounds[is_click.view(np.uint8)])
        rows = np.flatnonzero(is_wanted)
        rows = rows[self._least(hashes[rows], is_click[rows])]
        own = {p: cells[p] for p in self._places if p in cells and not is_list(cells[p][0])}
        if len(rows):
            new = np.zeros(len(rows), self._kind)
            new["row"], new["hash"], new["label"] = self.rows + rows, hashes[rows], is_click[rows]
            taken = pa.record_batch([column for column, _ in own.values()], list(map(str, own)))
            columns = [
                (cells_of(column), rules)
                for column, (_, rules) in zip(
                    taken.take(rows) if own else (), own.values(), strict=True
                )
            ]
            keys, numbers = (
                np.empty((len(own), len(rows)), np.int64),
                np.empty((len(rows), len(own))),
            )
            _core.read_ids(columns, keys)
            _core.read_numbers(columns, False, _MISSING, numbers)
            places = [self._places[position] for position in own]
            new["keys"][:, places], new["numbers"][:, places] = keys.T, numbers
            self._parts.append(new)
        self.rows, self._waiting = self.rows + len(labels), self._waiting + len(rows)
        if self._waiting > self._most:
            self._trim()

    def aucs(self, position: int, share: float = 1) -> tuple[float, float, float] | None:
        """Of the column as ids and as numbers, and the most that chance would add to either, on
        the first `share` of the log. `None` if a label is too rare."""
        if self._waiting:
            self._trim()
        [kept], place = self._parts, self._places[position]
        own = kept["row"] < share * self.rows
        labels = kept["label"][own]
        fewest = min(labels.sum(), (~labels).sum())
        if fewest < _LEAST_OF_EACH:
            return None
        numbers = np.nan_to_num(kept["numbers"][own, place], nan=_MISSING)
        edges = np.sort(numbers)[:: max(len(numbers) // _BUCKETS, 1)]
        buckets = np.searchsorted(edges, numbers) + np.searchsorted(edges, numbers, "right")
        rising = exact_auc(numbers, labels) or 0
        as_numbers = max(rising, 1 - rising, _held_out_auc(buckets, labels))
        return _held_out_auc(kept["keys"][own, place], labels), as_numbers, 1.5 / fewest**0.5

    def _trim(self) -> None:
        kept = np.concatenate(self._parts)
        self._parts, self._waiting = [kept[self._least(kept["hash"], kept["label"])]], 0

    def _least(self, hashes: Array, labels: Array) -> Array:
        """The places of each label's least hashes. Later rows need not be taken beyond them."""
        order, places = np.argsort(hashes), []
        for label in (0, 1):
            places.append(own := order[labels[order] == label][: self._most])
            if len(own) == self._most:
                self._bounds[label] = min(self._bounds[label], hashes[own[-1]])
        return np.concatenate(places)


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
