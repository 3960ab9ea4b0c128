"""Generated batches."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from keyrow._base import _core
from keyrow._base.arguments import count, index_among, real
from keyrow._base.public import public
from keyrow._readers.batch import ArrayBatch
from keyrow._readers.binary.spec import FeatureSpec
from keyrow._readers.parts import Worker, batch_order
from keyrow._torch.data.batch import Batch, batch_of
from keyrow._torch.data.epochs import EpochDataset
from keyrow._torch.data.ranks import rank_and_world

_NAME = "RandomRecDataset"
_FIRST_TEST_BATCH = 2**62


@public("keyrow.data")
class RandomRecDataset(EpochDataset):
    """`batch_num` batches whose labels can be learnt from the ids and numbers. `dataset[i]` is
    batch `i`, which depends only on the seed, the rank and `i`.

    Args:
        feat_names: The features, or a list of them for each table.
        id_ranges: For each feature, the bound below which its ids lie.
        rank: By default, this process's.
        bag_lengths: The ids in each bag: a number, or the least and the most.
        skew: The exponent of the ids' power law; 0 is uniform.
        dense_features: How many numerical features there are. They are uniform in (0, 1).
    """

    def __init__(
        self,
        batch_size: int,
        batch_num: int,
        feat_names: Sequence[str | Sequence[str]],
        id_ranges: Sequence[int | Sequence[int]],
        *,
        seed: int = 0,
        rank: int | None = None,
        bag_lengths: int | tuple[int, int] = 1,
        skew: float = 0,
        dense_features: int = 0,
    ) -> None:
        self.batch_size = count(_NAME, "batch_size", batch_size, least=1)
        self._batch_count = count(_NAME, "batch_num", batch_num)
        self._names, bounds = _flat("feat_names", feat_names), _flat("id_ranges", id_ranges)
        if not all(isinstance(name, str) for name in self._names):
            raise TypeError(f"[{_NAME}] feat_names must be names, not {feat_names!r}")
        if len(bounds) != len(self._names) or len(set(self._names)) < len(self._names):
            raise ValueError(
                f"[{_NAME}] there must be one bound for each distinct feature, not {len(bounds)} "
                f"for {self._names}"
            )
        least, most = bag_lengths if isinstance(bag_lengths, Sequence) else (bag_lengths,) * 2
        least = count(_NAME, "the least bag length", least)
        most = count(_NAME, "the greatest bag length", most, least)
        if most * self.batch_size * max(len(bounds), 1) >= 2**31:
            raise ValueError(f"[{_NAME}] a batch could have 2^31 ids or more")
        self._bounds = [(count(_NAME, "a bound", bound, least=1), least, most) for bound in bounds]
        self._skew = real(_NAME, "skew", skew)
        if not (self._skew >= 0 and math.isfinite(self._skew)):
            raise ValueError(f"[{_NAME}] skew = {skew} must be finite and not negative")
        self._seed, self._first = count(_NAME, "seed", seed), 0
        self._rank = count(_NAME, "rank", rank_and_world()[0] if rank is None else rank)
        self._dense = count(_NAME, "dense_features", dense_features)

    @classmethod
    def from_spec(
        cls, spec: FeatureSpec, batch_size: int, batch_num: int, **options: Any
    ) -> "RandomRecDataset":
        """With the spec's features and cardinalities. `options` are the constructor's."""
        options.setdefault("dense_features", spec.get_number_of_numerical_features())
        return cls(
            batch_size,
            batch_num,
            spec.get_categorical_feature_names(),
            spec.get_categorical_sizes(),
            **options,
        )

    def __len__(self) -> int:
        return self._batch_count

    def __getitem__(self, number: int) -> Batch:
        return batch_of(self._arrays(number))

    def _arrays(self, number: int) -> ArrayBatch:
        number, size = self._first + index_among(_NAME, number, len(self)), self.batch_size
        lengths = np.empty((len(self._names), size), np.int32)
        dense, labels = np.empty((size, self._dense), np.float32), np.empty(size, np.float32)
        keys = _core.random_batch(
            self._bounds, self._skew, self._seed, self._rank, number, lengths, dense, labels
        )
        return ArrayBatch(self._names, keys, lengths, labels, dense if self._dense else None)

    def _batches(self, epoch: int, worker: Worker) -> Iterator[Batch]:
        return map(self.__getitem__, range(worker[0], len(self), worker[1]))

    def _like(self, batch_size: int, batches: int, for_test: bool) -> "RandomRecDataset":
        """With the same hidden model, and the same batches on every rank."""
        other = copy.copy(self)
        other.batch_size, other._batch_count, other._rank = batch_size, batches, 0
        other._first = _FIRST_TEST_BATCH if for_test else 0
        return other


@dataclass(frozen=True)
class RandomPart:
    source: RandomRecDataset
    rows: int
    for_test: bool
    shuffle: bool = False
    seed: int = 0

    def __len__(self) -> int:
        return self.rows

    def batches(
        self, batch_size: int, epoch: int = 0, skipped: int = 0, worker: Worker = (0, 1)
    ) -> Iterator[ArrayBatch]:
        """All are full."""
        dataset = self.source._like(batch_size, -(-self.rows // batch_size), self.for_test)
        order = batch_order(len(dataset), self.shuffle, self.seed, epoch)[skipped // batch_size :]
        return map(dataset._arrays, order[worker[0] :: worker[1]])


def _flat(name: str, values: Any) -> list[Any]:
    if isinstance(values, str) or not hasattr(values, "__iter__"):
        raise TypeError(f"[{_NAME}] {name} must be a list, not {values!r}")
    return [item for own in values for item in (own if isinstance(own, list | tuple) else [own])]
