"""From click logs to a trained model and its test figures."""

import math
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch

from keyrow import _devices, nn, optim
from keyrow._config import TableConfig
from keyrow._errors import UserError
from keyrow._train import metrics
from keyrow._train.dlrm import DLRM
from keyrow._train.settings import DEFAULT_LR, OptimizerName, Settings
from keyrow.data import Batch
from keyrow.data._criteo import DENSE, SPARSE, CriteoLog

_OPTIMIZERS: dict[OptimizerName, Callable[..., torch.optim.Optimizer]] = {
    OptimizerName.ADAMW: optim.AdamW,
    OptimizerName.ADAM: optim.Adam,
    OptimizerName.ADAGRAD: optim.Adagrad,
    OptimizerName.ROWWISE_ADAGRAD: optim.RowwiseAdagrad,
    OptimizerName.SGD: optim.SGD,
    OptimizerName.FTRL: optim.FTRL,
}


@dataclass(frozen=True)
class Part:
    """The rows of a log that are for training, or for testing."""

    log: CriteoLog
    rows: range

    def batches(self, batch_size: int) -> Iterable[Batch]:
        return self.log.batches(self.rows, batch_size)


@dataclass(frozen=True)
class Quality:
    auc: float | None
    log_loss: float


def split(settings: Settings) -> tuple[Part, Part]:
    """The training and test rows. Without a test file, the last fifth is held out."""
    log = CriteoLog(settings.data)
    if settings.test:
        test = CriteoLog(settings.test)
        return Part(log, range(log.rows)), Part(test, range(test.rows))
    if log.rows < 2:
        raise UserError(f"{settings.data[0]}: one row cannot be split; give more, or use --test")
    cut = log.rows * 4 // 5
    return Part(log, range(cut)), Part(log, range(cut, log.rows))


def device_of(settings: Settings) -> torch.device:
    """That of the dense layers."""
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", settings.device):
        raise UserError(f"--device: {settings.device!r} must be cpu, cuda or cuda:N")
    device = torch.device(settings.device)
    try:
        if not settings.tables_on_cpu:
            return _devices.resolve(device)
    except (RuntimeError, ValueError) as error:
        raise UserError(f"--device: {str(error).removeprefix('[device] ')}") from None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(f"--device: torch sees no {device}")
    return device


class Trainer:
    def __init__(self, settings: Settings, click_rate: float) -> None:
        self._settings = settings
        torch.manual_seed(settings.seed)
        tables = [TableConfig(name, settings.dim, seed=settings.seed) for name in SPARSE]
        self.model = DLRM(tables, len(DENSE), click_rate=click_rate)
        self._device = device_of(settings)
        nn.keep_on_cpu(self.model, settings.tables_on_cpu).to(self._device)
        lr = DEFAULT_LR[settings.optimizer] if settings.lr is None else settings.lr
        try:
            sparse = _OPTIMIZERS[settings.optimizer](self.model, lr=lr)
        except ValueError as error:
            raise UserError(f"--lr: {error}") from None
        dense = torch.optim.Adam(self.model.parameters(), lr=settings.dense_lr, fused=True)
        self._optimizer = optim.Combined(sparse, dense)

    def fit(self, part: Part, advance: Callable[[int, float], None]) -> float:
        """Trains, reporting each batch's size and loss. Returns the seconds that it took."""
        start = time.perf_counter()
        self.model.train()
        for _ in range(self._settings.epochs):
            for batch in part.batches(self._settings.batch_size):
                batch = self._placed(batch)
                logits = self.model(batch)
                loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, batch.labels)
                advance(len(logits), _finite(loss.item()))
                loss.backward()
                self._optimizer.step()
                self._optimizer.zero_grad()
        return time.perf_counter() - start

    def evaluate(self, part: Part, advance: Callable[[int], None]) -> Quality:
        logits = np.empty(len(part.rows), np.float32)
        labels = np.empty(len(part.rows), np.bool_)
        done = 0
        self.model.eval()
        with torch.no_grad():
            for batch in part.batches(2048):
                size = len(batch.labels)
                logits[done : done + size] = self.model(self._placed(batch)).cpu().numpy()
                labels[done : done + size] = batch.labels.numpy()
                done += size
                advance(size)
        _finite(float(np.abs(logits).max()))
        return Quality(metrics.exact_auc(logits, labels), metrics.log_loss(logits, labels))

    def _placed(self, batch: Batch) -> Batch:
        features = batch.sparse_features.to(self.model.sparse.device)
        dense = None if batch.dense_features is None else batch.dense_features.to(self._device)
        return Batch(features, batch.labels.to(self._device), dense)

    def key_count(self) -> int:
        return sum(map(len, self.model.sparse.tables.values()))


def _finite(value: float) -> float:
    if not math.isfinite(value):
        raise UserError(f"training diverged: the model gave {value}. Lower --lr or --dense-lr.")
    return value
