"""Samples rows of each label, and measures how well one column alone predicts the label."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from keyrow._base import _core
from keyrow._base.arrow import Cells, cells_of
from keyrow._base.auc import exact_auc
from keyrow._readers.logs.cells import is_binary, is_list
from keyrow._readers.logs.label_order import label_order
from keyrow._readers.logs.rows import Array, Jagged
from keyrow._readers.ranks import Ranks

_MAX_ROWS, _MIN_ROWS, _MAX_CELLS = 2500, 200, 1_000_000  # For each label.
_MIN_ROWS_FOR_AUC = 10
_BUCKETS = 32
_LEAK_AUC, _LEAK_CORRELATION = 0.99, 0.999
_TRAINING_FRACTION = 0.8  # The rest may become test rows.
_MISSING = -np.finfo(np.float64).max


class RowSample:
    """Keeps the rows whose indices have the smallest hashes, so the sample does not depend on the
    files' format or block size. A regression's rows are sampled as if they had one label."""

    def __init__(self, positions: Sequence[int], is_regression: bool) -> None:
        self._places = {position: place for place, position in enumerate(positions)}
        self._capacity = max(min(_MAX_CELLS // max(len(positions), 1), _MAX_ROWS), _MIN_ROWS)
        self._capacity *= 2 if is_regression else 1
        self._is_regression, self._order = is_regression, label_order(is_regression)
        self._kind = np.dtype(
            [
                ("row", np.int64),
                ("hash", np.uint64),
                ("rank", np.int64),  # Among the rows of its label.
                ("is_click", np.bool_),
                ("is_local", np.bool_),  # Whether this rank has converted its cells.
                ("label", np.float32),
                ("keys", np.int64, (len(positions),)),
                ("numbers", np.float64, (len(positions),)),
            ]
        )
        self._parts, self._waiting = [np.empty(0, self._kind)], 0
        self._lowest = [np.empty(0, np.uint64)] * 2  # Each label's smallest hashes so far.
        self._counts = [0, 0]  # By label.
        self.rows = 0  # The number seen, sampled or not.

    def add(
        self, labels: Array, cells: Mapping[int, tuple[pa.Array, _core.CellRules]], local: range
    ) -> None:
        """Takes all labels of a block, and the cells of its `local` rows."""
        hashes = _mixed(np.arange(self.rows, self.rows + len(labels), dtype=np.uint64))
        is_click = (labels == 1) & (not self._is_regression)
        is_valid = np.isfinite(labels) if self._is_regression else is_binary(labels)
        self._order.add(labels[is_valid])
        ranks, is_wanted = np.zeros(len(labels), np.int64), np.zeros(len(labels), np.bool_)
        for label in (0, 1):
            rows = np.flatnonzero(is_valid & (is_click == label))
            ranks[rows] = self._counts[label] + np.arange(len(rows))
            self._counts[label] += len(rows)
            is_wanted[rows] = self._may_be_needed(hashes[rows], label)
        rows = np.flatnonzero(is_wanted)
        if len(rows):
            new = np.zeros(len(rows), self._kind)
            new["row"], new["hash"], new["rank"] = self.rows + rows, hashes[rows], ranks[rows]
            new["is_click"], new["label"] = is_click[rows], labels[rows]
            new["is_local"] = (rows >= local.start) & (rows < local.stop)
            self._convert(new, rows[new["is_local"]] - local.start, cells)
            self._parts.append(new)
        self.rows, self._waiting = self.rows + len(labels), self._waiting + len(rows)
        if self._waiting > self._capacity:
            self._trim()

    def gather(self, ranks: Ranks) -> None:
        """Fills in the cells that other ranks have converted. All have sampled the same rows."""
        kept = np.concatenate(self._parts)
        local = np.flatnonzero(kept["is_local"])
        sent = [local, kept["keys"][local], kept["numbers"][local]]
        for rows, keys, numbers in ranks.all_gather_arrays("a sample of the rows", sent):
            kept["keys"][rows], kept["numbers"][rows] = keys, numbers
        self._parts = [kept]

    def aucs(self, position: int) -> tuple[float, float, float] | None:
        """The column's AUC as ids and as numbers, and the margin that chance could add to either.
        No row that may be held out has a part in them. `None` if a label is too rare."""
        return self._aucs(self._training_rows, position)

    def leak(self, position: int) -> str | None:
        """How well the column predicts the label, if that is too well to be true."""
        kept, rows, place = self._kept, self._all_rows, self._places[position]
        if not self._is_regression:
            auc = max((self._aucs(rows, position) or (0, 0))[:2])
            return f"has AUC {auc:.3f}" if auc >= _LEAK_AUC else None
        labels = _ranks(kept["label"][rows])
        if len(rows) == 0 or labels.max() - labels.min() < len(rows) / 2:
            return None
        by_ids = _held_out_scores(kept["keys"][rows, place], labels)
        by_numbers = _ranks(np.nan_to_num(kept["numbers"][rows, place], nan=_MISSING))
        best = max(
            abs(np.corrcoef(scores, labels)[0, 1]) if np.ptp(scores) else 0
            for scores in (by_ids, by_numbers)
        )
        return f"has a rank correlation of {best:.4f}" if best >= _LEAK_CORRELATION else None

    def _convert(
        self, new: Array, rows: Array, cells: Mapping[int, tuple[pa.Array, _core.CellRules]]
    ) -> None:
        """Gives the local ones of the `new` entries the cells of these rows."""
        scalars = {p: cells[p] for p in self._places if p in cells and not is_list(cells[p][0])}
        columns = [(_taken(column, rows), rules) for column, rules in scalars.values()]
        keys = np.empty((len(scalars), len(rows)), np.int64)
        numbers = np.empty((len(rows), len(scalars)))
        _core.read_ids(columns, keys)
        _core.read_numbers(columns, False, _MISSING, numbers)
        places = np.flatnonzero(new["is_local"])[:, None], [self._places[p] for p in scalars]
        new["keys"][places], new["numbers"][places] = keys.T, numbers

    def _aucs(self, rows: Array, position: int) -> tuple[float, float, float] | None:
        kept, place = self._kept, self._places[position]
        labels = kept["is_click"][rows]
        if self._is_regression:  # The upper half of the labels against the lower.
            labels = _ranks(kept["label"][rows]) > len(rows)
        fewest = min(labels.sum(), (~labels).sum())
        if fewest < _MIN_ROWS_FOR_AUC:
            return None
        numbers = np.nan_to_num(kept["numbers"][rows, place], nan=_MISSING)
        edges = np.sort(numbers)[:: max(len(numbers) // _BUCKETS, 1)]
        buckets = np.searchsorted(edges, numbers) + np.searchsorted(edges, numbers, "right")
        rising = exact_auc(numbers, labels) or 0
        as_numbers = max(rising, 1 - rising, _held_out_auc(buckets, labels))
        return _held_out_auc(kept["keys"][rows, place], labels), as_numbers, 1.5 / fewest**0.5

    @cached_property
    def _kept(self) -> Array:
        return np.concatenate(self._parts)

    @cached_property
    def _all_rows(self) -> Array:
        return self._smallest(np.arange(len(self._kept)), self._capacity)

    @cached_property
    def _training_rows(self) -> Array:
        kept = self._kept
        is_early, is_early_for_label = self._are_early(kept)
        if not self._order.is_sorted:
            rows = np.flatnonzero(is_early)
        elif self._is_regression:
            rows = self._all_rows[kept["rank"][self._all_rows] % 5 != 0]
        else:
            rows = np.flatnonzero(is_early & is_early_for_label)
        return self._smallest(rows, int(_TRAINING_FRACTION * self._capacity))

    def _are_early(self, kept: Array) -> tuple[Array, Array]:
        """Which rows come before the last fifth of the log so far, and of their label's rows."""
        counts = np.array(self._counts)[kept["is_click"].astype(np.intp)]
        return (
            kept["row"] + 1 <= _TRAINING_FRACTION * self.rows,
            kept["rank"] + 1 <= _TRAINING_FRACTION * counts,
        )

    def _may_be_needed(self, hashes: Array, label: int) -> Array:
        """Only earlier rows rule a row out, since later ones may turn out to be test rows."""
        is_needed = np.ones(len(hashes), np.bool_)
        for start in range(0, len(hashes), self._capacity):
            lowest, part = self._lowest[label], slice(start, start + self._capacity)
            if len(lowest) == self._capacity:
                is_needed[part] = hashes[part] < lowest[-1]
            lowest = np.append(lowest, hashes[part][is_needed[part]])
            self._lowest[label] = np.sort(lowest)[: self._capacity]
        return is_needed

    def _trim(self) -> None:
        """Drops the rows that enough certain training rows have a smaller hash than."""
        kept = np.concatenate(self._parts)
        is_certain, is_needed = np.logical_and(*self._are_early(kept)), np.ones(len(kept), np.bool_)
        for label in (0, 1):
            has_label = kept["is_click"] == label
            if len(hashes := np.sort(kept["hash"][has_label & is_certain])) > self._capacity:
                is_needed &= ~has_label | (kept["hash"] < hashes[self._capacity])
        self._parts, self._waiting = [kept[is_needed]], 0

    def _smallest(self, rows: Array, count: int) -> Array:
        """Of these sampled rows, each label's `count` with the smallest hashes."""
        rows = rows[np.argsort(self._kept["hash"][rows])]
        is_click = self._kept["is_click"][rows]
        return np.concatenate([rows[~is_click][:count], rows[is_click][:count]])


