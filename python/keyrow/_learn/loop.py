"""The training loop of every model: steps, and between them metrics, evaluations and saves."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from keyrow._base.errors import Notice
from keyrow._learn.model import SCORING_BATCH, Learner, finite
from keyrow._learn.process_group import ProcessGroup
from keyrow._learn.scoring import all_scores
from keyrow._learn.signals import StoppedError, StopRequest
from keyrow._learn.training_data import TrainingData
from keyrow._readers.batch import ArrayBatch
from keyrow._runs.directory import RunDirectory
from keyrow._runs.metrics import Quality, Scores, quality_of
from keyrow._runs.record import Record

Advance = Callable[[int, float], None]  # Called with each step's row count and loss.


class Trainer:
    """Trains from `record.progress` on, and keeps that up to date."""

    def __init__(
        self,
        record: Record,
        model: Learner,
        data: TrainingData,
        run: RunDirectory | None,
        save_every: int | None,
        group: ProcessGroup,
    ) -> None:
        self.settings, self.run = record.settings, run
        self.train_rows, self.test_rows = len(data.train), len(data.test)
        self.saved_step = record.progress.step or None
        self._record, self._progress = record, record.progress
        self._model, self._group, self._save_every = model, group, save_every
        self._train, self._test = map(model.input_shard.of, (data.train, data.test))
        self._stop = StopRequest(enabled=run is not None)
        self._signal = 0  # The stop signal, once all ranks know of it.
        self._latest: list[ArrayBatch] = []  # The last step's batch.
        steps = -(-self.train_rows // self.settings.batch_size)
        self._log_every = min(max(steps // 50, 1), 1000)
        self._eval_every = self.settings.eval_every
        if self._eval_every is None and self.settings.target_auc is not None:
            self._eval_every = max(steps // 10, 1)

    @property
    def rows_done(self) -> int:
        return self._progress.epoch * self.train_rows + self._progress.row

    @property
    def steps_done(self) -> int:
        return self._progress.step

    def fit(self, advance: Advance, notice: Notice) -> None:
        """After a signal, it saves and then raises `StoppedError`."""
        with self._stop:
            self._take_steps(advance, notice)
            self._take_losses(advance, at_once=True)
            self._save(self._latest, last=True)
            self._synchronize(0)
            self._stop_if_signalled()

    def evaluate(self, advance: Callable[[int], None]) -> tuple[Scores, Quality]:
        """Scores the test rows. All ranks get the quality, and only rank 0 the scores."""
        group, size = self._group, SCORING_BATCH * self._group.size
        max_rows = min(self.test_rows, -(-self.test_rows // size) * SCORING_BATCH)
        local = all_scores(
            self._model, self._test.batches(size), max_rows, lambda n: advance(self._synchronize(n))
        )
        finite(*group.sums("the scores", [float(np.abs(local.outputs).max(initial=0))]))
        arrays = local.outputs, local.labels, local.weights
        scores = Scores(*(None if array is None else group.gather_array(array) for array in arrays))  # type: ignore[arg-type]
        is_regression = self._record.columns.is_regression
        found = None if group.rank else quality_of(scores, is_regression).figures
        quality = Quality(group.broadcast("the scores", found))
        if self._progress.evaluated_step != self._progress.step:
            self._progress.evaluated_step, self._progress.auc = (
                self._progress.step,
                quality.figures.get("auc"),
            )
            self._log(**quality.figures)
        return scores, quality

    def key_counts(self) -> dict[str, int]:
        """The number of keys in each table, summed over the ranks."""
        tables = self._model.tables.values()
        totals = self._group.sums("the keys", [len(table) for table in tables])
        return {table.name: int(total) for table, total in zip(tables, totals, strict=True)}

    def _take_steps(self, advance: Advance, notice: Notice) -> None:
        progress, settings = self._progress, self.settings
        while progress.epoch < settings.epochs:
            for batch in self._train.batches(settings.batch_size, progress.epoch, progress.row):
                rows = self._synchronize(len(batch.labels))
                self._between_steps(batch, advance, notice)
                if self._reached_target():
                    return
                self._model.step(progress.step + 1, batch, rows)
                self._latest = [batch]
                progress.step += 1
                progress.epoch, progress.row = divmod(self.rows_done + rows, self.train_rows)
                self._take_losses(advance, at_once=self._is_due(self._log_every))
                if self._is_due(self._log_every):
                    lr = settings.table_lr * settings.lr_factor(progress.step)
                    keys = self.key_counts()
                    self._log(loss=progress.loss_sum / progress.loss_rows, lr=lr, keys=keys)
                    progress.loss_sum = progress.loss_rows = 0

    def _between_steps(self, coming: ArrayBatch, advance: Advance, notice: Notice) -> None:
        progress = self._progress
        if self._is_due(self._eval_every) and progress.evaluated_step != progress.step:
            with suppress(StoppedError):
                _, quality = self.evaluate(lambda _: self._stop_if_signalled())
                notice(f"Step {progress.step:,}: test {quality}")
        # A signal that comes later than this takes effect after the next step.
        stopping = self._signal != 0
        if stopping or (self._is_due(self._save_every) and self.saved_step != progress.step):
            self._take_losses(advance, at_once=True)
            self._save([*self._latest, coming], last=False)
        if stopping:
            self._stop_if_signalled()

    def _reached_target(self) -> bool:
        target, progress = self.settings.target_auc, self._progress
        is_current = progress.evaluated_step == progress.step
        return target is not None and is_current and (progress.auc or 0) >= target

    def _synchronize(self, rows: int) -> int:
        """Sums a batch's rows over the ranks, and tells them all of any rank's signal."""
        counts, signals = self._group.gather_integers("a batch", rows, self._stop.signal or 0)
        self._signal = max(signals)
        return sum(counts)

    def _stop_if_signalled(self) -> None:
        if self._signal:
            raise StoppedError(self._signal)

    def _is_due(self, interval: int | None) -> bool:
        return (
            interval is not None and self._progress.step > 0 and self._progress.step % interval == 0
        )

    def _take_losses(self, advance: Advance, at_once: bool) -> None:
        for rows, loss in self._model.losses(at_once):
            self._progress.loss_sum += rows * loss
            self._progress.loss_rows += rows
            advance(rows, loss)

    def _log(self, **values: object) -> None:
        if self.run is not None:
            self.run.log({"step": self._progress.step, "rows": self.rows_done, **values})

    def _save(self, probes: list[ArrayBatch], last: bool) -> None:
        """A step with a finite loss may still have ruined the model, and a ruined model must not
        replace a good checkpoint."""
        if self.run is not None:
            self._model.check_health(probes)
            self.run.save(self._record, self._model.save, last)
            self.saved_step = self._progress.step
