"""`countnet` as it scores rows, and in its checkpoints."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from keyrow._base import _core
from keyrow._base.errors import UserError
from keyrow._base.processes import SingleProcess
from keyrow._checkpoint.directory import opened
from keyrow._checkpoint.loading import DenseLoad, read_checkpoint
from keyrow._checkpoint.named_tables import NamedTable
from keyrow._checkpoint.saving import write_checkpoint
from keyrow._checkpoint.stored_arrays import ArraySource
from keyrow._checkpoint.value_files import ValueFile, read_value
from keyrow._learn.countnet.recipe import column_names, options_of
from keyrow._learn.model import DivergedError, Loaded
from keyrow._readers.batch import ArrayBatch
from keyrow._runs.metrics import Scores
from keyrow._runs.record import Record
from keyrow._runs.settings import flag_of

_COUNTS = "counts"  # The module of the tables that have a row for each known id.


class CountNetModel:
    """Implements `Model`."""

    is_sharded = False

    def __init__(self, record: Record) -> None:
        self.record = record
        try:
            self._net = _core.CountNet(options_of(record))
        except ValueError as error:  # It names the option, or for `lr` the optimizer.
            message = re.sub(r"^\[CountNet\] ", "", str(error))
            option = re.search(r"(\w+) = ", message)
            raise UserError(f"{flag_of(option[1])}: {message}" if option else message) from None
        self._tables = [NamedTable(*entry) for entry in self._net.tables()]
        self._counts = [table for table in self._tables if table.module == _COUNTS]
        self._misses = np.zeros(len(self._counts), np.int64)

    def key_counts(self) -> dict[str, int]:
        return {table.name: table.native.stats().rows for table in self._counts}

    def misses(self) -> list[int]:
        return list(map(int, self._misses))

    def count_known(self, batch: ArrayBatch) -> list[int]:
        unknown = self._net.predict(examples_of(batch), np.empty(len(batch.labels), np.float32))
        return [ids - misses for ids, misses in zip(batch.id_counts(), unknown, strict=True)]

    def predict(self, batches: Iterable[ArrayBatch]) -> Iterator[Scores]:
        for batch in batches:
            outputs = np.empty(len(batch.labels), np.float32)
            with diverging():
                unknown = self._net.predict(examples_of(batch), outputs, _core.ScoreScale.LOGIT)
            self._misses += np.array(unknown, np.int64)
            yield Scores(outputs, batch.labels, batch.weights)

    def load(self, path: Path, parent: Record | None) -> Loaded:
        with opened("load", path, _core.Loader) as loader:
            state = read_value(loader, "model") or {}

            def take_state() -> None:
                if parent is None:
                    self._net.set_state(state)
                else:
                    self._net.warm_start(column_names(parent.columns), state)

            dense = DenseLoad(steps=[take_state])
            result = read_checkpoint(
                loader, self._tables, lambda: dense, parent is None, SingleProcess()
            )
        return Loaded(result.excess_rows, [])

    def save(self, path: Path, extra: Any, incremental: bool) -> None:
        files = [
            ValueFile("model", self._net.state(), ArraySource.of_any),
            ValueFile("extra", extra),
        ]
        write_checkpoint(path, self._tables, files, incremental, SingleProcess())


def examples_of(batch: ArrayBatch, labelled: bool = False) -> _core.Examples:
    numbers = np.empty((len(batch.labels), 0), np.float32) if batch.dense is None else batch.dense
    targets = (batch.labels, batch.weights) if labelled else ()
    return _core.Examples(numbers, batch.keys, batch.lengths.reshape(-1), *targets)


@contextmanager
def diverging() -> Iterator[None]:
    """Surrounds calls in which the engine refuses to go on with a value that is not finite."""
    try:
        yield
    except OverflowError:
        raise DivergedError("a value that is not finite") from None
