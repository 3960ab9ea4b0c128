"""Trains and tests a model that predicts labels."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np

from keyrow._base.errors import Notice
from keyrow._learn.loop import Advance, TrainingLoop
from keyrow._learn.model import SCORING_BATCH, Learner, OnlineLearner, finite
from keyrow._learn.process_group import ProcessGroup
from keyrow._learn.scoring import all_scores
from keyrow._learn.signals import StoppedError
from keyrow._learn.training_data import TrainingData
from keyrow._runs.directory import RunDirectory
from keyrow._runs.metrics import Quality, Scores, quality_of
from keyrow._runs.record import Record


class Trainer(TrainingLoop):
    def __init__(
        self,
        record: Record,
        model: Learner,
        data: TrainingData,
        run: RunDirectory | None,
        save_every: int | None,
        group: ProcessGroup,
    ) -> None:
        super().__init__(record, model, len(data.train), run, save_every, group)
        self.model, self.test_rows = model, len(data.test)
        self._train, self._test = map(model.input_shard.of, (data.train, data.test))
        # Nothing would see what a model learns after its test, unless it is saved.
        self.learns_held_out = (
            isinstance(model, OnlineLearner) and data.is_held_out and run is not None
        )
        self._has_saved_tested = False
        steps = -(-self.train_rows // self.settings.batch_size)
        self._log_every = None if run is None else min(max(steps // 50, 1), 1000)
        self._eval_every = self.settings.eval_every
        if self._eval_every is None and self.settings.target_auc is not None:
            self._eval_every = max(steps // 10, 1)

    @contextmanager
    def saving_on_signals(self) -> Iterator[None]:
        with super().saving_on_signals():
            try:
                yield
            except StoppedError:
                if self._has_saved_tested:  # The run's own checkpoint is older, or missing.
                    self._save_final()
                raise

    def fit(self, advance: Advance, notice: Notice) -> None:
        self._take_steps(self.model.feed(self._train), advance, notice)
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
        batches = group.read_by_all(self._test.batches(size))
        local = all_scores(self.model, batches, max_rows, scored)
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

    def _test_between_steps(self, notice: Notice) -> None:
        if self._progress.evaluated_step != self._progress.step:
            with suppress(StoppedError):
                _, quality = self.evaluate(lambda _: None)
                notice(f"Step {self._progress.step:,}: test {quality}")

    def _reached_target(self) -> bool:
        target, progress = self.settings.target_auc, self._progress
        is_current = progress.evaluated_step == progress.step
        return target is not None and is_current and (progress.auc or 0) >= target

    def _step_metrics(self) -> dict[str, object]:
        lr = self.settings.table_lr * self.settings.lr_factor(self._progress.step)
        return {"lr": lr, "keys": self.key_counts()}

    def _save_final(self) -> None:
        self._progress.has_learnt_held_out = True
        self._save([], last=True)
