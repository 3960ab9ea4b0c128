"""Takes training steps, and watches their losses."""

import math
from collections.abc import Callable, Iterable

import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from keyrow import optim
from keyrow._errors import UserError
from keyrow._train.scorer import Scorer
from keyrow._train.settings import DenseOptimizerName, OptimizerName, Settings
from keyrow.data import Batch

_OPTIMIZERS: dict[OptimizerName, Callable[..., torch.optim.Optimizer]] = {
    OptimizerName.ADAMW: optim.AdamW,
    OptimizerName.ADAM: optim.Adam,
    OptimizerName.ADAGRAD: optim.Adagrad,
    OptimizerName.ROWWISE_ADAGRAD: optim.RowwiseAdagrad,
    OptimizerName.SGD: optim.SGD,
    OptimizerName.FTRL: optim.FTRL,
}
_STEPS_BETWEEN_READS = 32  # Of the losses, on a GPU: reading one waits for it.


class DivergedError(Exception):
    """The model has given a value that is not finite."""


class Stepper:
    def __init__(self, settings: Settings, scorer: Scorer) -> None:
        self._settings, self._scorer = settings, scorer
        try:
            sparse = _OPTIMIZERS[settings.optimizer](scorer.model, lr=settings.table_lr)
        except ValueError as error:
            raise UserError(f"--lr: {error}") from None
        adam = settings.dense_optimizer is DenseOptimizerName.ADAM
        kind = torch.optim.Adam if adam else torch.optim.SGD
        dense = kind(scorer.model.parameters(), lr=settings.layer_lr, fused=True)
        self.optimizer = optim.Combined(sparse, dense)
        self._unread: list[tuple[int, torch.Tensor]] = []

    def step(self, number: int, batch: Batch) -> None:
        factor = self._settings.lr_factor(number)
        tables, layers = self.optimizer.param_groups
        tables["lr"], layers["lr"] = (
            factor * self._settings.table_lr,
            factor * self._settings.layer_lr,
        )
        loss = self._loss(batch)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self._unread.append((len(batch.labels), loss.detach()))

    def losses(self, at_once: bool) -> list[tuple[int, float]]:
        """The rows and the loss of each step since the last call that returned any."""
        on_cpu = self._scorer.device.type == "cpu"
        if not (at_once or on_cpu or len(self._unread) >= _STEPS_BETWEEN_READS):
            return []
        unread, self._unread = self._unread, []
        return [(rows, finite(loss.item())) for rows, loss in unread]

    def check_health(self, batches: Iterable[Batch]) -> None:
        """A step with a finite loss may still have ruined the model. This changes nothing."""
        with torch.no_grad():
            for parameter in self._scorer.model.parameters():
                finite(float(parameter.abs().max()))
            for batch in batches:
                finite(float(self._loss(batch)))

    def _loss(self, batch: Batch) -> torch.Tensor:
        placed = self._scorer.placed(batch)
        return binary_cross_entropy_with_logits(self._scorer.logits(placed), placed.labels)


def finite(value: float) -> float:
    if not math.isfinite(value):
        raise DivergedError(value)
    return value
