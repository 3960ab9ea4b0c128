"""Brings the trainer's batches to their devices. For a GPU they are pinned, and copied on a stream
of their own while earlier steps run."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from keyrow._readers.batch import ArrayBatch
from keyrow._readers.splits import DataSplit, Worker
from keyrow._torch.data.batch import Batch, batch_of
from keyrow._torch.data.prefetch import prefetch


@dataclass(frozen=True)
class StagedBatch(ArrayBatch):
    """With its tensors, whose copies the consumer's stream already waits for."""

    tensors: Batch = field(kw_only=True)


@dataclass(frozen=True)
class Staging:
    device: torch.device  # Of the dense layers.
    moves_ids: bool  # Whether the tables are there too, and not on the CPU.
    weight_mean: float | None = None  # Divides the samples' weights. Without it they are left out.

    def tensors(self, arrays: ArrayBatch) -> Batch:
        """A batch that was not staged ahead is copied now, without waiting for the copy."""
        if isinstance(arrays, StagedBatch):
            return arrays.tensors
        batch = self._on_host(arrays)
        if self.device.type == "cpu":
            return batch
        parts = self._parts_to_move(batch).items()
        return replace(
            batch, **{n: part.pin_memory().to(self.device, non_blocking=True) for n, part in parts}
        )

    def ahead(self, split: DataSplit) -> DataSplit:
        """On the CPU, another thread would only take cores from the step."""
        return split if self.device.type == "cpu" else _StagedSplit(self, split)

    def staged(self, batches: Iterator[ArrayBatch]) -> Iterator[StagedBatch]:
        def on_host() -> Iterator[tuple[_OnHost, dict[str, Any]]]:
            for arrays in batches:
                batch = self._on_host(arrays)
                yield _OnHost(arrays, batch), self._parts_to_move(batch)

        for host, moved in prefetch(on_host(), self.device):
            yield StagedBatch(**vars(host.arrays), tensors=replace(host.batch, **moved))

    def _on_host(self, arrays: ArrayBatch) -> Batch:
        batch = batch_of(arrays)
        if arrays.weights is None or self.weight_mean is None:
            batch.weights = None
        else:
            relative = arrays.weights.astype(np.float64) / self.weight_mean
            batch.weights = torch.from_numpy(relative.astype(np.float32))
        return batch

    def _parts_to_move(self, batch: Batch) -> dict[str, Any]:
        return {
            name: part
            for name, part in vars(batch).items()
            if part is not None and (self.moves_ids or name != "sparse_features")
        }


@dataclass(frozen=True)
class _OnHost:
    """`prefetch` passes it on as it is."""

    arrays: ArrayBatch
    batch: Batch


@dataclass(frozen=True)
class _StagedSplit:
    staging: Staging
    split: DataSplit

    def __len__(self) -> int:
        return len(self.split)

    def batches(
        self, batch_size: int, epoch: int = 0, skipped: int = 0, worker: Worker = (0, 1)
    ) -> Iterator[ArrayBatch]:
        return self.staging.staged(self.split.batches(batch_size, epoch, skipped, worker))
