"""One door to the train and test batches of any source."""

import itertools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import get_worker_info

from keyrow._base.arguments import count
from keyrow._base.public import public
from keyrow._readers.binary.files import binary_parts
from keyrow._readers.binary.spec import FeatureSpec, is_spec
from keyrow._readers.logs.folders import Paths
from keyrow._readers.parts import Part, Worker, batch_order, split_log
from keyrow._torch.data.batch import Batch
from keyrow._torch.data.click_log import ClickLog
from keyrow._torch.data.epochs import EpochDataset
from keyrow._torch.data.prefetch import prefetch
from keyrow._torch.data.random import RandomPart, RandomRecDataset
from keyrow._torch.data.ranks import Share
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
    **options: Any,
) -> tuple["Loader", "Loader"]:
    """The training and the test loader, with this rank's share of each batch.

    Args:
        source: Click logs, or a `ClickLog`; a `FeatureSpec`, or its path; or a `RandomRecDataset`.
        batch_size: Over all ranks. By default that of `source`, if it has one.
        test: Logs to test on. Without them, or a spec's `test`, the last fifth is held out.
            Generated data gets a quarter as many further rows.
        shuffle: The training rows of a log, through a buffer; or else the order of the batches.
        keep_on_device: Make generated batches once, and keep them on `device`.
        device_mapping: With one, a rank gets all samples of its own features, and only the
            `bottom_mlp` rank the numerical ones. Without, it gets its own samples of all features.
        rank, world_size: By default, those of torch.distributed or torchrun.
        options: Those of `ClickLog`, for a source of paths.
    """
    if batch_size is None and not hasattr(source, "batch_size"):
        raise TypeError("[make_loaders] batch_size is needed for this source")
    size = count(
        "make_loaders",
        "batch_size",
        getattr(source, "batch_size", 0) if batch_size is None else batch_size,
        least=1,
    )
    test_size = (
        size
        if test_batch_size is None
        else count("make_loaders", "test_batch_size", test_batch_size, least=1)
    )
    share, seed = (
        Share.of("make_loaders", rank, world_size, device_mapping),
        count("make_loaders", "seed", seed),
    )
    if isinstance(source, str | os.PathLike) and is_spec(Path(source)):
        source = FeatureSpec.from_yaml(source)
    if not isinstance(source, ClickLog | FeatureSpec | RandomRecDataset):
        source, options = ClickLog(source, size, seed=seed, **options), {}
    if options or (test is not None and not isinstance(source, ClickLog)):
        raise TypeError(
            f"[make_loaders] {next(iter(options), 'test')} is only for the paths of click logs"
        )
    if keep_on_device and not isinstance(source, RandomRecDataset):
        raise ValueError("[make_loaders] keep_on_device is only for generated data")

    parts: tuple[Part, Part]
    if isinstance(source, ClickLog):
        if source._resumed_rows:
            raise ValueError("[make_loaders] this log has been resumed; resume its loader instead")
        names = share.features(list(source.columns.sparse))
        buffer = source._buffer or (SHUFFLE_BUFFER if shuffle else 0)
        other = None if test is None else source._reader_of(test)
        parts = split_log(source._reader, other, (buffer, source._seed or seed))
    elif isinstance(source, FeatureSpec):
        names = share.features(source.get_categorical_feature_names())
        parts = binary_parts(source, share.has_dense, names, shuffle, seed)
    else:
        names, rows = share.features(source._names), len(source) * source.batch_size
        parts = (
            RandomPart(source, rows, False, shuffle and not keep_on_device, seed),
            RandomPart(source, -(-rows // 4), True),
        )
    place = None if device is None else torch.device(device)
    drops_last = isinstance(source, ClickLog) and source._drops_last
    train = Loader(parts[0], size, share, names, place, drops_last)
    held = Loader(parts[1], test_size, share, names, place)
    if keep_on_device:
        train._keep(shuffle, seed)
        held._keep(False, seed)
    return train, held


class Loader(EpochDataset):
    """All ranks get the same number of batches, so a rank's last one may be empty."""

    def __init__(
        self,
        part: Part,
        batch_size: int,
        share: Share,
        names: list[str],
        device: torch.device | None,
        drops_last: bool = False,
    ) -> None:
        self.batch_size, self._part, self._drops_last = batch_size, part, drops_last
        self._share, self._names, self._device = share, names, device
        self._kept: tuple[list[Batch], bool, int] | None = None
        self._position = (0, 0)  # The epoch, and the batches handed out in it.
        self._resumed = (0, 0)

    def __len__(self) -> int:
        return (
            len(self._part) + (0 if self._drops_last else self.batch_size - 1)
        ) // self.batch_size

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        if epoch != self._position[0]:
            self._position, self._resumed = (epoch, 0), (0, 0)

    def state_dict(self) -> dict[str, int]:
        """The position after the last batch that was handed out. It is the same on all ranks."""
        self._check_position_is_known()
        epoch, batches = self._position
        return {"epoch": epoch, "batches": batches, "batch_size": self.batch_size}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """The next iteration goes on from there."""
        if state.get("batch_size") != self.batch_size:
            raise ValueError(
                f"[Loader] the state has batch_size = {state.get('batch_size')}, and this loader "
                f"{self.batch_size}"
            )
        self.set_epoch(state["epoch"])
        self._position = self._resumed = (
            state["epoch"],
            count("Loader", "batches", state["batches"]),
        )

    def _keep(self, shuffle: bool, seed: int) -> None:
        self._kept = list(self._made(0, 0, (0, 1))), shuffle, seed

    def _batches(self, epoch: int, worker: Worker) -> Iterator[Batch]:
        skipped = self._resumed[1] if self._resumed[0] == epoch else 0
        self._position, self._resumed = (epoch, skipped), (0, 0)
        return self._tracked(
            self._made(epoch, skipped, worker), epoch, skipped + worker[0], worker[1]
        )

    def _tracked(
        self, batches: Iterator[Batch], epoch: int, first: int, step: int
    ) -> Iterator[Batch]:
        for number, batch in zip(itertools.count(first, step), batches):
            if not self._drops_last or number < len(self):
                self._position = (epoch, number + 1)
                yield batch
        self._position = (epoch + 1, 0)

    def _made(self, epoch: int, skipped: int, worker: Worker) -> Iterator[Batch]:
        if self._kept is not None:
            batches, shuffle, seed = self._kept
            order = batch_order(len(batches), shuffle, seed, epoch)[skipped:]
            return map(batches.__getitem__, order[worker[0] :: worker[1]])
        own = (
            self._share.cut(batch, self._names)
            for batch in self._part.batches(
                self.batch_size, epoch, skipped * self.batch_size, worker
            )
        )
        if self._device is None or self._device.type == "cpu":
            return own
        if get_worker_info() is not None:
            raise RuntimeError(
                "[make_loaders] a loader's worker cannot use a GPU; leave device out, and "
                "use prefetch"
            )
        return iter(prefetch(own, self._device))
