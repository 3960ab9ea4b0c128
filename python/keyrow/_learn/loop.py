"""The training loop of every model: steps, and between them metrics, evaluations and saves."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from keyrow._base.errors import Notice
from keyrow._learn.feed import Feed
from keyrow._learn.model import Trainable
from keyrow._learn.process_group import ProcessGroup
from keyrow._learn.signals import StoppedError, StopRequest
from keyrow._readers.batch import ArrayBatch
from keyrow._runs.directory import RunDirectory
from keyrow._runs.record import Record

Advance = Callable[[int, float], None]  # Called with the row count and the loss of some steps.

_MAX_STEPS_AT_ONCE = 256  # Between two looks at the signals.


class TrainingLoop:
    """Trains from `record.progress` on, and keeps that up to date. A subclass tests its kind of
    model."""

    def __init__(
        self,
        record: Record,
        model: Trainable,
        train_rows: int,
        run: RunDirectory | None,
        save_every: int | None,
        group: ProcessGroup,
    ) -> None:
        self.record, self.settings, self.run = record, record.settings, run
        self.train_rows, self.saved_step = train_rows, record.progress.step or None
        self._trainable, self._progress = model, record.progress
        self._group, self._save_every = group, save_every
        self._log_every: int | None = None
        self._eval_every: int | None = None
        self._stop = StopRequest(enabled=run is not None)
        self._signal = 0  # The stop signal, once all ranks know of it.
        self._latest: list[ArrayBatch] = []  # What the last steps were taken on.

    @property
    def rows_done(self) -> int:
        return self._progress.epoch * self.train_rows + self._progress.row

    @property
    def steps_done(self) -> int:
        return self._progress.step

    @contextmanager
    def saving_on_signals(self) -> Iterator[None]:
        """Surrounds training and testing. After a signal, they save and raise `StoppedError`."""
        with self._stop:
            yield

    def _test_between_steps(self, notice: Notice) -> None:
        """Is called every `_eval_every` steps."""

    def _reached_target(self) -> bool:
        return False

    def _step_metrics(self) -> dict[str, object]:
        """What is logged beside the loss."""
        return {}

    def _take_steps(self, feed: Feed, advance: Advance, notice: Notice) -> None:
        progress = self._progress
        while True:
            with self._group.reading():
                if (coming := feed.read(self._steps_until_due())) is None:
                    return
                rows = self._synchronize(sum(len(batch.labels) for batch in coming))
            if self._is_due(self._eval_every):
                self._test_between_steps(notice)
            self._save_between_steps(coming, advance)
            if self._reached_target():
                return
            before, self._latest = progress.step, coming
            feed.train(rows)
            is_logged = progress.step > before and self._is_due(self._log_every)
            self._take_losses(advance, at_once=is_logged)
            if is_logged:
                self._log(loss=progress.loss_sum / progress.loss_rows, **self._step_metrics())
                progress.loss_sum = progress.loss_rows = 0

    def _steps_until_due(self) -> int:
        """The steps that the model may take before something has to be done between two."""
        intervals = self._log_every, self._eval_every, self._save_every, _MAX_STEPS_AT_ONCE
        return min(every - self._progress.step % every for every in intervals if every)

    def _save_between_steps(self, coming: list[ArrayBatch], advance: Advance) -> None:
        progress = self._progress
        # A signal that comes later than this takes effect after the next step.
        stopping = self._signal != 0
        if stopping or (self._is_due(self._save_every) and self.saved_step != progress.step):
            self._take_losses(advance, at_once=True)
            self._save(self._latest + coming, last=False)
        if stopping:
            self._stop_if_signalled()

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
        for rows, loss in self._trainable.losses(at_once):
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
            self._trainable.check_health(probes)
            self.run.save(self.record, self._trainable.save, last)
            self.saved_step = self._progress.step
