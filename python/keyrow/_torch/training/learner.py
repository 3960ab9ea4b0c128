"""A run's PyTorch model, as it takes training steps."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.parallel import DistributedDataParallel

from keyrow._base.errors import UserError, as_user_error
from keyrow._learn.feed import StreamFeed
from keyrow._learn.model import finite
from keyrow._learn.process_group import ProcessGroup
from keyrow._learn.training_data import TrainingData
from keyrow._readers.batch import ArrayBatch
from keyrow._readers.shards import InputShard
from keyrow._readers.splits import DataSplit
from keyrow._runs.record import Record
from keyrow._runs.settings import DenseOptimizerName, OptimizerName, Placement
from keyrow._torch.checkpoint import calls
from keyrow._torch.distributed.placement import device_mapping
from keyrow._torch.distributed.prefetch import prefetch
from keyrow._torch.distributed.shard import shard
from keyrow._torch.optim import rules
from keyrow._torch.optim.combined import Combined
from keyrow._torch.optim.sparse import SparseOptimizer
from keyrow._torch.training.model import TorchModel

_OPTIMIZERS: dict[OptimizerName, Callable[..., SparseOptimizer]] = {
    OptimizerName.ADAMW: rules.AdamW,
    OptimizerName.ADAM: rules.Adam,
    OptimizerName.ADAGRAD: rules.Adagrad,
    OptimizerName.ROWWISE_ADAGRAD: rules.RowwiseAdagrad,
    OptimizerName.SGD: rules.SGD,
    OptimizerName.FTRL: rules.FTRL,
}
# Reading a loss waits for the GPU or for the other ranks, so there it is done every so many steps.
_STEPS_BETWEEN_READS = 32


class TorchLearner(TorchModel):
    """Implements `Learner`."""

    def __init__(
        self,
        record: Record,
        device: torch.device,
        tables_on_cpu: bool,
        data: TrainingData,
        placement: Placement,
        group: ProcessGroup,
    ) -> None:
        super().__init__(record, device, tables_on_cpu, data.label_mean, data.label_std)
        settings = record.settings
        self._settings, self._group = settings, group
        self._fitting_rows = math.inf  # The check before training has covered the test.
        self.input_shard, self._trained = InputShard(), self.network
        if group.size > 1:
            with as_user_error():
                self.input_shard = self._shard(placement, data.sizes)
            self.is_sharded = True
            self._trained = DistributedDataParallel(self.network)
        try:
            sparse = _OPTIMIZERS[settings.optimizer](self.network, lr=settings.table_lr)
        except ValueError as error:
            raise UserError(f"--lr: {error}") from None
        self._trained_tables = [table for table, _ in sparse._members()]
        self._overflowed: list[str] = []  # Tables that have skipped an update.
        sparse._report_skips = self._overflowed.extend
        adam = settings.dense_optimizer is DenseOptimizerName.ADAM
        kind = torch.optim.Adam if adam else torch.optim.SGD
        dense = kind(self.network.parameters(), lr=settings.layer_lr, fused=True)
        self.optimizer = Combined(sparse, dense)
        # Each step's rows, its loss, and this rank's part of its samples' mean weight.
        self._unread: list[tuple[int, torch.Tensor, float]] = []
        self._last_loss = 0.0
        # Dividing by each batch's own mean would undo weights that change slowly, such as by age.
        self._staging = replace(self._staging, weight_mean=data.weight_mean)

    def restart(self, record: Record, data: TrainingData) -> None:
        self._record, self._settings = record, record.settings
        self._staging = replace(self._staging, weight_mean=data.weight_mean)

    def feed(self, train: DataSplit) -> StreamFeed:
        send_ahead = self._send_ids if self.is_sharded else None
        return StreamFeed(self.step, self._staging.ahead(train), self._record, 1, send_ahead)

    def step(self, number: int, batch: ArrayBatch, rows: int) -> None:
        factor = self._settings.lr_factor(number)
        tables, layers = self.optimizer.param_groups
        tables["lr"] = factor * self._settings.table_lr
        layers["lr"] = factor * self._settings.layer_lr
        # DDP averages over the ranks, which may not have equally many rows.
        loss = self._loss_sum(self._trained, batch) * (self._group.size / rows)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        # A table's skipped update is a divergence too. All ranks learn of it through the loss.
        loss = loss.detach() + math.inf if self._overflowed else loss.detach()
        weight = float(self._group.rank == 0)
        if batch.weights is not None and (mean := self._staging.weight_mean):
            weight = float(batch.weights.sum(dtype=np.float64)) / (mean * rows)
        self._unread.append((rows, loss, weight))

    def losses(self, at_once: bool) -> list[tuple[int, float]]:
        is_cheap = self._device.type == "cpu" and self._group.size == 1
        if not (at_once or is_cheap or len(self._unread) >= _STEPS_BETWEEN_READS):
            return []
        unread, self._unread = self._unread, []
        values = [value for _, loss, weight in unread for value in (loss.item(), weight)]
        sums, losses = self._group.sums("the losses", values), []
        for (rows, _, _), total, weight in zip(unread, sums[::2], sums[1::2], strict=True):
            mean = finite(total / self._group.size)
            if weight > 0:  # Otherwise the step has no loss of its own.
                self._last_loss = self._objective.reported(mean / weight)
            losses.append((rows, self._last_loss))
        return losses

    def check_health(self, batches: Iterable[ArrayBatch]) -> None:
        with torch.no_grad():
            values = [float(p.abs().max()) for p in self.network.parameters() if p.numel()]
            values += [float(self._loss_sum(self.network, batch)) for batch in batches]
        # A GPU's skips may not have reached `_overflowed` yet.
        skipped = any(table.stats()["skipped_updates"] for table in self._trained_tables)
        values.append(math.inf if skipped else 0.0)
        for value in self._group.sums("the check before a save", values):
            finite(value)

    def save(self, path: Path, extra: Any, incremental: bool) -> None:
        calls.save(path, self.network, self.optimizer, extra=extra, incremental=incremental)

    def _shard(self, placement: Placement, sizes: list[int] | None) -> InputShard:
        """Whole tables of known `sizes` are placed as in NVIDIA's DLRM, with global inputs."""
        rank, size = self._group.rank, self._group.size
        if placement is not Placement.TABLES or sizes is None:
            shard(self.network, placement.value)
            return InputShard(rank, size)
        mapping, names = device_mapping(sizes, size)["embedding"], list(self.network.sparse.tables)
        owners = {names[table]: owner for owner, held in enumerate(mapping) for table in held}
        shard(self.network, owners, inputs="global")
        return InputShard(rank, size, [self._record.columns.sparse[t] for t in mapping[rank]])

    def _send_ids(self, batch: ArrayBatch) -> None:
        prefetch(self.network.sparse, self._staging.tensors(batch).sparse_features)

    def _loss_sum(self, network: torch.nn.Module, arrays: ArrayBatch) -> torch.Tensor:
        batch = self._staging.tensors(arrays)
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._settings.amp):
            values = network(batch)
        return self._objective.loss_sum(values, batch.labels, batch.weights)
