"""A run's PyTorch model, on its device, as it scores rows."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

from keyrow._base.errors import as_user_error
from keyrow._learn.model import SCORING_BATCH, Loaded
from keyrow._learn.process_group import ProcessGroup
from keyrow._readers.batch import ArrayBatch
from keyrow._runs.metrics import Scores
from keyrow._runs.record import Record
from keyrow._runs.settings import ModelName
from keyrow._runs.table_configs import table_configs
from keyrow._torch.checkpoint.calls import load_without_warning
from keyrow._torch.devices import CPU
from keyrow._torch.distributed.shard import shard
from keyrow._torch.models.dcn import DCN
from keyrow._torch.models.deepfm import DeepFM
from keyrow._torch.models.dlrm import DLRM
from keyrow._torch.nn.module import keep_on_cpu
from keyrow._torch.table import Table
from keyrow._torch.training.linear import use_onednn_on_amd
from keyrow._torch.training.memory import ModelSize, require_floats
from keyrow._torch.training.objective import LogLoss, SquaredError
from keyrow._torch.training.staging import Staging
from keyrow._torch.training.warm_start import load_what_fits

_NETWORKS = {ModelName.DLRM: DLRM, ModelName.DCN: DCN, ModelName.DEEPFM: DeepFM}
_REMEDY = "Give it more memory, or train a smaller model"


class TorchModel:
    """Implements `Model`. `device` is that of the dense layers."""

    optimizer: Any = None  # A learner's, whose state is loaded with the weights.
    is_sharded = False

    def __init__(
        self,
        record: Record,
        device: torch.device,
        tables_on_cpu: bool,
        label_mean: float = 0.5,
        label_std: float = 1,
    ) -> None:
        self._record, self._device = record, device
        torch.manual_seed(record.settings.seed)
        self._size = size = ModelSize.of(record.settings, record.columns)
        for place in {CPU, device}:  # The layers are made on the CPU.
            require_floats(size.weights, place, f"holding {size.weights:,} dense weights", _REMEDY)
        self._fitting_rows = 0.0  # The largest batch to score that is known to fit in memory.
        is_regression = record.columns.is_regression
        with as_user_error():  # A click rate of a half starts the output at 0.
            self.network = _network_of(record, 0.5 if is_regression else label_mean)
        self._objective = (
            SquaredError(self.network, label_mean, label_std) if is_regression else LogLoss()
        )
        use_onednn_on_amd(self.network)
        keep_on_cpu(self.network, tables_on_cpu).to(device)
        self._staging = Staging(device, moves_ids=not tables_on_cpu)

    def shard_for_scoring(self, group: ProcessGroup) -> None:
        """By rows, so that even one table may be larger than a rank's memory. What can fail on one
        rank comes first, while the others can still be told."""
        self._require_memory_for(SCORING_BATCH)
        group.all_gather_arrays("the model", [])
        with as_user_error():
            shard(self.network)
        self.is_sharded = True

    @property
    def tables(self) -> dict[str, Table]:
        columns = self._record.columns.sparse
        return dict(zip(columns, self.network.sparse.tables.values(), strict=True))

    def key_counts(self) -> dict[str, int]:
        return {table.name: len(table) for table in self.tables.values()}

    def misses(self) -> list[int]:
        return [table.stats()["misses"] for table in self.tables.values()]

    def count_known(self, batch: ArrayBatch) -> list[int]:
        keys = batch.keys_by_feature()
        return [int(table.contains(keys[name]).sum()) for name, table in self.tables.items()]

    def predict(self, batches: Iterable[ArrayBatch]) -> Iterator[Scores]:
        """In float32, also after training in bfloat16, so that scores do not depend on the
        processor."""
        self.network.eval()
        try:
            for batch in batches:
                self._require_memory_for(len(batch.labels))
                with torch.no_grad():
                    outputs = self._objective.outputs(self.network(self._staging.tensors(batch)))
                yield Scores(outputs.cpu().numpy(), batch.labels, batch.weights)
        finally:
            self.network.train()

    def load(self, path: Path, parent: Record | None) -> Loaded:
        if parent is not None:
            return load_what_fits(path, parent, self._record, self.network, self.optimizer)
        return Loaded(
            load_without_warning(path, self.network, self.optimizer, True).excess_rows, []
        )

    def _require_memory_for(self, rows: int) -> None:
        if rows > self._fitting_rows:
            floats, self._fitting_rows = self._size.scoring_floats(rows), rows
            require_floats(floats, self._device, f"scoring {rows:,} rows at once", _REMEDY)


def _network_of(record: Record, click_rate: float) -> Any:
    settings, columns = record.settings, record.columns
    shape: dict[str, Any] = {"bottom": settings.bottom, "top": settings.top}
    if settings.model is ModelName.DCN:
        shape |= {"cross_layers": settings.cross_layers, "cross_rank": settings.cross_rank or None}
    tables = table_configs(settings, columns)
    return _NETWORKS[settings.model](tables, len(columns.dense), click_rate=click_rate, **shape)
