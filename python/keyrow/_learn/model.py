"""What the training loop and the scoring commands need of a model. A front end implements these,
and the loop is handed the result, so it imports no model."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from keyrow._base.errors import Notice
from keyrow._learn.process_group import ProcessGroup
from keyrow._learn.training_data import TrainingData
from keyrow._readers.batch import ArrayBatch
from keyrow._readers.shards import InputShard
from keyrow._runs.metrics import Scores
from keyrow._runs.record import Record
from keyrow._runs.settings import Placement
from keyrow._tables.base import BaseTable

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


class Model(Protocol):
    @property
    def tables(self) -> Mapping[str, BaseTable]:
        """By column, the table that has a row for each id that the model knows."""
        ...

    def count_known(self, batch: ArrayBatch) -> list[int]:
        """For each of `tables`, how many of the batch's ids have a row on this rank."""
        ...

    def predict(self, batches: Iterable[ArrayBatch]) -> Iterator[Scores]:
        """Each batch's scores. Nothing is learnt."""
        ...

    def load(self, path: Path, parent: Record | None) -> Loaded:
        """Takes the state in a run's checkpoint. For a warm start, `parent` is that run's record,
        and what does not fit keeps its first values. Otherwise all must fit."""
        ...


class Learner(Model, Protocol):
    """A model with its optimizers. Under torchrun, all ranks make each call together."""

    @property
    def input_shard(self) -> InputShard:
        """The part of each batch that this rank must be given."""
        ...

    def step(self, number: int, batch: ArrayBatch, rows: int) -> None:
        """Steps are numbered from 1. `rows` counts the batch's samples over all ranks."""
        ...

    def losses(self, at_once: bool) -> list[tuple[int, float]]:
        """The rows and the mean loss of each step that has not been reported yet. Where reading a
        loss means waiting, it may hold them back unless asked `at_once`. Raises `DivergedError`."""
        ...

    def check_health(self, batches: Iterable[ArrayBatch]) -> None:
        """Raises `DivergedError` if the weights, or the loss on these batches, are not finite."""
        ...

    def save(self, path: Path, extra: Any, incremental: bool) -> None: ...


class Backend(Protocol):
    """Makes models on one device."""

    def process_group(self, timeout: float) -> AbstractContextManager[ProcessGroup]:
        """Joins the other ranks of this job, if it has any."""
        ...

    def has_bfloat16(self) -> bool:
        """Whether the device computes in bfloat16 in hardware."""
        ...

    def model(self, record: Record) -> Model:
        """An untrained model, as the record describes it."""
        ...

    def learner(
        self,
        record: Record,
        data: TrainingData,
        placement: Placement,
        group: ProcessGroup,
        notice: Notice,
    ) -> Learner: ...
