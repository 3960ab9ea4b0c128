"""`RandomRecDataset`: generated batches, with RecSDK's interface."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
import torch

from keyrow._base import _core
from keyrow._base.arguments import count, index_among, real
from keyrow._base.public import public
from keyrow._readers.batch import ArrayBatch
from keyrow._readers.binary.spec import FeatureSpec
from keyrow._readers.splits import Worker, batch_order
from keyrow._torch.data.batch import Batch, batch_of
from keyrow._torch.data.epochs import EpochDataset
from keyrow._torch.data.sharding import rank_and_world_size

_NAME = "RandomRecDataset"
# The generator's batch numbers: from 0 for training, and from these for the other uses.
_FIRST_EXTRA_BATCH, _FIRST_TEST_BATCH = 2**61, 2**62


@public("keyrow.data")
class RandomRecDataset(EpochDataset):
    """`batch_num` batches whose labels can be learnt from the ids and numbers. `dataset[i]` is
    batch `i`, which depends only on the seed, the rank and `i`.

    Args:
        feat_names: The features, or a list of them for each table.
        id_ranges: For each feature, the bound below which its ids lie.
        rank: By default, this process's.
        bag_lengths: The ids in each bag: a number, or a minimum and a maximum.
        skew: The exponent of the ids' power law; 0 is uniform.
        dense_features: How many numerical features there are. They are uniform in (0, 1).
        label_dtype: RecSDK's labels are `torch.int64`.
    """

    _label_dtype = torch.float32
    _extra_batches = 0  # The calls of `generate_one_batch` so far.
    _given_batches: Sequence[Batch] | None = None  # These replace the generated ones.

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
        label_dtype: torch.dtype = torch.float32,
    ) -> None:
        self.batch_size = count(_NAME, "batch_size", batch_size, minimum=1)
        self._batch_count = count(_NAME, "batch_num", batch_num)
        self._names, bounds = (
            _flattened("feat_names", feat_names),
            _flattened("id_ranges", id_ranges),
        )
        if not all(isinstance(name, str) for name in self._names):
            raise TypeError(f"[{_NAME}] feat_names must be names, not {feat_names!r}")
        if len(bounds) != len(self._names) or len(set(self._names)) < len(self._names):
            raise ValueError(
                f"[{_NAME}] there must be one bound for each distinct feature, not {len(bounds)} "
                f"for {self._names}"
            )
        shortest, longest = bag_lengths if isinstance(bag_lengths, Sequence) else (bag_lengths,) * 2
        shortest = count(_NAME, "the least bag length", shortest)
        longest = count(_NAME, "the greatest bag length", longest, shortest)
        _check_id_count(longest * self.batch_size * max(len(bounds), 1))
        self._bounds = [
            (count(_NAME, "a bound", bound, minimum=1), shortest, longest) for bound in bounds
        ]
        self._skew = real(_NAME, "skew", skew)
        if not (self._skew >= 0 and math.isfinite(self._skew)):
            raise ValueError(f"[{_NAME}] skew = {skew} must be finite and not negative")
        self._seed, self._first = count(_NAME, "seed", seed), 0
        self._rank = count(_NAME, "rank", rank_and_world_size()[0] if rank is None else rank)
        self._dense = count(_NAME, "dense_features", dense_features)
        if not isinstance(label_dtype, torch.dtype):
            raise TypeError(f"[{_NAME}] label_dtype must be a torch.dtype, not {label_dtype!r}")
        self._label_dtype = label_dtype
        if type(self).generate_one_batch is not RandomRecDataset.generate_one_batch:
            self.data = [self.generate_one_batch(self.batch_size) for _ in range(len(self))]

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

    @property
    def names(self) -> list[str]:
        """The features of all tables, in the order of a batch."""
        return list(self._names)

    @property
    def id_ranges(self) -> list[int]:
        """For each of `names`, the bound below which its ids lie."""
        return [bound for bound, _, _ in self._bounds]

    @property
    def data(self) -> Sequence[Batch]:
        """The batches, each generated when it is read. Assign a list to replace them."""
        return _LazyBatches(self) if self._given_batches is None else self._given_batches

    @data.setter
    def data(self, batches: Sequence[Batch]) -> None:
        self._given_batches = batches

    def generate_one_batch(self, batch_size: int) -> Batch:
        """A new batch of the same hidden model, other than those in `data`. If a subclass overrides
        this, the constructor fills `data` by calling it."""
        batch_size = count(_NAME, "batch_size", batch_size, minimum=1)
        _check_id_count(batch_size * sum(longest for _, _, longest in self._bounds))
        arrays = self._generate(_FIRST_EXTRA_BATCH + self._extra_batches, batch_size)
        self._extra_batches += 1
        return batch_of(arrays, self._label_dtype)

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> Batch:
        return self.data[index]

    def _arrays(self, index: int) -> ArrayBatch:
        index = index_among(_NAME, index, self._batch_count)
        return self._generate(self._first + index, self.batch_size)

    def _generate(self, number: int, size: int) -> ArrayBatch:
        lengths = np.empty((len(self._names), size), np.int32)
        dense, labels = np.empty((size, self._dense), np.float32), np.empty(size, np.float32)
        keys = _core.random_batch(
            self._bounds, self._skew, self._seed, self._rank, number, lengths, dense, labels
        )
        return ArrayBatch(self._names, keys, lengths, labels, dense if self._dense else None)

    def _batches(self, epoch: int, worker: Worker) -> Iterator[Batch]:
        return map(self.__getitem__, range(worker[0], len(self), worker[1]))

    def _resized(self, batch_size: int, batches: int, for_test: bool) -> "RandomRecDataset":
        """A copy with the same hidden model, whose batches are the same on every rank."""
        other = copy.copy(self)
        other.batch_size, other._batch_count, other._rank = batch_size, batches, 0
        other._first = _FIRST_TEST_BATCH if for_test else 0
        return other


class _LazyBatches(Sequence[Batch]):
    """Generates each batch when it is asked for."""

    def __init__(self, dataset: RandomRecDataset) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return self._dataset._batch_count

    @overload
    def __getitem__(self, index: int) -> Batch: ...

    @overload
    def __getitem__(self, index: slice) -> list[Batch]: ...

    def __getitem__(self, index: int | slice) -> Batch | list[Batch]:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        return batch_of(self._dataset._arrays(index), self._dataset._label_dtype)


@dataclass(frozen=True)
class GeneratedSplit:
    """The training or the test rows of a `RandomRecDataset`, in batches of any size."""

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
        """Every batch is full, so the last may go beyond `rows`."""
        dataset = self.source._resized(batch_size, -(-self.rows // batch_size), self.for_test)
        order = batch_order(len(dataset), self.shuffle, self.seed, epoch)[skipped // batch_size :]
        return map(dataset._arrays, order[worker[0] :: worker[1]])


def _flattened(name: str, values: Any) -> list[Any]:
    if isinstance(values, str) or not hasattr(values, "__iter__"):
        raise TypeError(f"[{_NAME}] {name} must be a list, not {values!r}")
    groups = (value if isinstance(value, list | tuple) else [value] for value in values)
    return [item for group in groups for item in group]


def _check_id_count(ids: int) -> None:
    if ids >= 2**31:
        raise ValueError(f"[{_NAME}] a batch could have 2^31 ids or more")
