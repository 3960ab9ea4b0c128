"""The training loop of every model: steps, and between them metrics, evaluations and saves."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np

from keyrow._base.errors import Notice
from keyrow._learn.model import SCORING_BATCH, Learner, OnlineLearner, finite
from keyrow._learn.process_group import ProcessGroup
from keyrow._learn.scoring import all_scores
from keyrow._learn.signals import StoppedError, StopRequest
from keyrow._learn.training_data import TrainingData
from keyrow._readers.batch import ArrayBatch
from keyrow._runs.directory import RunDirectory
from keyrow._runs.metrics import Quality, Scores, quality_of
from keyrow._runs.record import Record

Advance = Callable[[int, float], None]  # Called with the row count and the loss of some steps.

_MAX_STEPS_AT_ONCE = 256  # Between two looks at the signals.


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
        self.record, self.settings, self.run = record, record.settings, run
        self.train_rows, self.test_rows = len(data.train), len(data.test)
        self.saved_step = record.progress.step or None
        self.model, self._progress = model, record.progress
        self._group, self._save_every = group, save_every
        self._train, self._test = map(model.input_shard.of, (data.train, data.test))
        # Nothing would see what a model learns after its test, unless it is saved.
        self.learns_held_out = (
            isinstance(model, OnlineLearner) and data.is_held_out and run is not None
        )
        self._stop = StopRequest(enabled=run is not None)
        self._signal = 0  # The stop signal, once all ranks know of it.
        self._has_saved_tested = False
        self._latest: list[ArrayBatch] = []  # What the last steps were taken on.
        steps = -(-self.train_rows // self.settings.batch_size)
        self._log_every = None if run is None else min(max(steps // 50, 1), 1000)
        self._eval_every = self.settings.eval_every
        if self._eval_every is None and self.settings.target_auc is not None:
            self._eval_every = max(steps // 10, 1)

    @property
    def rows_done(self) -> int:
        return self._progress.epoch * self.train_rows + self._progress.row

    @property
    def steps_done(self) -> int:
        return self._progress.step

    @contextmanager
    def saving_on_signals(self) -> Iterator[None]:
        """Surrounds the calls below. After a signal, they save and raise `StoppedError`."""
        with self._stop:
            try:
                yield
            except StoppedError:
                if self._has_saved_tested:  # The run's own checkpoint is older, or missing.
                    self._save_final()
                raise

    def fit(self, advance: Advance, notice: Notice) -> None:
        self._take_steps(advance, notice)
        self._take_losses(advance, at_once=True)
        if self.run is not None and self.learns_held_out:
            self.check_health()
            self.run.save_tested(self.record, self.model.save)
            self.saved_step, self._has_saved_tested = self._progress.step, True
        else:
            self._save(self._latest, last=True)
        self._synchronize(0)
        self._stop_if_signalled()

    def check_health(self) -> None:
        """Raises `DivergedError` if the last steps have ruined the model."""
        self.model.check_health(self._latest)

    def learn_held_out(self, advance: Callable[[int], None]) -> None:
        """So that the saved model knows the newest rows. Resuming goes on from before this."""
        assert isinstance(self.model, OnlineLearner)
        for rows in self.model.learn(self._test):
            advance(self._synchronize(rows))
            self._stop_if_signalled()
        self._save_final()

    def evaluate(self, advance: Callable[[int], None]) -> tuple[Scores | None, Quality]:
        """Scores the test rows, if there are any. Only rank 0 gets the scores."""
        group, is_regression = self._group, self.record.columns.is_regression
        if self.test_rows == 0:
            return None, quality_of(None, is_regression)

        def scored(rows: int) -> None:
            advance(self._synchronize(rows))
            self._stop_if_signalled()

        size = SCORING_BATCH * group.size
        max_rows = min(self.test_rows, -(-self.test_rows // size) * SCORING_BATCH)
        local = all_scores(self.model, self._test.batches(size), max_rows, scored)
        finite(*group.sums("the scores", [float(np.abs(local.outputs).max(initial=0))]))
        scores = Scores(
            group.gather_array(local.outputs),
            group.gather_array(local.labels),
            None if local.weights is None else group.gather_array(local.weights),
        )
        found = None if group.rank else quality_of(scores, is_regression).figures
        quality = Quality(group.broadcast("the scores", found))
        if self._progress.evaluated_step != self._progress.step:
            self._progress.evaluated_step = self._progress.step
            self._progress.auc = quality.figures.get("auc")
            self._log(**quality.figures)
        return scores, quality

    def key_counts(self) -> dict[str, int]:
        """The number of keys of each id column, summed over the ranks."""
        local = self.model.key_counts()
        totals = self._group.sums("the keys", list(local.values()))
        return dict(zip(local, map(int, totals), strict=True))

    def _take_steps(self, advance: Advance, notice: Notice) -> None:
        progress, settings, feed = self._progress, self.settings, self.model.feed(self._train)
        while (coming := feed.read(self._steps_until_due())) is not None:
            rows = self._synchronize(sum(len(batch.labels) for batch in coming))
            self._between_steps(coming, advance, notice)
            if self._reached_target():
                return
            before, self._latest = progress.step, coming
            feed.train(rows)
            is_logged = progress.step > before and self._is_due(self._log_every)
            self._take_losses(advance, at_once=is_logged)
            if is_logged:
                lr = settings.table_lr * settings.lr_factor(progress.step)
                keys = self.key_counts()
                self._log(loss=progress.loss_sum / progress.loss_rows, lr=lr, keys=keys)
                progress.loss_sum = progress.loss_rows = 0

    def _steps_until_due(self) -> int:
        """The steps that the model may take before something has to be done between two."""
        intervals = self._log_every, self._eval_every, self._save_every, _MAX_STEPS_AT_ONCE
        return min(every - self._progress.step % every for every in intervals if every)

    def _between_steps(self, coming: list[ArrayBatch], advance: Advance, notice: Notice) -> None:
        progress = self._progress
        if self._is_due(self._eval_every) and progress.evaluated_step != progress.step:
            with suppress(StoppedError):
                _, quality = self.evaluate(lambda _: None)
                notice(f"Step {progress.step:,}: test {quality}")
        # A signal that comes later than this takes effect after the next step.
        stopping = self._signal != 0
        if stopping or (self._is_due(self._save_every) and self.saved_step != progress.step):
            self._take_losses(advance, at_once=True)
            self._save(self._latest + coming, last=False)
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
        for rows, loss in self.model.losses(at_once):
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
            self.model.check_health(probes)
            self.run.save(self.record, self.model.save, last)
            self.saved_step = self._progress.step

    def _save_final(self) -> None:
        self._progress.has_learnt_held_out = True
        self._save([], last=True)
