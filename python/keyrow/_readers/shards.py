"""The shard of each batch that one rank gets: a slice of its samples, or some of its features."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from keyrow._base.processes import shard_bounds
from keyrow._readers.batch import ArrayBatch
from keyrow._readers.binary.files import BinaryFiles, BinarySplit
from keyrow._readers.splits import DataSplit, Worker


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
        if self.size == 1:
            return split
        if isinstance(split, BinarySplit) and isinstance(split.files, BinaryFiles):
            return replace(split, files=_ShardedFiles(self, split.files))
        return _SlicedSplit(self, split)

    def samples(self, count: int) -> slice:
        return slice(*shard_bounds(count, self.size)[self.rank : self.rank + 2])


@dataclass(frozen=True)
class FeatureShard:
    """A rank's inputs in NVIDIA DLRM's model-parallel layout: all samples and their labels, but the
    ids of `features` only, and the numerical features only if it holds the bottom MLP."""

    features: list[str]
    has_dense: bool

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