def _taken(column: pa.Array, rows: Array) -> Cells:
    values, extra = cells_of(column)
    if values.dtype == np.uint8 and extra is not None:
        text = Jagged(extra, values)[rows]
        return text.values, text.offsets
    return values[rows], None if extra is None else extra[rows]


def _ranks(values: Array) -> Array:
    """Twice each value's rank. Equal values share the mean of theirs."""
    order = np.sort(values)
    return np.asarray(np.searchsorted(order, values) + np.searchsorted(order, values, "right"))


def _held_out_auc(groups: Array, labels: Array) -> float:
    return exact_auc(_held_out_scores(groups, labels), labels) or 0


def _held_out_scores(groups: Array, labels: Array) -> Array:
    """Predicts each row by its group's mean label in the other four of five folds."""
    distinct, groups = np.unique(groups, return_inverse=True)
    folds = np.arange(len(groups)) % 5
    places = folds * len(distinct) + groups
    counts, sums = (
        (by_fold := np.bincount(places, weights, 5 * len(distinct)).reshape(5, -1)).sum(0) - by_fold
        for weights in (None, labels)
    )
    priors, counts, sums = sums.sum(1) / counts.sum(1), counts.take(places), sums.take(places)
    return np.asarray((sums - priors[folds] * counts) / (counts + 1))


def _mixed(numbers: Array) -> Array:
    for factor in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):
        numbers = (numbers ^ numbers >> np.uint64(31)) * np.uint64(factor)
    return np.asarray(numbers ^ numbers >> np.uint64(31))
