"""A model as settings describe it, on its device, and its scores for rows."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from torch.nn.parallel import DistributedDataParallel

from keyrow import distributed, models, nn
from keyrow._base.errors import UserError, as_user_error
from keyrow._readers.logs.columns import Columns
from keyrow._readers.logs.names import plain
from keyrow._runs.settings import ModelName, Place, Placement, Settings
from keyrow._tables.config import TableConfig
from keyrow._torch import devices
from keyrow._torch.data.batch import Batch
from keyrow._torch.training.linear import use_onednn_on_amd
from keyrow._torch.training.memory import ModelSize, Training, require_floats
from keyrow._torch.training.portions import Portion
from keyrow._torch.training.process_group import Team

# Always the same, since a product of matrices rounds differently at another size.
SCORING_BATCH = 2048
_MAX_NAME = 128  # Of a table.
_REMEDY = "Give it more memory, or train a smaller model"


@dataclass(frozen=True)
class Scores:
    logits: npt.NDArray[np.float32]
    labels: npt.NDArray[np.bool_]


def device_of(place: Place) -> torch.device:
    """That of the dense layers."""
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", place.device):
        raise UserError(f"--device: {place.device!r} must be cpu, cuda or cuda:N")
    device = torch.device(place.device)
    try:
        if not place.tables_on_cpu:
            return devices.resolve(device)
    except (RuntimeError, ValueError) as error:
        raise UserError(f"--device: {str(error).removeprefix('[device] ')}") from None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(f"--device: torch sees no {device}")
    return device


def has_bfloat16(device: torch.device) -> bool:
    """In hardware."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


class Scorer:
    def __init__(
        self,
        settings: Settings,
        columns: Columns,
        place: Place,
        click_rate: float = 0.5,
        training: Training | None = None,
    ) -> None:
        self.device, self._amp = device_of(place), settings.amp
        self.features = columns.sparse
        torch.manual_seed(settings.seed)
        self._size = size = ModelSize.of(settings, columns)
        if training is not None:
            training.check_memory(settings, size, self.device, SCORING_BATCH)
        for device in {devices.CPU, self.device}:  # The layers are made on the CPU.
            require_floats(size.weights, device, f"holding {size.weights:,} dense weights", _REMEDY)
        # Of the largest batch to score that is known to fit.
        self._checked_rows = 0 if training is None else math.inf
        with as_user_error():
            self.model = _model_of(settings, columns, click_rate)
        use_onednn_on_amd(self.model)
        nn.keep_on_cpu(self.model, place.tables_on_cpu).to(self.device)
        self._learner = self.model
        self._ids_device = self.model.sparse.device

    def shard(
        self, columns: Columns, placement: Placement, sizes: list[int] | None, team: Team
    ) -> Portion:
        """Whole tables of known `sizes` are placed as in NVIDIA's DLRM, with global inputs."""
        if team.size == 1:
            return Portion(0, 1, None)
        features = None
        with as_user_error():
            if placement is Placement.TABLES and sizes is not None:
                mapping = distributed.device_mapping(sizes, team.size)["embedding"]
                names = list(self.model.sparse.tables)
                owners = {names[t]: rank for rank, own in enumerate(mapping) for t in own}
                distributed.shard(self.model, owners, inputs="global")
                features = [columns.sparse[t] for t in mapping[team.rank]]
            else:
                distributed.shard(self.model, placement.value)
                self._ids_device = devices.CPU  # They are routed there.
        self._learner = DistributedDataParallel(self.model)
        return Portion(team.rank, team.size, features)

    def placed(self, batch: Batch) -> Batch:
        dense = batch.dense_features
        return Batch(
            batch.sparse_features.to(self._ids_device, non_blocking=True),
            batch.labels.to(self.device, non_blocking=True),
            None if dense is None else dense.to(self.device, non_blocking=True),
        )

    def logits(self, placed: Batch) -> torch.Tensor:
        """Scores are worked out in float32, so that they do not depend on the processor."""
        amp = self._amp and self.model.training
        with torch.autocast(self.device.type, torch.bfloat16, enabled=amp):
            logits: torch.Tensor = (self._learner if torch.is_grad_enabled() else self.model)(
                placed
            )
        return logits

    def stream(self, batches: Iterable[Batch]) -> Iterator[Scores]:
        """In eval mode."""
        self.model.eval()
        try:
            for batch in batches:
                if (rows := len(batch.labels)) > self._checked_rows:
                    floats, self._checked_rows = self._size.scoring_floats(rows), rows
                    require_floats(floats, self.device, f"scoring {rows:,} rows at once", _REMEDY)
                with torch.no_grad():
                    logits = self.logits(self.placed(batch)).cpu().numpy()
                yield Scores(logits, batch.labels.numpy() != 0)
        finally:
            self.model.train()

    def scores(self, batches: Iterable[Batch], rows: int, advance: Callable[[int], None]) -> Scores:
        """Of at most `rows` rows."""
        scores, done = Scores(np.empty(rows, np.float32), np.empty(rows, np.bool_)), 0
        for part in self.stream(batches):
            scores.logits[done : done + len(part.logits)] = part.logits
            scores.labels[done : done + len(part.logits)] = part.labels
            done += len(part.logits)
            advance(len(part.logits))
        return Scores(scores.logits[:done], scores.labels[:done])

    def key_counts(self) -> dict[str, int]:
        return {name: len(table) for name, table in self.model.sparse.tables.items()}


def _table_names(columns: Sequence[str]) -> list[str]:
    """A name seeds its rows, so it must not depend on how a file spells the column."""
    names = list(map(plain, columns))
    starts = Counter(name[:_MAX_NAME] for name in names)

    def table_name(name: str) -> str:
        # Folding the case can lengthen a name: `ß` becomes `ss`.
        if len(name) > _MAX_NAME and starts[name[:_MAX_NAME]] > 1:
            digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()
            return f"{name[:55]}~{digest[:16]}~{name[-55:]}"
        return name.upper() if re.fullmatch(r"c\d+", name) else name[:_MAX_NAME]

    return list(map(table_name, names))


def _model_of(settings: Settings, columns: Columns, click_rate: float) -> Any:
    tables = [
        TableConfig(
            table,
            settings.dim,
            features=[name],
            pooling="mean" if name in columns.bags else "sum",
            seed=settings.seed,
            dtype=getattr(torch, settings.row_dtype.value),
            min_count=settings.min_count,
            max_rows=settings.max_rows,
            eviction=settings.eviction.value,
            ttl_steps=settings.ttl_steps,
        )
        for name, table in zip(columns.sparse, _table_names(columns.sparse), strict=True)
    ]
    shape: dict[str, Any] = {
        "bottom": settings.bottom,
        "top": settings.top,
        "click_rate": click_rate,
    }
    if settings.model is ModelName.DCN:
        shape |= {"cross_layers": settings.cross_layers, "cross_rank": settings.cross_rank or None}
    kinds = {
        ModelName.DLRM: models.DLRM,
        ModelName.DCN: models.DCN,
        ModelName.DEEPFM: models.DeepFM,
    }
    return kinds[settings.model](tables, len(columns.dense), **shape)
