"""The training loop: steps, and between them metrics, evaluations and saves."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple

import numpy as np

from keyrow._learn.signals import StoppedError, StopRequest
from keyrow._readers.parts import Part
from keyrow._runs import metrics
from keyrow._runs.directory import RunDirectory
from keyrow._runs.record import Record
from keyrow._torch.data.batch import Batch
from keyrow._torch.training.process_group import Team
from keyrow._torch.training.scorer import SCORING_BATCH, Scorer, Scores
from keyrow._torch.training.stepper import Stepper, finite


class Trainer:
    """Goes on from `record.progress`, and keeps that up to date."""

    def __init__(
        self,
        record: Record,
        scorer: Scorer,
        parts: tuple[Part, Part],
        run: RunDirectory | None,
        save_every: int | None,
        team: Team,
    ) -> None:
        self._team = team
        self._record, self._settings, self._progress = record, record.settings, record.progress
        self._scorer, self._run, self._save_every = scorer, run, save_every
        self._train, self._test = parts
        self._epoch_rows = len(self._train)
        self.stepper = Stepper(self._settings, scorer, team)
        self.saved_step = self._progress.step or None
        self._stop = StopRequest(enabled=run is not None)
        self._signal = 0  # The one that all ranks know of.
        self._latest: list[Batch] = []
        steps = -(-self._epoch_rows // self._settings.batch_size)
        self._log_every = min(max(steps // 50, 1), 1000)
        self._eval_every = self._settings.eval_every
        if self._eval_every is None and self._settings.target_auc is not None:
            self._eval_every = max(steps // 10, 1)

    @property
    def rows_done(self) -> int:
        return self._progress.epoch * self._epoch_rows + self._progress.row

    @property
    def steps_done(self) -> int:
        return self._progress.step

    def reached_target(self) -> bool:
        target, progress = self._settings.target_auc, self._progress
        is_current = progress.evaluated_step == progress.step
        return target is not None and is_current and (progress.auc or 0) >= target

    def fit(self, advance: Callable[[int, float], None], notice: Callable[[str], None]) -> None:
        """Reports each step's rows and loss. Raises `StoppedError` once a signal's save is done."""
        with self._stop:
            self._fit(advance, notice)
            self._take_losses(advance, at_once=True)
            self._save(self._latest, last=True)
            self._tally(0)
            self._heed_signal()

    def evaluate(self, advance: Callable[[int], None]) -> tuple[Scores, metrics.Quality]:
        """Only rank 0 gets the scores."""
        team, size = self._team, SCORING_BATCH * self._team.size
        most = min(len(self._test), -(-len(self._test) // size) * SCORING_BATCH)
        own = self._scorer.scores(self._test.batches(size), most, lambda n: advance(self._tally(n)))
        finite(*team.sums("the scores", [float(np.abs(own.logits).max(initial=0))]))
        scores = Scores(team.on_first(own.logits), team.on_first(own.labels))
        found = None if team.rank else astuple(metrics.quality_of(scores.logits, scores.labels))
        quality = metrics.Quality(*team.ranks.all_gather("the scores", found, last=True)[0])
        if self._progress.evaluated_step != self._progress.step:
            self._progress.evaluated_step, self._progress.auc = self._progress.step, quality.auc
            self._log(auc=quality.auc, log_loss=quality.log_loss)
        return scores, quality

    def key_counts(self) -> dict[str, int]:
        own = self._scorer.key_counts()
        return dict(
            zip(own, map(int, self._team.sums("the keys", list(own.values()))), strict=True)
        )

    def _fit(self, advance: Callable[[int, float], None], notice: Callable[[str], None]) -> None:
        progress = self._progress
        while progress.epoch < self._settings.epochs:
            for batch in self._train.batches(
                self._settings.batch_size, progress.epoch, progress.row
            ):
                rows = self._tally(len(batch.labels))
                self._between_steps(batch, advance, notice)
                if self.reached_target():
                    return
                self.stepper.step(progress.step + 1, batch, rows)
                self._latest = [batch]
                progress.step += 1
                progress.epoch, progress.row = divmod(self.rows_done + rows, self._epoch_rows)
                self._take_losses(advance, at_once=self._is_due(self._log_every))
                if self._is_due(self._log_every):
                    lr = self._settings.table_lr * self._settings.lr_factor(progress.step)
                    keys = self.key_counts()
                    self._log(loss=progress.loss_sum / progress.loss_rows, lr=lr, keys=keys)
                    progress.loss_sum = progress.loss_rows = 0

    def _between_steps(
        self, coming: Batch, advance: Callable[[int, float], None], notice: Callable[[str], None]
    ) -> None:
        progress = self._progress
        if self._is_due(self._eval_every) and progress.evaluated_step != progress.step:
            with suppress(StoppedError):
                _, quality = self.evaluate(lambda _: self._heed_signal())
                notice(f"Step {progress.step:,}: test {quality}")
        # A signal that comes later than this is heeded after the next step.
        stopping = self._signal != 0
        if stopping or (self._is_due(self._save_every) and self.saved_step != progress.step):
            self._take_losses(advance, at_once=True)
            self._save([*self._latest, coming], last=False)
        if stopping:
            self._heed_signal()

    def _tally(self, rows: int) -> int:
        """The rows of all ranks. They also tell each other of signals."""
        counts, signals = self._team.each("a batch", rows, self._stop.signal or 0)
        self._signal = max(signals)
        return sum(counts)

    def _heed_signal(self) -> None:
        if self._signal:
            raise StoppedError(self._signal)

    def _is_due(self, interval: int | None) -> bool:
        return (
            interval is not None and self._progress.step > 0 and self._progress.step % interval == 0
        )

    def _take_losses(self, advance: Callable[[int, float], None], at_once: bool) -> None:
        for rows, loss in self.stepper.losses(at_once):
            self._progress.loss_sum += rows * loss
            self._progress.loss_rows += rows
            advance(rows, loss)

    def _log(self, **values: object) -> None:
        if self._run is not None:
            self._run.log({"step": self._progress.step, "rows": self.rows_done, **values})

    def _save(self, probes: list[Batch], last: bool) -> None:
        if self._run is not None:
            self.stepper.check_health(probes)
            self._run.save(self._record, self._scorer.model, self.stepper.optimizer, last)
            self.saved_step = self._progress.step
