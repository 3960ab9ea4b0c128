"""NVIDIA DLRM's synthetic data set: generated batches that stay on their device."""

from collections.abc import Sequence
from typing import Any, overload

import torch
from torch.utils.data import Dataset

from keyrow._base.arguments import count, index_among
from keyrow._base.public import public
from keyrow._readers.shards import FeatureShard
from keyrow._torch.data.dlrm_batch import DLRMBatch, dlrm_batch_of
from keyrow._torch.data.random import RandomRecDataset
from keyrow._torch.devices import Device

_NAME = "SyntheticDataset"
_MAX_CACHED_BATCHES = 64


def default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


@public("keyrow.data")
class SyntheticDataset(Dataset[DLRMBatch]):
    """`num_entries` samples, rounded up to whole batches, whose labels can be learnt. `dataset[i]`
    is batch `i`. Each is generated once and kept on `device`; after 64 they repeat.

    Args:
        device: By default the GPU, if there is one. It may be left out before `batch_size`.
        numerical_features: How many there are.
        categorical_feature_sizes: For each categorical feature, the bound below which its ids lie.
    """

    @overload
    def __init__(
        self,
        num_entries: int,
        device: Device = ...,
        batch_size: int = ...,
        numerical_features: int | None = ...,
        categorical_feature_sizes: Sequence[int] | None = ...,
        *,
        seed: int = ...,
    ) -> None: ...

    @overload
    def __init__(
        self,
        num_entries: int,
        batch_size: int = ...,
        numerical_features: int | None = ...,
        categorical_feature_sizes: Sequence[int] | None = ...,
        *,
        device: Device = ...,
        seed: int = ...,
    ) -> None: ...

    def __init__(self, num_entries: int, *args: Any, **kwargs: Any) -> None:
        # An integer is a device's index only if the batch size is given as well.
        is_integer = bool(args) and hasattr(args[0], "__index__")
        if is_integer and len(args) < 4 and "batch_size" not in kwargs:
            args = (kwargs.pop("device", None), *args)
        self._initialize(num_entries, *args, **kwargs)

    def _initialize(
        self,
        num_entries: int,
        device: Device = None,
        batch_size: int = 32768,
        numerical_features: int | None = None,
        categorical_feature_sizes: Sequence[int] | None = None,
        *,
        seed: int = 0,
    ) -> None:
        batch_size = count(_NAME, "batch_size", batch_size, minimum=1)
        batches = -(-count(_NAME, "num_entries", num_entries) // batch_size)
        dense = count(_NAME, "numerical_features", numerical_features or 0)
        sizes = [] if categorical_feature_sizes is None else list(categorical_feature_sizes)
        names = [f"cat_{i}" for i in range(len(sizes))]
        self._source = RandomRecDataset(
            batch_size, batches, names, sizes, seed=seed, rank=0, dense_features=dense
        )
        self._shard = FeatureShard(names, has_dense=True)
        self._device = torch.device(default_device() if device is None else device)
        self._cache: dict[int, DLRMBatch] = {}

    def _use_test_batches(self) -> None:
        """Switches to other samples of the same hidden model."""
        self._source = self._source._resized(self._source.batch_size, len(self), for_test=True)

    def _use_shard(self, names: list[str], shard: FeatureShard) -> None:
        """Names the features, and yields only the shard's. The labels still depend on all of them,
        so the ranks agree on the labels."""
        self._source._names, self._shard = names, shard

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, index: int) -> DLRMBatch:
        index = index_among(_NAME, index, len(self)) % _MAX_CACHED_BATCHES
        if index not in self._cache:
            arrays = self._shard.select(self._source._arrays(index))
            self._cache[index] = dlrm_batch_of(arrays).to(self._device)
        return self._cache[index]
