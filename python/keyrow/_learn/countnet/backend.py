"""Makes `countnet` for the training loop."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from keyrow._base.errors import Notice, as_user_error
from keyrow._learn.countnet.history import has_learnt_test_rows
from keyrow._learn.countnet.learner import CountNetLearner
from keyrow._learn.countnet.model import CountNetModel
from keyrow._learn.countnet.recipe import chosen, recipe_of
from keyrow._learn.process_group import ProcessGroup
from keyrow._learn.training_data import TrainingData
from keyrow._runs.directory import resume_point
from keyrow._runs.record import Record
from keyrow._runs.settings import Job


class CountNetBackend:
    """Implements `Backend`."""

    def process_group(self, timeout: float) -> AbstractContextManager[ProcessGroup]:
        return nullcontext(ProcessGroup())

    def warm_start_point(self, run: Path, parent: Record, data: TrainingData) -> Path:
        return (has_learnt_test_rows(parent, data) and resume_point(run)) or run

    def plan(
        self, record: Record, job: Job, data: TrainingData, parent: Record | None, notice: Notice
    ) -> Record:
        with as_user_error():
            settings, recipe = chosen(record.settings, job.flags, data, parent)
        if parent is not None and has_learnt_test_rows(parent, data):
            notice("The earlier run has learnt rows that this one tests on, which flatters it.")
        return replace(record, settings=settings, recipe=recipe)

    def model(self, record: Record, group: ProcessGroup) -> CountNetModel:
        """Every rank holds all of it, as the one process that trained it did."""
        return CountNetModel(record)

    def learner(
        self, record: Record, job: Job, data: TrainingData, group: ProcessGroup, notice: Notice
    ) -> CountNetLearner:
        notice(f"For this much data: {recipe_of(record.settings, record.recipe)}.")
        return CountNetLearner(record, data)
