"""Takes training steps, and watches their losses."""

import math
from collections.abc import Callable, Iterable

import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from keyrow import optim
from keyrow._base.errors import UserError
from keyrow._runs.settings import DenseOptimizerName, OptimizerName, Settings
from keyrow._torch.data.batch import Batch
from keyrow._torch.optim.sparse import SparseOptimizer
from keyrow._torch.training.process_group import Team
from keyrow._torch.training.scorer import Scorer

_OPTIMIZERS: dict[OptimizerName, Callable[..., SparseOptimizer]] = {
    OptimizerName.ADAMW: optim.AdamW,
    OptimizerName.ADAM: optim.Adam,
    OptimizerName.ADAGRAD: optim.Adagrad,
    OptimizerName.ROWWISE_ADAGRAD: optim.RowwiseAdagrad,
    OptimizerName.SGD: optim.SGD,
    OptimizerName.FTRL: optim.FTRL,
}
_STEPS_BETWEEN_READS = 32  # Of the losses, where reading one waits for a GPU or for other ranks.


class DivergedError(Exception):
    """The model has given a value that is not finite."""


class Stepper:
    def __init__(self, settings: Settings, scorer: Scorer, team: Team) -> None:
        self._settings, self._scorer, self._team = settings, scorer, team
        try:
            sparse = _OPTIMIZERS[settings.optimizer](scorer.model, lr=settings.table_lr)
        except ValueError as error:
            raise UserError(f"--lr: {error}") from None
        self._tables = [table for table, _ in sparse._members()]
        self._overflowed: list[str] = []  # Tables that have skipped an update.
        sparse._report_skips = self._overflowed.extend
        adam = settings.dense_optimizer is DenseOptimizerName.ADAM
        kind = torch.optim.Adam if adam else torch.optim.SGD
        dense = kind(scorer.model.parameters(), lr=settings.layer_lr, fused=True)
        self.optimizer = optim.Combined(sparse, dense)
        self._unread: list[tuple[int, torch.Tensor]] = []

    def step(self, number: int, batch: Batch, rows: int) -> None:
        """`rows` are those of all ranks."""
        factor = self._settings.lr_factor(number)
        tables, layers = self.optimizer.param_groups
        tables["lr"], layers["lr"] = (
            factor * self._settings.table_lr,
            factor * self._settings.layer_lr,
        )
        # DDP averages over the ranks, which may not have equally many rows.
        loss = self._loss_sum(batch) * (self._team.size / rows)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        # A table's skipped update is a divergence too. All ranks learn of it through the loss.
        self._unread.append((rows, loss.detach() + math.inf if self._overflowed else loss.detach()))

    def losses(self, at_once: bool) -> list[tuple[int, float]]:
        """The rows and the loss of each step since the last call that returned any."""
        is_cheap = self._scorer.device.type == "cpu" and self._team.size == 1
        if not (at_once or is_cheap or len(self._unread) >= _STEPS_BETWEEN_READS):
            return []
        unread, self._unread = self._unread, []
        sums = self._team.sums("the losses", [loss.item() for _, loss in unread])
        return [
            (rows, finite(total / self._team.size))
            for (rows, _), total in zip(unread, sums, strict=True)
        ]

    def check_health(self, batches: Iterable[Batch]) -> None:
        """A step with a finite loss may still have ruined the model. This changes nothing."""
        with torch.no_grad():
            values = [float(p.abs().max()) for p in self._scorer.model.parameters() if p.numel()]
            values += [float(self._loss_sum(batch)) for batch in batches]
        # A GPU's skips may not have reached `_overflowed` yet.
        skipped = any(table.stats()["skipped_updates"] for table in self._tables)
        values.append(math.inf if skipped else 0.0)
        for value in self._team.sums("the check before a save", values):
            finite(value)

    def _loss_sum(self, batch: Batch) -> torch.Tensor:
        placed = self._scorer.placed(batch)
        logits = self._scorer.logits(placed)
        return binary_cross_entropy_with_logits(logits, placed.labels, reduction="sum")


def finite(value: float) -> float:
    if not math.isfinite(value):
        raise DivergedError(value)
    return value
