"""The shard of each batch that one rank gets: a slice of its samples, or some of its features."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from keyrow._base.processes import shard_bounds
from keyrow._readers.batch import ArrayBatch
from keyrow._readers.binary.files import BinaryFiles, BinarySplit
from keyrow._readers.logs.rows import Array, RowQueue, join
from keyrow._readers.splits import DataSplit, LogSplit, Worker


@dataclass(frozen=True)
class InputShard:
    """A rank gets the labels, weights and numbers of its slice of the samples. Its ids depend on
    how the tables are placed. With local inputs, `features` is `None`, and it gets the ids of the
    same slice. With global inputs it gets the ids of all samples, but only those of `features`,
    whose tables it holds."""

    rank: int = 0
    size: int = 1
    features: list[str] | None = None

    def of(self, split: DataSplit) -> DataSplit:
        """A log's reader must allow selections."""
        if self.size == 1:
            return split
        if isinstance(split, BinarySplit) and isinstance(split.files, BinaryFiles):
            return replace(split, files=_ShardedFiles(self, split.files))
        if isinstance(split, LogSplit) and self.features is None:
            return _LogShard(self, split)
        return _SlicedSplit(self, split)

    def samples(self, count: int) -> slice:
        return slice(*shard_bounds(count, self.size)[self.rank : self.rank + 2])


@dataclass(frozen=True)
class FeatureShard:
    """A rank's inputs in NVIDIA DLRM's model-parallel layout: all samples and their labels, but the
    ids of `features` only, and the numerical features only if it holds the bottom MLP."""

    features: list[str]
    has_dense: bool

    def of_log(self, split: LogSplit) -> DataSplit:
        """Converts no other columns than `select` keeps. The reader must allow selections."""
        if split.is_interleaved and split.reader.columns.is_regression:
            return split  # All ranks must agree on whether it fits in memory.
        reader = split.reader.with_features(self.features, self.has_dense)
        return _LogShard(InputShard(), replace(split, reader=reader))

    def select(self, batch: ArrayBatch) -> ArrayBatch:
        batch = batch.with_features(self.features)
        return batch if self.has_dense else replace(batch, dense=None)


class _ShardedFiles:
    """Reads only the bytes that the rank needs."""

    def __init__(self, shard: InputShard, files: BinaryFiles) -> None:
        self._shard, names = shard, shard.features
        self._of_local_samples = files if names is None else files.only(True, [])
        self._of_all_samples = None if names is None else files.only(False, names)

    def read(self, rows: range) -> ArrayBatch:
        local = self._of_local_samples.read(rows[self._shard.samples(len(rows))])
        if self._of_all_samples is None:
            return local
        return replace(self._of_all_samples.read(rows), labels=local.labels, dense=local.dense)


@dataclass(frozen=True)
class _LogShard:
    """Works out which rows the rank gets from their positions alone, and converts only those."""

    shard: InputShard
    split: LogSplit

    def __len__(self) -> int:
        return len(self.split)

    def batches(
        self, batch_size: int, epoch: int = 0, skipped: int = 0, worker: Worker = (0, 1)
    ) -> Iterator[ArrayBatch]:
        shard, reader, total = self.shard, self.split.reader, len(self.split)
        batch_size = min(batch_size, max(total, 1))

        def is_local(positions: Array) -> Array:
            batch, sample = np.divmod(positions - skipped, batch_size)
            sizes = np.minimum(total - skipped - batch * batch_size, batch_size)
            is_read = (batch >= 0) & (batch % worker[1] == worker[0])
            return np.asarray(is_read & (sample * shard.size // sizes == shard.rank))

        queue = RowQueue(self.split.selected(epoch, skipped, is_local))
        for first in range(skipped, total, batch_size)[worker[0] :: worker[1]]:
            local = shard.samples(min(batch_size, total - first))
            parts = list(queue.take(local.stop - local.start))
            yield join(parts or [reader.no_rows()]).as_batch(reader.columns.sparse)


@dataclass(frozen=True)
class _SlicedSplit:
    """Reads whole batches, and keeps the rank's part of each."""

    shard: InputShard
    split: DataSplit

    def __len__(self) -> int:
        return len(self.split)

    def batches(
        self, batch_size: int, epoch: int = 0, skipped: int = 0, worker: Worker = (0, 1)
    ) -> Iterator[ArrayBatch]:
        for batch in self.split.batches(batch_size, epoch, skipped, worker):
            local = self.shard.samples(len(batch.labels))
            if (names := self.shard.features) is None:
                yield batch.with_samples(local)
            else:
                dense = None if batch.dense is None else batch.dense[local]
                weights = None if batch.weights is None else batch.weights[local]
                labels = batch.labels[local]
                yield replace(
                    batch.with_features(names), labels=labels, dense=dense, weights=weights
                )
