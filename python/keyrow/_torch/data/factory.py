"""The same sources behind NVIDIA DLRM's own interface."""

from collections.abc import Callable, Iterator, Mapping, Sized
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, Sampler

from keyrow._base.arguments import count
from keyrow._base.public import public
from keyrow._base.threads import in_background
from keyrow._readers.binary.spec import FeatureSpec
from keyrow._readers.parts import batch_order
from keyrow._torch.data.batch import Batch
from keyrow._torch.data.parametric import ParametricDataset
from keyrow._torch.data.random import RandomRecDataset
from keyrow._torch.data.ranks import Share, rank_and_world

Tensors = tuple[torch.Tensor | None, torch.Tensor | None, torch.Tensor]

_NAME = "create_dataset_factory"
_TYPES = ("parametric", "synthetic_gpu")
_MOST_KEPT_BATCHES = 64


@public("keyrow.data")
def create_dataset_factory(
    flags: Any, feature_spec: FeatureSpec, device_mapping: Mapping[str, Any] | None = None
) -> "DatasetFactory":
    """`flags` has `dataset_type`, `batch_size`, `test_batch_size`, `base_device`,
    `shuffle_batch_order` and `synthetic_dataset_num_entries`, and may have `seed`."""
    if flags.dataset_type not in _TYPES:
        raise ValueError(f"[{_NAME}] dataset_type = {flags.dataset_type!r} must be one of {_TYPES}")
    if device_mapping is None and rank_and_world()[1] > 1:
        raise ValueError(
            f"[{_NAME}] a distributed run needs a device_mapping, from "
            "kr.distributed.device_mapping"
        )
    return DatasetFactory(flags, feature_spec, Share.of(_NAME, None, None, device_mapping))


class DatasetFactory:
    def __init__(self, flags: Any, spec: FeatureSpec, share: Share) -> None:
        self._flags, self._spec, self._share = flags, spec, share
        self._names = share.features(spec.get_categorical_feature_names())
        self._seed = count(_NAME, "seed", getattr(flags, "seed", None) or 0)

    def create_datasets(self) -> tuple["Batches", "Batches"]:
        """For training and for testing. `dataset[i]` is batch `i`."""
        return self._dataset("train", self._flags.batch_size), self._dataset(
            "test", self._flags.test_batch_size
        )

    def create_collate_fn(self) -> Callable[[Batch], Tensors]:
        """It gives `(numerical, categorical, labels)`, with `None` for what this rank lacks."""
        return partial(_as_tensors, torch.device(self._flags.base_device))

    def create_sampler(self, dataset: Sized) -> "BatchOrder":
        return BatchOrder(len(dataset), bool(self._flags.shuffle_batch_order), self._seed)

    def create_data_loader(
        self,
        dataset: Dataset[Batch],
        collate_fn: Callable[[Any], Any] | None = None,
        sampler: Sampler[int] | None = None,
    ) -> DataLoader[Any]:
        return _PrefetchingLoader(
            dataset, None, sampler=sampler, collate_fn=collate_fn, generator=torch.Generator()
        )

    def _dataset(self, mapping: str, batch_size: int) -> "Batches":
        if self._flags.dataset_type == "parametric":
            stored = ParametricDataset(
                self._spec,
                mapping,
                batch_size,
                numerical_features_enabled=self._share.has_dense,
                categorical_features_to_read=self._names,
            )
            return Batches(stored, self._share, self._names, None)
        size = count(_NAME, "a batch size", batch_size, least=1)
        batches = -(
            -count(
                _NAME, "synthetic_dataset_num_entries", self._flags.synthetic_dataset_num_entries
            )
            // size
        )
        made = RandomRecDataset.from_spec(self._spec, size, 0, seed=self._seed)._like(
            size, batches, mapping == "test"
        )
        return Batches(made, self._share, self._names, torch.device(self._flags.base_device))


class Batches(Dataset[Batch]):
    """Generated batches are made once and kept on their device. Beyond 64, they repeat."""

    def __init__(
        self,
        source: ParametricDataset | RandomRecDataset,
        share: Share,
        names: list[str],
        home: torch.device | None,
    ) -> None:
        self._source, self._share, self._names, self._home = source, share, names, home
        self._kept: dict[int, Batch] = {}

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, number: int) -> Batch:
        if self._home is None or not 0 <= number < len(self):
            return self._share.cut(self._source._arrays(number), self._names)
        if (number := number % _MOST_KEPT_BATCHES) not in self._kept:
            self._kept[number] = self._share.cut(self._source._arrays(number), self._names).to(
                self._home
            )
        return self._kept[number]


class BatchOrder(Sampler[int]):
    """Shuffled anew in each epoch, if at all, and alike on every rank."""

    def __init__(self, batches: int, shuffle: bool, seed: int) -> None:
        self._batches, self._shuffle, self._seed, self._epoch = batches, shuffle, seed, 0

    def set_epoch(self, epoch: int) -> None:
        self._epoch = count("sampler", "epoch", epoch)

    def __len__(self) -> int:
        return self._batches

    def __iter__(self) -> Iterator[int]:
        self._epoch += 1
        yield from batch_order(self._batches, self._shuffle, self._seed, self._epoch - 1)


class _PrefetchingLoader(DataLoader[Any]):
    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return in_background(super().__iter__(), 4)


def _as_tensors(device: torch.device, batch: Batch) -> Tensors:
    features, dense = batch.sparse_features, batch.dense_features
    keys = features.values().to(device).view(len(features.keys()), len(batch.labels))
    return (
        None if dense is None else dense.to(device),
        keys.T.contiguous() if len(keys) else None,
        batch.labels.to(device),
    )
