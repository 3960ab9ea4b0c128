"""`make_loaders`: one rank's training and test loaders, for any data source."""

import itertools
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import get_worker_info

from keyrow._base.arguments import count
from keyrow._base.public import public
from keyrow._readers.binary.files import binary_splits
from keyrow._readers.binary.spec import FeatureSpec, is_spec
from keyrow._readers.logs.folders import Paths
from keyrow._readers.ranks import reading_together
from keyrow._readers.shards import FeatureShard
from keyrow._readers.splits import DataSplit, Worker, batch_order, split_log
from keyrow._torch.data.batch import Batch, batch_of
from keyrow._torch.data.click_log import ClickLog
from keyrow._torch.data.epochs import ResumableDataset
from keyrow._torch.data.prefetch import prefetch
from keyrow._torch.data.random import GeneratedSplit, RandomRecDataset
from keyrow._torch.data.sharding import RankLayout
from keyrow._torch.devices import Device

Source = Paths | ClickLog | FeatureSpec | RandomRecDataset
SHUFFLE_BUFFER = 100_000


@public("keyrow.data")
def make_loaders(
    source: Source,
    batch_size: int | None = None,
    *,
    test: Paths | None = None,
    test_batch_size: int | None = None,
    shuffle: bool = False,
    seed: int = 0,
    device: Device = None,
    keep_on_device: bool = False,
    device_mapping: Mapping[str, Any] | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    group: "torch.distributed.ProcessGroup | None" = None,
    **options: Any,
) -> tuple["Loader", "Loader"]:
    """The training and the test loader, with this rank's shard of each batch.

    Args:
        source: Click logs, or a `ClickLog`; a `FeatureSpec`, or its path; or a `RandomRecDataset`.
        batch_size: Over all ranks. By default that of `source`, if it has one.
        test: Logs to test on. Without them, or a spec's `test`, the last fifth is held out.
            Generated data gets a quarter as many further rows.
        shuffle: Shuffles a log's training rows within windows, and other sources' batch order.
        keep_on_device: Make generated batches once, and keep them on `device`.
        device_mapping: With one, a rank gets all samples but only the features whose tables it
            holds, and only the `bottom_mlp` rank gets the numerical features. Without one, it gets
            a slice of the samples with all features.
        rank, world_size: By default, those of torch.distributed or torchrun.
        group: In place of `rank` and `world_size`. Its ranks must all make this call, and divide
            the first passes over a log among them. Without it, each makes those passes alone.
        options: Those of `ClickLog`, for a source of paths.
    """
    if batch_size is None and not hasattr(source, "batch_size"):
        raise TypeError("[make_loaders] batch_size is needed for this source")
    size = count(
        "make_loaders",
        "batch_size",
        getattr(source, "batch_size", 0) if batch_size is None else batch_size,
        minimum=1,
    )
    test_size = (
        size
        if test_batch_size is None
        else count("make_loaders", "test_batch_size", test_batch_size, minimum=1)
    )
    if group is not None:
        if rank is not None or world_size is not None:
            raise TypeError("[make_loaders] give either group, or rank and world_size")
        rank, world_size = group.rank(), group.size()
    layout = RankLayout.resolve("make_loaders", rank, world_size, device_mapping)
    seed = count("make_loaders", "seed", seed)
    if isinstance(source, str | os.PathLike) and is_spec(Path(source)):
        source = FeatureSpec.from_yaml(source)
    if not isinstance(source, ClickLog | FeatureSpec | RandomRecDataset):
        with _passes_on(group):
            source, options = ClickLog(source, size, seed=seed, **options), {}
    if options or (test is not None and not isinstance(source, ClickLog)):
        raise TypeError(
            f"[make_loaders] {next(iter(options), 'test')} is only for the paths of click logs"
        )
    if keep_on_device and not isinstance(source, RandomRecDataset):
        raise ValueError("[make_loaders] keep_on_device is only for generated data")

    splits: tuple[DataSplit, DataSplit]
    if isinstance(source, ClickLog):
        if source._resume_at[1]:
            raise ValueError("[make_loaders] this log has been resumed; resume its loader instead")
        shard = layout.feature_shard(list(source.columns.sparse))
        buffer = source._buffer or (SHUFFLE_BUFFER if shuffle else 0)
        with _passes_on(group):
            splits = _log_splits(source, test, (buffer, source._seed or seed), layout, shard)
    elif isinstance(source, FeatureSpec):
        shard = layout.feature_shard(source.get_categorical_feature_names())
        splits = binary_splits(source, shard.has_dense, shard.features, shuffle, seed)
    else:
        if source._given_batches is not None:
            raise ValueError(
                "[make_loaders] this data set's batches were replaced; iterate over it"
            )
        shard, rows = layout.feature_shard(source.names), len(source) * source.batch_size
        splits = (
            GeneratedSplit(source, rows, False, shuffle and not keep_on_device, seed),
            GeneratedSplit(source, -(-rows // 4), True),
        )
    train_split, test_split = map(layout.sample_shard().of, splits)
    device = None if device is None else torch.device(device)
    dtype = source._label_dtype if isinstance(source, RandomRecDataset) else torch.float32
    drops_last = isinstance(source, ClickLog) and source._drops_last
    train_loader = Loader(train_split, size, shard, device, dtype, drops_last)
    test_loader = Loader(test_split, test_size, shard, device, dtype)
    if keep_on_device:
        train_loader._cache_batches(shuffle, seed)
        test_loader._cache_batches(False, seed)
    return train_loader, test_loader


@contextmanager
def _passes_on(group: "torch.distributed.ProcessGroup | None") -> Iterator[None]:
    if group is None or group.size() == 1:
        yield
        return
    from keyrow._torch.training.process_group import group_of

    ranks = group_of(group)
    with ranks.together("make_loaders"), reading_together(ranks):
        yield


def _log_splits(
    log: ClickLog,
    test: Paths | None,
    shuffle: tuple[int, int],
    layout: RankLayout,
    shard: FeatureShard,
) -> tuple[DataSplit, DataSplit]:
    """With several ranks, every cell is checked first. An epoch converts only this rank's cells,
    so a bad one would stop this rank alone."""
    test_reader = None if test is None else log._reader_of(test)
    if layout.world_size > 1:
        for reader in filter(None, [log._reader, test_reader]):
            reader.prepare_selections()
    train, rest = split_log(log._reader, test_reader, shuffle)
    if layout.world_size > 1 and layout.device_mapping is not None:
        return shard.of_log(train), shard.of_log(rest)
    return train, rest


class Loader(ResumableDataset):
    """All ranks get the same number of batches, so a rank's last one may be empty."""

    def __init__(
        self,
        split: DataSplit,
        batch_size: int,
        shard: FeatureShard,
        device: torch.device | None,
        label_dtype: torch.dtype,
        drops_last: bool = False,
    ) -> None:
        self.batch_size, self._split, self._drops_last = batch_size, split, drops_last
        self._shard, self._device, self._label_dtype = shard, device, label_dtype
        self._cache: tuple[list[Batch], bool, int] | None = None  # With `shuffle` and `seed`.

    def __len__(self) -> int:
        rows = len(self._split)
        return rows // self.batch_size if self._drops_last else -(-rows // self.batch_size)

    def state_dict(self) -> dict[str, int]:
        """The position after the last batch that was handed out. It is the same on all ranks."""
        epoch, batches = self._tell()
        return {"epoch": epoch, "batches": batches, "batch_size": self.batch_size}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Makes the next iteration resume at this position."""
        if state.get("batch_size") != self.batch_size:
            raise ValueError(
                f"[Loader] the state has batch_size = {state.get('batch_size')}, and this loader "
                f"{self.batch_size}"
            )
        self._seek(state["epoch"], count("Loader", "batches", state["batches"]))

    def _cache_batches(self, shuffle: bool, seed: int) -> None:
        self._cache = list(self._load(0, 0, (0, 1))), shuffle, seed

    def _batches_from(self, epoch: int, offset: int, worker: Worker) -> Iterator[tuple[int, Batch]]:
        """The offset counts batches."""
        ends = itertools.count(offset + worker[0] + 1, worker[1])
        batches = zip(ends, self._load(epoch, offset, worker), strict=False)
        return ((end, batch) for end, batch in batches if not self._drops_last or end <= len(self))

    def _load(self, epoch: int, skipped: int, worker: Worker) -> Iterator[Batch]:
        if self._cache is not None:
            cached, shuffle, seed = self._cache
            order = batch_order(len(cached), shuffle, seed, epoch)[skipped:]
            return map(cached.__getitem__, order[worker[0] :: worker[1]])
        arrays = self._split.batches(self.batch_size, epoch, skipped * self.batch_size, worker)
        batches = (batch_of(self._shard.select(batch), self._label_dtype) for batch in arrays)
        if self._device is None or self._device.type == "cpu":
            return batches
        if get_worker_info() is not None:
            raise RuntimeError(
                "[make_loaders] a loader's worker cannot use a GPU; leave device out, and "
                "use prefetch"
            )
        return iter(prefetch(batches, self._device))
