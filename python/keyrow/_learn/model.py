"""What the training loop and the scoring commands need of a model. A front end implements these,
and the loop is handed the result, so it imports no model."""

import math
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from keyrow._base.errors import Notice
from keyrow._learn.feed import Feed
from keyrow._learn.process_group import ProcessGroup
from keyrow._learn.training_data import TrainingData
from keyrow._readers.batch import ArrayBatch
from keyrow._readers.shards import InputShard
from keyrow._readers.splits import DataSplit
from keyrow._runs.metrics import Scores
from keyrow._runs.record import Record
from keyrow._runs.settings import Job

# Always the same, since a product of matrices rounds differently at another size.
SCORING_BATCH = 2048


class DivergedError(Exception):
    """The model has given a value that is not finite."""


def finite(value: float) -> float:
    if not math.isfinite(value):
        raise DivergedError(value)
    return value


@dataclass(frozen=True)
class Loaded:
    excess_rows: dict[str, int]  # By table, the rows beyond its `max_rows`.
    fresh_layers: list[str]  # The layers that a warm start could not take over.


class Predictor(Protocol):
    def predict(self, batches: Iterable[ArrayBatch]) -> Iterator[Scores]:
        """Each batch's scores. Nothing is learnt."""
        ...


class Model(Predictor, Protocol):
    is_sharded: bool  # Whether each rank holds only some of the keys.

    def key_counts(self) -> dict[str, int]:
        """The keys that it knows on this rank, by the name of each id column's table."""
        ...

    def misses(self) -> list[int]:
        """For each id column, how many of the ids that it has looked up so far were unknown. It
        is exact only if the model is not sharded."""
        ...

    def count_known(self, batch: ArrayBatch) -> list[int]:
        """For each id column, how many of the batch's ids have a row on this rank."""
        ...

    def load(self, path: Path, parent: Record | None) -> Loaded:
        """Takes the state in a run's checkpoint. For a warm start, `parent` is that run's record,
        and what does not fit keeps its first values. Otherwise all must fit."""
        ...


class Trainable(Protocol):
    """What the loop itself needs."""

    def losses(self, at_once: bool) -> list[tuple[int, float]]:
        """The rows and the mean loss of the steps that have not been reported yet. Where reading a
        loss means waiting, it may hold them back unless asked `at_once`. Raises `DivergedError`."""
        ...

    def check_health(self, batches: Iterable[ArrayBatch]) -> None:
        """Raises `DivergedError` if the weights, or the loss on these batches, are not finite."""
        ...

    def save(self, path: Path, extra: Any, incremental: bool) -> None: ...


class Learner(Model, Trainable, Protocol):
    """A model with its optimizers. Under torchrun, all ranks make each call together."""

    @property
    def input_shard(self) -> InputShard:
        """The part of each batch that this rank must be given."""
        ...

    def feed(self, train: DataSplit) -> Feed:
        """What trains it on these rows, from its record's progress on. Any load comes first."""
        ...

    def restart(self, record: Record, data: TrainingData) -> None:
        """A warm start from itself. `record` has the same features, sizes and optimizers."""
        ...


@runtime_checkable
class OnlineLearner(Protocol):
    """A learner that can go on with further rows once its training is over. It learns the held-out
    rows after its test."""

    def learn(self, rows: DataSplit) -> Iterator[int]:
        """Takes one pass over further rows. Yields each number of rows that it has learnt."""
        ...


class Backend(Protocol):
    """Makes models on one device."""

    def process_group(self, timeout: float) -> AbstractContextManager[ProcessGroup]:
        """Joins the other ranks of this job, if it has any."""
        ...

    def warm_start_point(self, run: Path, parent: Record, data: TrainingData) -> Path:
        """Which of a run's checkpoints a new run on `data` starts from. If it has the choice, it
        takes one that has not learnt the new test rows."""
        ...

    def plan(
        self, record: Record, job: Job, data: TrainingData, parent: Record | None, notice: Notice
    ) -> Record:
        """A new run's record, with what its flags leave open filled in."""
        ...

    def model(self, record: Record, group: ProcessGroup) -> Model:
        """An untrained model, as the record describes it. All ranks of the group call it, and it
        may shard its tables among them."""
        ...

    def learner(
        self, record: Record, job: Job, data: TrainingData, group: ProcessGroup, notice: Notice
    ) -> Learner: ...
