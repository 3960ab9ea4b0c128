"""Samples rows of each label, and measures how well one column alone predicts the label."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from keyrow._base import _core
from keyrow._base.arrow import cells_of
from keyrow._base.auc import exact_auc
from keyrow._readers.logs.cells import is_list
from keyrow._readers.logs.rows import Array

_MAX_ROWS, _MIN_ROWS, _MAX_CELLS = 2500, 200, 1_000_000  # For each label.
_MIN_ROWS_FOR_AUC = 10
_BUCKETS = 32
_MISSING = -np.finfo(np.float64).max


class RowSample:
    """Keeps the rows whose indices have the smallest hashes, so the sample does not depend on the
    files' format or block size."""

    def __init__(self, positions: Sequence[int]) -> None:
        self._places = {position: place for place, position in enumerate(positions)}
        self._capacity = max(min(_MAX_CELLS // max(len(positions), 1), _MAX_ROWS), _MIN_ROWS)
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
        self.rows = 0  # The number seen, sampled or not.

    def add(self, labels: Array, cells: Mapping[int, tuple[pa.Array, _core.CellRules]]) -> None:
        hashes = _mixed(np.arange(self.rows, self.rows + len(labels), dtype=np.uint64))
        is_click = labels == 1
        is_wanted = np.isin(labels, (-1, 0, 1)) & (hashes <= self._bounds[is_click.view(np.uint8)])
        rows = np.flatnonzero(is_wanted)
        rows = rows[self._smallest(hashes[rows], is_click[rows])]
        scalars = {p: cells[p] for p in self._places if p in cells and not is_list(cells[p][0])}
        if len(rows):
            new = np.zeros(len(rows), self._kind)
            new["row"], new["hash"], new["label"] = self.rows + rows, hashes[rows], is_click[rows]
            taken = pa.record_batch(
                [column for column, _ in scalars.values()], list(map(str, scalars))
            )
            columns = [
                (cells_of(column), rules)
                for column, (_, rules) in zip(
                    taken.take(rows) if scalars else (), scalars.values(), strict=True
                )
            ]
            keys, numbers = (
                np.empty((len(scalars), len(rows)), np.int64),
                np.empty((len(rows), len(scalars))),
            )
            _core.read_ids(columns, keys)
            _core.read_numbers(columns, False, _MISSING, numbers)
            places = [self._places[position] for position in scalars]
            new["keys"][:, places], new["numbers"][:, places] = keys.T, numbers
            self._parts.append(new)
        self.rows, self._waiting = self.rows + len(labels), self._waiting + len(rows)
        if self._waiting > self._capacity:
            self._trim()

    def aucs(self, position: int, fraction: float = 1) -> tuple[float, float, float] | None:
        """The column's AUC as ids and as numbers, and the margin that chance could add to either,
        on the first `fraction` of the log. `None` if a label is too rare."""
        if self._waiting:
            self._trim()
        [kept], place = self._parts, self._places[position]
        in_range = kept["row"] < fraction * self.rows
        labels = kept["label"][in_range]
        fewest = min(labels.sum(), (~labels).sum())
        if fewest < _MIN_ROWS_FOR_AUC:
            return None
        numbers = np.nan_to_num(kept["numbers"][in_range, place], nan=_MISSING)
        edges = np.sort(numbers)[:: max(len(numbers) // _BUCKETS, 1)]
        buckets = np.searchsorted(edges, numbers) + np.searchsorted(edges, numbers, "right")
        rising = exact_auc(numbers, labels) or 0
        as_numbers = max(rising, 1 - rising, _held_out_auc(buckets, labels))
        return _held_out_auc(kept["keys"][in_range, place], labels), as_numbers, 1.5 / fewest**0.5

    def _trim(self) -> None:
        kept = np.concatenate(self._parts)
        self._parts, self._waiting = [kept[self._smallest(kept["hash"], kept["label"])]], 0

    def _smallest(self, hashes: Array, labels: Array) -> Array:
        """The indices of each label's smallest hashes. Also tightens the bounds for later rows."""
        order, places = np.argsort(hashes), []
        for label in (0, 1):
            places.append(smallest := order[labels[order] == label][: self._capacity])
            if len(smallest) == self._capacity:
                self._bounds[label] = min(self._bounds[label], hashes[smallest[-1]])
        return np.concatenate(places)


def _held_out_auc(groups: Array, labels: Array) -> float:
    """Five-fold cross-validated AUC of predicting each row by its group's click rate."""
    groups = np.unique(groups, return_inverse=True)[1]
    folds, scores = np.arange(len(groups)) % 5, np.empty(len(groups))
    for fold in range(5):
        known, held_out = folds != fold, groups[folds == fold]
        prior = labels[known].mean()
        counts, clicks = (
            np.bincount(groups[rows], minlength=len(groups)) for rows in (known, known & labels)
        )
        scores[folds == fold] = (clicks[held_out] - prior * counts[held_out]) / (
            counts[held_out] + 1
        )
    return exact_auc(scores, labels) or 0


def _mixed(numbers: Array) -> Array:
    for factor in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):
        numbers = (numbers ^ numbers >> np.uint64(31)) * np.uint64(factor)
    return np.asarray(numbers ^ numbers >> np.uint64(31))
