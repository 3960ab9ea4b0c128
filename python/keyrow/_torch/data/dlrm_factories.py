"""NVIDIA DLRM's data set factories."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, Sampler

from keyrow._base.arguments import count
from keyrow._base.public import public
from keyrow._base.threads import in_background
from keyrow._readers.binary.spec import FeatureSpec
from keyrow._readers.shards import FeatureShard
from keyrow._torch.data.dlrm_batch import collate_split_tensors
from keyrow._torch.data.parametric import ParametricDataset
from keyrow._torch.data.random import RandomRecDataset
from keyrow._torch.data.samplers import RandomDistributedSampler, SeededSampler
from keyrow._torch.data.sharding import RankLayout, rank_and_world_size
from keyrow._torch.data.synthetic import SyntheticDataset, default_device

Collate = Callable[[Any], Any]

_NAME = "create_dataset_factory"
_TYPES = ("parametric", "synthetic_gpu")
_PREFETCH_DEPTH = 4


@public("keyrow.data")
def create_dataset_factory(
    flags: Any, feature_spec: FeatureSpec, device_mapping: Mapping[str, Any] | None = None
) -> "ParametricDatasetFactory | SyntheticGpuDatasetFactory":
    """The factory for `flags.dataset_type`, with the features that this rank holds.

    `flags` has `dataset_type`, `batch_size`, `test_batch_size`, `base_device`,
    `shuffle_batch_order` and `synthetic_dataset_num_entries`, and may have `seed`.
    """
    if flags.dataset_type not in _TYPES:
        raise ValueError(f"[{_NAME}] dataset_type = {flags.dataset_type!r} must be one of {_TYPES}")
    if device_mapping is None and rank_and_world_size()[1] > 1:
        raise ValueError(
            f"[{_NAME}] a distributed run needs a device_mapping, from "
            "kr.distributed.device_mapping"
        )
    names = feature_spec.get_categorical_feature_names()
    shard = RankLayout.resolve(_NAME, None, None, device_mapping).feature_shard(names)
    if flags.dataset_type == "parametric":
        return ParametricDatasetFactory(flags, feature_spec, shard.has_dense, shard.features)
    return _ShardedSyntheticFactory(flags, feature_spec, shard)


@public("keyrow.data")
class DatasetFactory:
    """A subclass implements `create_datasets` and `create_collate_fn`. It finds the arguments in
    `_flags` and `_device_mapping`."""

    def __init__(self, flags: Any, device_mapping: Mapping[str, Any] | None = None) -> None:
        self._flags, self._device_mapping = flags, device_mapping

    def create_datasets(self) -> tuple[Dataset[Any], Dataset[Any]]:
        """The training and the test data set. `dataset[i]` is batch `i`."""
        raise NotImplementedError(f"[{type(self).__name__}] implement create_datasets")

    def create_collate_fn(self) -> Collate | None:
        raise NotImplementedError(f"[{type(self).__name__}] implement create_collate_fn")

    def create_sampler(self, dataset: Sized) -> Sampler[int] | None:
        return RandomDistributedSampler(dataset)

    def create_data_loader(
        self,
        dataset: Dataset[Any],
        collate_fn: Collate | None = None,
        sampler: Sampler[int] | None = None,
    ) -> DataLoader[Any]:
        return DataLoader(
            _for_sampler(dataset, sampler), None, None, sampler, collate_fn=collate_fn
        )


class _BuiltInFactory(DatasetFactory):
    """Its data sets use no global random state, so they can be read ahead on another thread."""

    def __init__(self, flags: Any) -> None:
        super().__init__(flags)
        self._seed = count(_NAME, "seed", getattr(flags, "seed", None) or 0)
        device = getattr(flags, "base_device", None)
        self._base_device = default_device() if device is None else device

    def create_collate_fn(self) -> Collate:
        return partial(collate_split_tensors, device=self._base_device)

    def create_sampler(self, dataset: Sized) -> SeededSampler:
        shuffle = bool(getattr(self._flags, "shuffle_batch_order", False))
        return SeededSampler(len(dataset), shuffle, self._seed)

    def create_data_loader(
        self,
        dataset: Dataset[Any],
        collate_fn: Collate | None = None,
        sampler: Sampler[int] | None = None,
    ) -> DataLoader[Any]:
        return _PrefetchingLoader(
            _for_sampler(dataset, sampler),
            None,
            sampler=sampler,
            collate_fn=collate_fn,
            generator=torch.Generator(),
        )


@public("keyrow.data")
class ParametricDatasetFactory(_BuiltInFactory):
    """Reads these features of a spec's `train` and `test` mappings."""

    def __init__(
        self,
        flags: Any,
        feature_spec: FeatureSpec,
        numerical_features_enabled: bool,
        categorical_features_to_read: Sequence[str],
    ) -> None:
        super().__init__(flags)
        self._feature_spec = feature_spec
        self._numerical_features_enabled = numerical_features_enabled
        self._categorical_features_to_read = categorical_features_to_read

    def create_datasets(self) -> tuple["_MapStyle", "_MapStyle"]:
        flags = self._flags
        return self._dataset("train", flags.batch_size), self._dataset(
            "test", flags.test_batch_size
        )

    def _dataset(self, mapping: str, batch_size: int) -> "_MapStyle":
        features = self._numerical_features_enabled, self._categorical_features_to_read
        return _MapStyle(ParametricDataset(self._feature_spec, mapping, batch_size, *features))


