"""An exported model, which scores raw values or recommends items."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence, Set, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import numpy.typing as npt

from keyrow._base import _core
from keyrow._base.errors import InputError
from keyrow._base.public import public
from keyrow._serve.cell_values import plain_value
from keyrow._serve.fields import Positions
from keyrow._serve.retrieval.served import catalog_of, description_of, open_served

if TYPE_CHECKING:
    import pyarrow as pa

    from keyrow._serve.retrieval.catalog import Catalog

Scores = npt.NDArray[np.float32]
_IdCounts = npt.NDArray[np.uint64]  # For each column, its ids and then the unknown ones.

_NUMBER_KINDS = ("number", "numbers")


@public("keyrow.serving")
@dataclass(frozen=True)
class Column:
    """An input of a model. `kind` is "id", "bag", "number", or "numbers" for lists of `width`."""

    name: str
    kind: str
    width: int = 1


@public("keyrow.serving")
class Model:
    """The model that `keyrow export` wrote to `path`. With `verify`, the whole export is
    checksummed now, and not each block at its first use. With `exact`, a retrieval model leaves its
    index unused.

    Threads and forked processes may share a model. It is pickled as its path."""

    def __init__(
        self, path: str | os.PathLike[str], verify: bool = False, exact: bool = False
    ) -> None:
        self.path, self._exact = Path(path).absolute(), exact
        self._native: _core.ServedModel | _core.ServedRecommender
        self._inputs: _Inputs | None = None
        if _core.is_recommender(_core.Export(self.path)):
            self._native = open_served(self.path, verify, exact)
        else:
            self._native = _core.ServedModel(self.path, verify)
            self._inputs = _Inputs(self._native.current())

    def __reduce__(self) -> tuple[type["Model"], tuple[str, bool, bool]]:
        return type(self), (str(self.path), False, self._exact)

    def __repr__(self) -> str:
        return f"Model({str(self.path)!r})"

    @property
    def columns(self) -> tuple[Column, ...]:
        """What a record must have: the numbers, then the ids. For retrieval, the columns that held
        the users and the items."""
        if isinstance(version := self._native.current(), _core.RecommenderVersion):
            return tuple(Column(description_of(version)[role], "id") for role in ("user", "item"))
        return self._inputs_of(version).columns

    @property
    def output(self) -> str:
        """What a score is: "probability", for a regression "prediction", or "recommendation"."""
        version = self._native.current()
        return version.output if isinstance(version, _core.ModelVersion) else "recommendation"

    @property
    def version(self) -> str:
        """The id of the export in use."""
        return self._native.current().id

    @overload
    def predict(self, x: Sequence[Any]) -> Scores: ...
    @overload
    def predict(self, x: Any) -> Any: ...
    def predict(self, x: Any) -> float | Scores:
        """The score of a record, which maps the columns' names to raw values. For a list of
        records, a pandas, Polars or Arrow frame or a dict of columns, an array of scores.

        None and NaN are missing values, and other fields are ignored. A column that is absent, or
        a value that does not suit its column, raises `InputError`."""
        inputs = self._inputs
        if inputs is not None and (score := inputs.scorer.try_record(self._native, x)) is not None:
            return score
        version = self._scoring_version()
        return self._inputs_of(version).predict(version, x)

    def unknown_shares(self, x: Any) -> dict[str, float]:
        """For each column of ids or bags, the share of the ids in `x` that the model has no row
        for. `x` is what `predict` takes. A high share means a stale model, or ids that are written
        differently than in training, as when leading zeros were dropped."""
        version = self._scoring_version()
        inputs = self._inputs_of(version)
        counts = np.zeros((len(inputs.columns), 2), np.uint64)
        inputs.predict(version, x, counts.reshape(-1))
        return {
            column.name: unknown / max(ids, 1)
            for column, (ids, unknown) in zip(inputs.columns, counts.tolist(), strict=True)
            if column.kind not in _NUMBER_KINDS
        }

    def recommend(self, users: Any, k: int = 20, *, include_seen: bool = False) -> "pa.Table":
        """For a retrieval model, as `kr.Recommender.recommend`."""
        return self._catalog().recommend(users, k, include_seen)

    def recommend_for(self, items: Any, k: int = 20, *, include_seen: bool = False) -> "pa.Table":
        """For a retrieval model, as `kr.Recommender.recommend_for`."""
        return self._catalog().recommend_for(items, k, include_seen)

    def similar(self, items: Any, k: int = 10) -> "pa.Table":
        """For a retrieval model, as `kr.Recommender.similar`."""
        return self._catalog().similar(items, k)

    def refresh(self) -> bool:
        """Switches to a newer export in the directory, if there is one, and says whether it did.
        If that export is damaged, it raises and keeps the old one. Calls on other threads go on
        meanwhile, and each is scored by one export."""
        return self._native.refresh()

    def _scoring_version(self) -> _core.ModelVersion:
        if not isinstance(version := self._native.current(), _core.ModelVersion):
            raise InputError("a retrieval model scores no records; call recommend")
        return version

    def _catalog(self) -> "Catalog":
        if not isinstance(version := self._native.current(), _core.RecommenderVersion):
            raise InputError("only a retrieval model recommends; call predict")
        return catalog_of(version)

    def _inputs_of(self, version: _core.ModelVersion) -> "_Inputs":
        inputs = self._inputs
        if inputs is None or inputs.scorer.id != version.id:
            inputs = self._inputs = _Inputs(version)
        return inputs


class _Inputs:
    """Tells the kinds of input apart, and passes each to one version of a model."""

    def __init__(self, version: _core.ModelVersion) -> None:
        self.columns = tuple(
            Column(name, kind.name.lower(), width) for name, kind, width in version.columns
        )
        self._positions = Positions([column.name for column in self.columns])
        self._has_names = not all(re.fullmatch(r"x\d+", c.name) for c in self.columns)
        self.scorer = _core.ObjectScorer(version.id, self._positions, plain_value)

    def predict(
        self, version: _core.ModelVersion, x: Any, counts: _IdCounts | None = None
    ) -> float | Scores:
        if self._is_record(x):
            values = self._positions.in_order(_fields_of(x))
            if self._are_columns(values):
                return self._predict_columns(version, values, counts)
            if counts is None:
                return self.scorer.row(version, values)
            return self._predict_columns(version, [[value] for value in values], counts)
        if isinstance(x, list | tuple) and (
            not x or self._is_record(x[0]) or not _is_sequence(x[0])
        ):
            records = tuple(x)
            scores = np.empty(len(records), np.float32)
            self.scorer.records(version, records, self._values_of, scores, counts)
            return scores
        from keyrow._serve.frame_cells import columns_in

        return self._predict_columns(version, self._positions.in_order(columns_in(x)), counts)

    def _values_of(self, record: Any, index: int) -> list[Any]:
        if not self._is_record(record):
            problem = f"must map names to values, not be {type(record).__name__}"
            raise InputError(f"the record at index {index} {problem}", None, index)
        return self._positions.in_order(_fields_of(record), index)

    def _is_record(self, x: Any) -> bool:
        """A mapping, a row of a pandas frame, or a named tuple. To a model that was trained on
        unnamed columns, a named tuple is a row like any other."""
        if isinstance(x, Mapping) or (hasattr(x, "iloc") and x.ndim == 1):
            return True
        return hasattr(type(x), "_asdict") and self._has_names

    def _are_columns(self, values: list[Any]) -> bool:
        """Where all of a model's cells are lists, a record looks like a dict of columns. It is
        taken for one only if it holds lists of lists, or a frame's own columns."""
        if not all(map(_is_sequence, values)):
            return False
        return any(column.kind in ("id", "number") for column in self.columns) or any(
            hasattr(value, "__arrow_c_stream__")
            or hasattr(value, "__arrow_c_array__")
            or hasattr(value, "iloc")
            or any(map(_is_sequence, value))
            for value in values
        )

    def _predict_columns(
        self, version: _core.ModelVersion, values: list[Any], counts: _IdCounts | None
    ) -> Scores:
        cells = list(map(_engine_column, values, self.columns))
        scores = np.empty(len(values[0]), np.float32)
        self.scorer.columns(version, cells, scores, counts)
        return scores


def _engine_column(values: Any, column: Column) -> Any:
    if isinstance(values, list | tuple):
        return list(values)
    from keyrow._serve.frame_cells import engine_column

    return engine_column(values, column.name, column.kind in _NUMBER_KINDS)


def _fields_of(record: Any) -> Iterable[tuple[Any, Any]]:
    named = record._asdict() if hasattr(type(record), "_asdict") else record
    fields: Iterable[tuple[Any, Any]] = named.items()
    return fields


def _is_sequence(value: Any) -> bool:
    return (
        isinstance(value, Sized)
        and isinstance(value, Iterable)
        and not isinstance(value, str | bytes | bytearray | Mapping | Set)
        and getattr(value, "ndim", 1) > 0
    )
