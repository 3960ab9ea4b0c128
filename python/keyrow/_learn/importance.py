"""Permutation importance: how much worse a model scores when one column is shuffled."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from keyrow._learn.model import SCORING_BATCH, Predictor
from keyrow._learn.scoring import all_scores
from keyrow._readers.batch import ArrayBatch
from keyrow._readers.logs.columns import Columns
from keyrow._runs.group_metrics import Groups, group_quality
from keyrow._runs.metrics import Scores, quality_of

BUFFER_BYTES = 256 << 20
_THINNING = 0.8  # The share of a full buffer's samples that stay.

Figures = dict[str, float | None]


class SampleBuffer:
    """Holds all samples that pass through, or a uniform random subset if they outgrow the buffer.
    A shuffle within it therefore reaches across the whole log, however that is ordered."""

    def __init__(self, seed: int) -> None:
        self._bits = np.random.PCG64([seed, 0])
        self._parts: list[pa.RecordBatch] = []
        self._seen = self._bytes = 0
        self._share = 1.0  # A sample is held if its draw is below this.

    def filled_from(self, batches: Iterable[ArrayBatch]) -> Iterator[ArrayBatch]:
        for batch in batches:
            self._hold(self._as_record(batch))
            while self._bytes > BUFFER_BYTES:
                self._share *= _THINNING
                parts, self._parts, self._bytes = self._parts[::-1], [], 0
                while parts:
                    self._hold(parts.pop())
            yield batch

    def emptied(self, features: Iterable[str]) -> "Samples":
        table, self._parts = pa.Table.from_batches(self._parts), []

        def joined(name: str) -> pa.Array:
            nonlocal table  # Each column's parts are freed as soon as they are copied.
            column, table = table[name].combine_chunks(), table.drop_columns(name)
            return column

        places, dense = joined("place").to_numpy(), None
        if "dense" in table.column_names:
            numbers = joined("dense")
            dense = numbers.flatten().to_numpy().reshape(len(places), numbers.type.list_size)
        return Samples(places, dense, {name: joined(f"ids {name}") for name in features})

    def _as_record(self, batch: ArrayBatch) -> pa.RecordBatch:
        first, self._seen = self._seen, self._seen + len(batch.labels)
        draws = (self._bits.random_raw(len(batch.labels)) >> np.uint64(11)) / 2**53
        columns: dict[str, Any] = {"place": np.arange(first, self._seen), "draw": draws}
        if batch.dense is not None:
            width = batch.dense.shape[1]
            columns["dense"] = pa.FixedSizeListArray.from_arrays(batch.dense.flatten(), width)
        for (name, keys), lengths in zip(
            batch.keys_by_feature().items(), batch.lengths, strict=True
        ):
            offsets = np.append(0, lengths.cumsum()).astype(np.int32)
            columns[f"ids {name}"] = pa.ListArray.from_arrays(offsets, keys.copy())
        return pa.record_batch(columns)

    def _hold(self, part: pa.RecordBatch) -> None:
        if self._share < 1:
            part = part.filter(part["draw"].to_numpy() < self._share)
        if len(part) or not self._parts:
            self._parts.append(part)
            self._bytes += part.get_total_buffer_size()


@dataclass(frozen=True)
class Samples:
    """The features of some of a log's samples."""

    places: npt.NDArray[np.int64]  # Their indices in the log.
    dense: npt.NDArray[np.float32] | None
    bags: dict[str, pa.ListArray]

    def shuffled(self, columns: Columns, seed: int) -> Iterator[tuple[str, "Samples"]]:
        """For each column, the samples with its cells permuted. All get the same permutation."""
        order = np.argsort(np.random.PCG64([seed, 1]).random_raw(len(self.places)), kind="stable")
        for name, places in columns.number_sources().items():
            assert self.dense is not None
            dense = self.dense.copy()
            dense[:, places] = self.dense[:, places][order]
            yield name, replace(self, dense=dense)
        for name, bags in self.bags.items():
            yield name, replace(self, bags=self.bags | {name: bags.take(order)})

    def batches(self, labels: npt.NDArray[np.float32]) -> Iterator[ArrayBatch]:
        names = list(self.bags)
        lists = [(bags.offsets.to_numpy(), bags.values.to_numpy()) for bags in self.bags.values()]
        for start in range(0, len(labels), SCORING_BATCH):
            stop = min(start + SCORING_BATCH, len(labels))
            bounds = np.array([offsets[start : stop + 1] for offsets, _ in lists], np.int32)
            keys = [values[offsets[start] : offsets[stop]] for offsets, values in lists]
            yield ArrayBatch(
                names,
                np.concatenate([np.empty(0, np.int64), *keys]),
                np.diff(bounds.reshape(len(names), stop - start + 1)),
                labels[start:stop],
                None if self.dense is None else self.dense[start:stop].copy(),
            )


def importances(
    model: Predictor,
    columns: Columns,
    samples: Samples,
    scores: Scores,
    groups: Groups | None,
    seed: int,
    advance: Callable[[int], None],
) -> dict[str, Figures]:
    """By column, how much each figure worsens, the column that matters most first. `scores` and
    `groups` are those of the whole log."""
    intact = scores[samples.places]
    groups = None if groups is None else groups[samples.places]

    def figures_of(scores: Scores) -> Figures:
        figures = quality_of(scores, columns.is_regression).figures
        if groups is not None:
            within = group_quality(scores, groups, columns.is_regression)
            figures[within.name] = within.mean()
        return figures

    before, losses = figures_of(intact), {}
    for column, shuffled in samples.shuffled(columns, seed):
        outputs = all_scores(model, shuffled.batches(intact.labels), len(intact.labels), advance)
        after = figures_of(replace(intact, outputs=outputs.outputs))
        losses[column] = {name: _loss(name, before[name], after[name]) for name in before}
    return dict(sorted(losses.items(), key=lambda item: [-(x or 0) for x in item[1].values()]))


def _loss(name: str, before: float | None, after: float | None) -> float | None:
    if before is None or after is None:
        return None
    return before - after if name.endswith("auc") else after - before