@public("keyrow.data")
class SyntheticGpuDatasetFactory(_BuiltInFactory):
    """Generates `flags.synthetic_dataset_num_entries` samples each for training and for testing,
    on `flags.base_device`. They need no collate function."""

    def __init__(
        self,
        flags: Any,
        local_numerical_features_num: int | None,
        local_categorical_feature_sizes: Sequence[int] | None,
    ) -> None:
        super().__init__(flags)
        self.local_numerical_features = local_numerical_features_num
        self.local_categorical_features = local_categorical_feature_sizes

    def create_datasets(self) -> tuple[SyntheticDataset, SyntheticDataset]:
        train, test = map(self._dataset, (self._flags.batch_size, self._flags.test_batch_size))
        test._use_test_batches()
        return train, test

    def _features(self) -> tuple[int | None, Sequence[int] | None]:
        """The number of numerical features to generate, and the categorical features' sizes."""
        return self.local_numerical_features, self.local_categorical_features

    def _dataset(self, batch_size: int) -> SyntheticDataset:
        return SyntheticDataset(
            count(
                _NAME, "synthetic_dataset_num_entries", self._flags.synthetic_dataset_num_entries
            ),
            self._base_device,
            count(_NAME, "a batch size", batch_size, minimum=1),
            *self._features(),
            seed=self._seed,
        )


class _ShardedSyntheticFactory(SyntheticGpuDatasetFactory):
    """Generates all of a spec's features and keeps one rank's, so all ranks' samples agree."""

    def __init__(self, flags: Any, spec: FeatureSpec, shard: FeatureShard) -> None:
        self._spec, self._shard = spec, shard
        names = spec.get_categorical_feature_names()
        sizes = dict(zip(names, spec.get_categorical_sizes(), strict=True))
        numerical = spec.get_number_of_numerical_features() if shard.has_dense else 0
        super().__init__(flags, numerical, [sizes[name] for name in shard.features])

    def _features(self) -> tuple[int, list[int]]:
        return self._spec.get_number_of_numerical_features(), self._spec.get_categorical_sizes()

    def _dataset(self, batch_size: int) -> SyntheticDataset:
        dataset = super()._dataset(batch_size)
        dataset._use_shard(self._spec.get_categorical_feature_names(), self._shard)
        return dataset


class _MapStyle(Dataset[Any]):
    """Hides that a data set is iterable, since a `DataLoader` then refuses a sampler."""

    def __init__(self, dataset: ParametricDataset | RandomRecDataset) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> Any:
        return self._dataset[index]


def _for_sampler(dataset: Dataset[Any], sampler: Sampler[int] | None) -> Dataset[Any]:
    if sampler is not None and isinstance(dataset, ParametricDataset | RandomRecDataset):
        return _MapStyle(dataset)
    return dataset


class _PrefetchingLoader(DataLoader[Any]):
    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return in_background(super().__iter__(), _PREFETCH_DEPTH)
