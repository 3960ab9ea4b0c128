"""What `Classifier` and `Regressor` share: fitting, scoring, saving and pickling."""

import os
import sys
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from keyrow._api.estimators.errors import naming_arguments, not_fitted, with_arguments
from keyrow._api.estimators.inputs import (
    Array,
    Column,
    Features,
    Frame,
    column_in_files,
    name_for,
    paths_in,
    with_columns,
)
from keyrow._api.estimators.parameters import (
    Parameters,
    cell_options_of,
    checked,
    flags_of,
    place_of,
    roles_of,
)
from keyrow._api.estimators.trained import LostModelError, TrainedModel, job_of
from keyrow._base.errors import UserError
from keyrow._base.escaping import escaped
from keyrow._readers.logs.columns import Columns
from keyrow._readers.logs.names import normalized
from keyrow._readers.logs.sources import Source
from keyrow._readers.options import ReadOptions, Task
from keyrow._runs.record import Record
from keyrow._runs.settings import Place

_Self = TypeVar("_Self", bound="Estimator")

_PICKLE_VERSION = 1
_FOR_LATER_ROWS = ("lr", "dense_lr", "batch_size", "no_test")  # The others stay as they were.


class FirstLabels(NamedTuple):
    values: Array  # As the readers take them.
    note: Callable[[Record], Record]  # Adds what the run must keep about them.


class Outcomes(NamedTuple):
    labels: Array
    outputs: Array
    weights: Array | None


