"""The estimator for retrieval."""

import os
import sys
import threading
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from keyrow._api.estimators.errors import naming_arguments, not_fitted, with_arguments
from keyrow._api.estimators.inputs import paths_in
from keyrow._api.estimators.pickled_runs import files_of, opened_files
from keyrow._api.estimators.trained import job_of
from keyrow._base.arguments import count
from keyrow._base.escaping import escaped
from keyrow._base.public import public
from keyrow._learn.graphrank.model import GraphRankModel
from keyrow._learn.graphrank.quality import RetrievalQuality
from keyrow._learn.graphrank.start import start
from keyrow._readers.frames import as_table
from keyrow._readers.interactions.reading import read_pairs
from keyrow._readers.logs.sources import Source
from keyrow._readers.options import PairColumns, ReadOptions, comma_separated
from keyrow._runs.directory import RunDirectory
from keyrow._runs.settings import Place
from keyrow._serve.retrieval.catalog import Catalog
from keyrow._serve.retrieval.export import catalog_in

_PICKLE_VERSION = 1
_PARAMETERS = ("dim", "epochs", "seed", "missing", "skip_bad_lines", "verbose")


@public("keyrow")
class Recommender:
    """Learns which items go together from pairs of a user and an item.

    Lists come as Arrow tables, with the ids as they were given. Threads may ask for lists at once,
    also while one of them is in `fit` or `partial_fit`.

    Args:
        dim: The length of the items' vectors. By default the data chooses.
        epochs: By default it stops when an epoch gains nothing on a part of the rows.
        seed: The same seed gives the same model.
        missing: Cells that count as empty.
        skip_bad_lines: Whether to leave out the rows that lack an id, a time or a weight.
        verbose: Whether to print what `keyrow train` would.
    """

    def __init__(
        self,
        *,
        dim: int | None = None,
        epochs: int | None = None,
        seed: int = 0,
        missing: str | list[str] | tuple[str, ...] = (),
        skip_bad_lines: bool = False,
        verbose: bool = False,
    ) -> None:
        self.dim, self.epochs, self.seed = dim, epochs, seed
        self.missing, self.skip_bad_lines, self.verbose = missing, skip_bad_lines, verbose
        self._fitted: tuple[GraphRankModel, Catalog] | None = None
        self._lock = threading.RLock()  # For all calls that use the model, and not its catalog.

    def fit(
        self,
        frame: Any,
        *,
        user: Any = None,
        item: Any = None,
        time: Any = None,
        weight: Any = None,
    ) -> "Recommender":
        """Trains a new model on all rows. If it fails, the estimator stays as it was.

        `frame` is a pandas, Polars or Arrow frame, a dict of columns, or the paths of files. The
        other arguments name its columns. Those of the users and the items are found if they have
        usual names.
        """
        return self._train(frame, _columns(user, item, time, weight), None)

    def partial_fit(
        self,
        frame: Any,
        *,
        user: Any = None,
        item: Any = None,
        time: Any = None,
        weight: Any = None,
    ) -> "Recommender":
        """Adds rows to those that the model has, with any new users and items. Columns that are not
        named are those of the last call. If it fails, the estimator stays as it was."""
        with self._lock:
            parent = None if self._fitted is None else self._fitted[0]
            return self._train(frame, _columns(user, item, time, weight), parent)

    def recommend(self, users: Any, k: int = 20, *, include_seen: bool = False) -> pa.Table:
        """The best items for one user or for many, as `user`, `item`, `rank` and `score`. An
        unknown user gets the most popular items."""
        return self._parts[1].recommend(users, k, include_seen)

    def recommend_for(self, items: Any, k: int = 20, *, include_seen: bool = False) -> pa.Table:
        """For someone new who has these items, the newest last: `item`, `rank` and `score`."""
        return self._parts[1].recommend_for(items, k, include_seen)

    def similar(self, items: Any, k: int = 10) -> pa.Table:
        """The items most like each of these, as `item`, `similar`, `rank` and `score`."""
        return self._parts[1].similar(items, k)

    def evaluate(
        self, frame: Any, k: int = 20, *, user: Any = None, item: Any = None
    ) -> dict[str, float]:
        """`recall`, `ndcg`, `popular_recall` and `popular_ndcg` on rows that it has not learnt."""
        (model, catalog), k = self._parts, count("evaluate", "k", k, 1)
        given, saved = _columns(user, item), model.recipe.id_columns
        with naming_arguments(weight="weight"):
            test = read_pairs(_source_of(frame), self._read_options(), given, saved, self._notice)
        return RetrievalQuality.of(catalog.ranker, test.interactions, k).figures

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a run that the commands and `open_run` take. It replaces only an earlier run."""
        with self._lock:
            model = self._parts[0]
            with naming_arguments(), RunDirectory.claimed(Path(path)) as run:
                run.store(model.record, model.save)

    @property
    def users_(self) -> pa.Array:
        catalog = self._parts[1]
        return catalog.ids("user", catalog.numbers("user"))

    @property
    def items_(self) -> pa.Array:
        """The most popular first."""
        catalog = self._parts[1]
        return catalog.ids("item", catalog.numbers("item"))

    def __repr__(self) -> str:
        usual = vars(Recommender())
        changed = (n for n in _PARAMETERS if getattr(self, n) != usual[n])
        return f"Recommender({', '.join(f'{n}={getattr(self, n)!r}' for n in changed)})"

    def __getstate__(self) -> dict[str, Any]:
        attributes = {name: value for name, value in vars(self).items() if name[0] != "_"}
        state = {"version": _PICKLE_VERSION, "attributes": attributes}
        with self._lock:
            if self._fitted is not None:
                model = self._fitted[0]
                state["run"] = files_of(lambda to: model.save(to, model.record.to_json(), False))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] > _PICKLE_VERSION:
            raise ValueError("this Recommender is from a newer Keyrow; install that")
        vars(self).update(vars(Recommender()) | state["attributes"])
        if "run" in state:
            with opened_files(state["run"]) as folder:
                self._open(folder)

    def _open(self, run: Path) -> None:
        with naming_arguments():
            model = GraphRankModel.load_finished(run)
        self._fitted = model, catalog_in(model)

    @property
    def _parts(self) -> tuple[GraphRankModel, Catalog]:
        if self._fitted is None:
            raise not_fitted(self)
        return self._fitted

    def _train(
        self, frame: Any, columns: PairColumns, parent: GraphRankModel | None
    ) -> "Recommender":
        flags: dict[str, Any] = {"no_test": True, "seed": count("fit", "seed", self.seed)}
        for name in ("dim", "epochs"):
            if (value := getattr(self, name)) is not None:
                flags[name] = count("fit", name, value, 1)
        with naming_arguments(weight="weight"), ExitStack() as stack:
            job = job_of(_source_of(frame), self._read_options(), flags, Place())
            trainer = start(replace(job, pair_columns=columns), stack, self._notice, parent)
            trainer.fit(lambda rows, loss: None, self._notice)
        self._fitted = trainer.model, catalog_in(trainer.model)
        return self

    def _read_options(self) -> ReadOptions:
        marks = self.missing
        missing = comma_separated([marks]) if isinstance(marks, str) else tuple(map(str, marks))
        return ReadOptions(missing=missing, skip_bad_lines=bool(self.skip_bad_lines))

    def _notice(self, text: str) -> None:
        if self.verbose:
            print(escaped(with_arguments(text, weight="weight")), file=sys.stderr, flush=True)


def _source_of(frame: Any) -> Source:
    return paths_in(frame) or as_table(frame)


def _columns(*names: Any) -> PairColumns:
    for name in names:
        if not isinstance(name, str | int | None):
            raise TypeError(f"a column must be given by its name, not as {type(name).__name__}")
    return PairColumns(*(None if name is None else str(name) for name in names))
