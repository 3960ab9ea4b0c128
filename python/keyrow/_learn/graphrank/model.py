"""`graphrank` in its checkpoints."""

from pathlib import Path
from typing import Any

from keyrow._base import _core
from keyrow._base.errors import UserError, as_user_error
from keyrow._base.processes import SingleProcess
from keyrow._checkpoint.directory import opened
from keyrow._checkpoint.loading import DenseLoad, read_checkpoint
from keyrow._checkpoint.named_tables import NamedTable
from keyrow._checkpoint.saving import write_checkpoint
from keyrow._checkpoint.stored_arrays import ArraySource
from keyrow._checkpoint.value_files import ValueFile, read_value
from keyrow._learn.graphrank.recipe import Recipe
from keyrow._runs.record import Record, read_record, record_of


class GraphRankModel:
    def __init__(self, record: Record) -> None:
        self.record = record
        self.native = _core.GraphRank(record.settings.dim, record.settings.seed)

    @staticmethod
    def load(run: Path) -> "GraphRankModel":
        """The record and the model are from one save, also while the run is still training."""
        Recipe.of(read_record(run), run)
        with as_user_error(), opened("load", run, _core.Loader) as loader:
            model = GraphRankModel(record_of(read_value(loader, "extra"), run))
            state = read_value(loader, "model") or {}
            dense = DenseLoad(steps=[lambda: model.native.set_state(state)])
            read_checkpoint(loader, model._tables(), lambda: dense, True, SingleProcess())
        return model

    @staticmethod
    def load_finished(run: Path) -> "GraphRankModel":
        model = GraphRankModel.load(run)
        if not model.native.is_finished():
            raise UserError(f"{run}: its training has not finished; go on with --resume")
        return model

    @property
    def recipe(self) -> Recipe:
        return Recipe.of(self.record)

    def save(self, path: Path, extra: Any, incremental: bool, with_ranker: bool = True) -> None:
        """Always in full, since an epoch changes every row. Without its ranker, the saved model
        is not finished."""
        state = {
            name: array
            for name, array in self.native.state().items()
            if with_ranker or name.startswith("tuning.")
        }
        files = [ValueFile("model", state, ArraySource.of_any), ValueFile("extra", extra)]
        write_checkpoint(path, self._tables(), files, False, SingleProcess())

    def _tables(self) -> list[NamedTable]:
        return [NamedTable(*entry) for entry in self.native.tables()]