class Estimator(Parameters, ABC):
    _TASK: ClassVar[Task]
    _trained: TrainedModel | None = None

    def fit(self: _Self, X: Any, y: Any = None, sample_weight: Any = None) -> _Self:
        """Trains a new model on all rows. If it fails, the estimator stays as it was.

        `X` is a pandas, Polars or Arrow frame, a 2-D array, or the paths of files. `y` and
        `sample_weight` each hold a value for every row, or name a column of `X`.
        """
        self._fit(X, y, sample_weight, None, expects_more_rows=False)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a run that the commands and `open_run` take. It replaces only an earlier run."""
        with naming_arguments():
            self._fitted.save(Path(path))

    @property
    def columns_(self) -> Columns:
        """The role of each column, and why any was left out."""
        return self._fitted.record.columns

    @property
    def n_features_in_(self) -> int:
        return len(self._features.names)

    @property
    def feature_names_in_(self) -> Array:
        if not self._features.are_named:
            raise AttributeError("the columns that this model was fitted on had no names")
        return np.array(self._features.names, object)

    def __sklearn_is_fitted__(self) -> bool:
        return self._trained is not None

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags

        return Tags(
            estimator_type=None,
            target_tags=TargetTags(required=True),
            input_tags=InputTags(allow_nan=True, categorical=True, string=True),
        )

    def __getstate__(self) -> dict[str, Any]:
        attributes = {name: value for name, value in vars(self).items() if name != "_trained"}
        state = {"version": _PICKLE_VERSION, "attributes": attributes}
        if self._trained is not None:
            state |= {"run": self._trained.to_files(), "place": asdict(self._trained.place)}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] > _PICKLE_VERSION:
            raise ValueError(f"this {type(self).__name__} is from a newer Keyrow; install that")
        vars(self).update(state["attributes"])
        if "run" in state:
            with naming_arguments():
                place = Place(**state["place"])
                self._trained = TrainedModel.from_files(state["run"], place, self._notice)

    @abstractmethod
    def _first_labels(self, labels: Array, classes: Any, may_be_alike: bool) -> FirstLabels:
        """For a new model."""

    @abstractmethod
    def _later_labels(self, labels: Array) -> Array:
        """For the fitted model, as the readers take them."""

    def _label_options(self) -> dict[str, Any]:
        """How a new model reads the labels of files."""
        return {}

    @property
    def _fitted(self) -> TrainedModel:
        if self._trained is None:
            raise not_fitted(self)
        return self._trained

    @property
    def _features(self) -> Features:
        record = self._fitted.record
        if "features" in record.estimator:
            return Features(**record.estimator["features"])
        return Features([*record.columns.number_sources(), *record.columns.sparse], True)

    def _fit(self, data: Any, y: Any, weights: Any, classes: Any, expects_more_rows: bool) -> None:
        leaks: list[str] = []

        def train(source: Source, names: list[str], **more: Any) -> TrainedModel:
            roles = roles_of(self, names)
            named = {normalized(name) for role in roles.values() for name in role}
            roles["sparse"] += tuple(n for n in more.pop("ids", ()) if normalized(n) not in named)
            options = checked(replace(cell_options_of(self), task=self._TASK, **roles, **more))
            job = job_of(source, options, flags_of(self), place_of(self))
            job = replace(job, report_leak=leaks.append, expects_more_rows=expects_more_rows)
            return TrainedModel.train(job, self._notice)

        with naming_arguments():
            if (paths := paths_in(data)) is not None:
                trained = train(paths, [], **_named_in_files(y, weights), **self._label_options())
            else:
                frame, given = self._labelled_frame(data, y, weights)
                labels = self._first_labels(given.values, classes, expects_more_rows)
                if not expects_more_rows:
                    _check_variety(labels.values, frame.weights, self._TASK)
                names = frame.features.names
                label = name_for(given, "label", frame.table.schema.names)
                table, weight = _with_targets(frame, label, labels.values)
                trained = train(
                    table, names, label=label, weight=weight, ids=frame.categorical_numbers()
                )
                seen = {"features": asdict(frame.features)}
                trained.record = labels.note(replace(trained.record, estimator=seen))
        for leak in leaks:
            warnings.warn(escaped(with_arguments(leak)), stacklevel=3)
        self._trained = trained

    def _learn(self, data: Any, y: Any, weights: Any) -> None:
        trained, columns = self._fitted, self.columns_
        with naming_arguments():
            flags = {name: v for name, v in flags_of(self).items() if name in _FOR_LATER_ROWS}
            source: Source | None = paths_in(data)
            if source is not None:
                named = _named_in_files(y, weights)
                columns, weight = _with_label(columns, named["label"]), named["weight"]
            else:
                frame, given = self._labelled_frame(data, y, weights)
                frame = frame.matched(self._features, type(self).__name__)
                _check_apart(frame, columns)
                labels = self._later_labels(given.values)
                source, weight = _with_targets(frame, columns.label or "label", labels)
                columns = replace(columns, conventions=columns.conventions.for_another_label())
            options = replace(cell_options_of(self), weight=weight)
            try:
                trained.learn(source, columns, options, flags, self._notice)
            except LostModelError as error:
                self._trained = None
                raise UserError(
                    f"{error} The model was changed in place, and is lost: fit it again, or open "
                    "a saved run."
                ) from None

    def _outputs(self, data: Any) -> Array:
        """Logits, or the predictions of a regression."""
        trained = self._fitted
        with naming_arguments():
            source = paths_in(data)
            if source is None:
                source = Frame.of(data).matched(self._features, type(self).__name__).table
            scores = trained.scores(
                source, self.columns_, cell_options_of(self), False, self._notice
            )
        return scores.outputs

    def _outcomes(self, data: Any, y: Any, weights: Any) -> Outcomes:
        trained, columns = self._fitted, self.columns_
        with naming_arguments():
            options: ReadOptions = cell_options_of(self)
            if (paths := paths_in(data)) is not None:
                named = _named_in_files(y, weights)
                columns = _with_label(columns, named["label"])
                options = replace(options, weight=named["weight"])
                scores = trained.scores(paths, columns, options, True, self._notice)
                return Outcomes(scores.labels.astype(np.float64), scores.outputs, scores.weights)
            frame, given = self._labelled_frame(data, y, weights)
            table = frame.matched(self._features, type(self).__name__).table
            return Outcomes(
                self._later_labels(given.values),
                trained.scores(table, columns, options, False, self._notice).outputs,
                None if frame.weights is None else frame.weights.values,
            )

    def _labelled_frame(self, data: Any, y: Any, weights: Any) -> tuple[Frame, Column]:
        frame = Frame.of(data, y, weights)
        if frame.labels is None:
            raise UserError(
                f"{type(self).__name__} requires y to be passed, but the target y is None. Give "
                "the labels, or the name of their column."
            )
        return frame, frame.labels

    def _notice(self, text: str) -> None:
        if self.verbose:
            print(escaped(with_arguments(text)), file=sys.stderr, flush=True)


def _check_variety(labels: Array, weights: Column | None, task: Task) -> None:
    counted = labels if weights is None else labels[weights.values > 0]
    if counted.min() == counted.max():
        raise UserError(
            f"y: has only one {'class' if task is Task.BINARY else 'value'} in {len(counted):,} "
            f"sample{'s' * (len(counted) > 1)}{' with a weight' * (weights is not None)}, so "
            "there is nothing to learn"
        )


def _check_apart(frame: Frame, columns: Columns) -> None:
    features = set(map(normalized, [*columns.number_sources(), *columns.sparse]))
    for argument, column in (("y", frame.labels), ("sample_weight", frame.weights)):
        if column and column.is_in_frame and normalized(column.name or "") in features:
            raise UserError(f"{argument}: the column '{column.name}' is a feature of the model")


def _named_in_files(y: Any, weights: Any) -> dict[str, Any]:
    return {"label": column_in_files(y, "y"), "weight": column_in_files(weights, "sample_weight")}


def _with_label(columns: Columns, label: str | None) -> Columns:
    """The classes stay. Weights are read only where the caller names them."""
    conventions = replace(columns.conventions, weight=None)
    return replace(columns, label=label or columns.label, conventions=conventions)


def _with_targets(frame: Frame, label: str, labels: Array) -> tuple[Source, str | None]:
    """The frame's table with its labels and weights, and the name of the weights' column."""
    if frame.weights is None:
        return with_columns(frame.table, {label: labels}), None
    weight = name_for(frame.weights, "sample_weight", [*frame.table.schema.names, label])
    return with_columns(frame.table, {label: labels, weight: frame.weights.values}), weight
