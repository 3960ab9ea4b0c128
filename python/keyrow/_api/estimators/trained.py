"""A trained model in memory, with its record: what an estimator holds once it is fitted."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from keyrow._api.estimators.pickled_runs import files_of, opened_files
from keyrow._api.runs import backend_of, with_backend
from keyrow._base.errors import Notice, UserError
from keyrow._learn.countnet.learner import CountNetLearner
from keyrow._learn.model import SCORING_BATCH, DivergedError, Learner, finite
from keyrow._learn.process_group import ProcessGroup
from keyrow._learn.restore import restore
from keyrow._learn.scoring import all_scores
from keyrow._learn.start import restart, start
from keyrow._learn.trainer import Trainer
from keyrow._learn.training_data import TrainingData
from keyrow._readers.logs.columns import Columns, positions_in
from keyrow._readers.logs.files import LogFiles
from keyrow._readers.logs.hints import Hints
from keyrow._readers.logs.names import normalized
from keyrow._readers.logs.sources import Source
from keyrow._readers.options import ReadOptions
from keyrow._readers.scoring_data import data_set_in, open_scoring
from keyrow._readers.splits import NoRows
from keyrow._runs.directory import RunDirectory
from keyrow._runs.metrics import Scores
from keyrow._runs.record import Record, read_record
from keyrow._runs.settings import Job, ModelName, Place

_DIVERGED = "training diverged: the model gave {}. Lower --lr or --dense-lr."


class LostModelError(UserError):
    """Training has stopped within a step, so the model cannot be used any more."""


def job_of(source: Source, options: ReadOptions, flags: dict[str, Any], place: Place) -> Job:
    return Job(
        source,
        [],
        options,
        flags,
        place,
        out=None,
        save_every=None,
        resume=False,
        init_from=None,
        drop_features=False,
        placement=None,
        rank_timeout=0,
    )


@dataclass
class TrainedModel:
    record: Record
    model: Learner
    place: Place

    @staticmethod
    def train(job: Job, notice: Notice) -> "TrainedModel":
        job, backend = with_backend(job, joins_ranks=False)
        with ExitStack() as stack:
            trainer = start(job, backend, ProcessGroup(), stack, notice).trainer
            try:
                _run(trainer, notice)
            except DivergedError as error:
                raise UserError(_DIVERGED.format(error)) from None
        return TrainedModel(trainer.record, trainer.model, job.place)

    @staticmethod
    def open(run: Path, place: Place, notice: Notice) -> "TrainedModel":
        """With its optimizers, so that it can learn on."""
        record = read_record(run)
        if record.settings.model is ModelName.COUNTNET and place != Place():
            raise UserError(f"device: {run} is a run of countnet, which works on the CPU only")
        no_data = TrainingData(
            record.columns, NoRows(), NoRows(), 0.5, 1, True, record.data, record.log_dense, None
        )
        model = backend_of(record.settings.model, place).learner(
            record, job_of([], ReadOptions(), {}, place), no_data, ProcessGroup(), lambda _: None
        )
        restore(run, model, notice)
        return TrainedModel(record, model, place)

    @staticmethod
    def from_files(files: dict[str, bytes], place: Place, notice: Notice) -> "TrainedModel":
        with opened_files(files) as folder:
            return TrainedModel.open(folder, place, notice)

    def to_files(self) -> dict[str, bytes]:
        return files_of(lambda folder: self.model.save(folder, self.record.to_json(), False))

    def save(self, path: Path) -> None:
        with RunDirectory.claimed(path) as run:
            run.store(self.record, self.model.save)

    def learn(
        self,
        source: Source,
        columns: Columns,
        options: ReadOptions,
        flags: dict[str, Any],
        notice: Notice,
    ) -> None:
        """Takes one pass over further rows, after it has validated them all. `columns` are the
        model's, with the label as `source` has it."""
        options = replace(options, ignore=_other_columns(source, columns, options))
        job = job_of(source, options, flags, self.place)
        backend = backend_of(self.record.settings.model, self.place)
        before = self.record
        trainer = restart(job, backend, replace(before, columns=columns), self.model, notice)
        self.record = replace(trainer.record, columns=before.columns, estimator=before.estimator)
        try:
            _run(trainer, notice)
        except DivergedError as error:
            raise LostModelError(_DIVERGED.format(error)) from None
        except MemoryError:
            raise LostModelError("training ran out of memory.") from None
        except BaseException:
            # Only some of these rows are in the counts, so they must not all be taken out again.
            self.record.data["checksum"] = None
            raise

    def scores(
        self, source: Source, columns: Columns, options: ReadOptions, labelled: bool, notice: Notice
    ) -> Scores:
        options = replace(options, skip_bad_lines=None)  # Each row must get its score.
        rows = open_scoring(source, columns, self.record.log_dense, options, labelled, notice)
        try:
            scores = all_scores(self.model, rows.batches(SCORING_BATCH), len(rows), lambda _: None)
            finite(float(np.abs(scores.outputs).max()))
        except DivergedError as error:
            raise UserError(f"the model gives {error}, so its weights have diverged") from None
        return scores


def _run(trainer: Trainer, notice: Notice) -> None:
    try:
        trainer.fit(lambda rows, loss: None, notice)
        trainer.check_health()
    finally:
        if isinstance(trainer.model, CountNetLearner):
            trainer.model.release_rows()
    keys, epochs = sum(trainer.key_counts().values()), trainer.record.progress.epoch
    notice(f"Trained for {epochs} epoch{'s' * (epochs != 1)}; the tables hold {keys:,} keys.")


def _other_columns(source: Source, columns: Columns, options: ReadOptions) -> tuple[str, ...]:
    """Those of `source` that the model does not read. It must have all that the model does."""
    if data_set_in(source) is not None:
        return ()
    file = LogFiles(source, Hints(options, True, columns)).first
    used = [columns.label, options.weight, *columns.number_sources(), *columns.sparse]
    positions = set(positions_in(file, [name for name in used if name is not None]))
    others = (name for position, name in enumerate(file.names) if position not in positions)
    return tuple({normalized(name): name for name in others}.values())
