"""Turns `X`, `y` and `sample_weight` into a table or paths that the readers take."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from keyrow._base.errors import UserError
from keyrow._base.escaping import shortened
from keyrow._readers.frames import as_table
from keyrow._readers.logs.names import format_names, normalized

Array = npt.NDArray[Any]

_MAX_AMOUNT = 1e15  # The engine's bound on weights, and on a regression's labels.


@dataclass(frozen=True)
class Features:
    """The columns of the `X` that a model was fitted on, in order."""

    names: list[str]
    are_named: bool  # Otherwise they are numbered, as those of an array are.


@dataclass(frozen=True)
class Column:
    """The labels or the weights of a frame."""

    values: Array
    name: str | None
    is_in_frame: bool = False


@dataclass(frozen=True)
class Frame:
    table: pa.Table
    features: Features
    labels: Column | None = None
    weights: Column | None = None

    @staticmethod
    def of(data: Any, y: Any = None, sample_weight: Any = None) -> "Frame":
        """`y` and `sample_weight` each hold a value for every row, or name a column."""
        table, are_named = _table_of(data)
        labels, weights = _column(table, y, "y"), _column(table, sample_weight, "sample_weight")
        if weights is not None:
            weights = replace(weights, values=amounts(weights.values, "sample_weight", 0))
            if not weights.values.any():
                raise UserError("sample_weight: every weight is zero, so no row counts")
        taken = {column.name for column in (labels, weights) if column and column.is_in_frame}
        names = [name for name in table.schema.names if name not in taken]
        return Frame(table, Features(names, are_named), labels, weights)

    def matched(self, fitted: Features, owner: str) -> "Frame":
        """With the names of `fitted`, by position, where either side has none of its own."""
        names = self.features.names
        has_all = set(map(normalized, fitted.names)) <= set(map(normalized, names))
        if self.features.are_named and (fitted.are_named or has_all):
            return self
        if len(names) != len(fitted.names):
            raise UserError(
                f"X has {len(names)} features, but {owner} is expecting {len(fitted.names)} "
                f"features as input: {format_names(fitted.names)}"
            )
        table = self.table.select(names).rename_columns(fitted.names)
        return replace(self, table=table, features=fitted)

    def categorical_numbers(self) -> list[str]:
        """The columns of numbers whose type says that they are categories."""
        return [
            field.name
            for field in self.table.schema
            if pa.types.is_dictionary(field.type)
            and field.name in self.features.names
            and (
                pa.types.is_integer(field.type.value_type)
                or pa.types.is_floating(field.type.value_type)
            )
        ]


def paths_in(data: Any) -> list[Path] | None:
    """`None` unless `data` is a path or a list of them."""
    items = data if isinstance(data, list | tuple) else [data]
    if items and all(isinstance(item, str | os.PathLike) for item in items):
        return list(map(Path, items))
    return None


def column_in_files(value: Any, argument: str) -> str | None:
    if not isinstance(value, str | None):
        raise TypeError(f"{argument}: where X names files, it must be the name of their column")
    return value


def name_for(column: Column, usual: str, taken: Iterable[str]) -> str:
    """The name under which a column joins a table whose features have the `taken` names."""
    if column.is_in_frame and column.name is not None:
        return column.name
    known = set(map(normalized, taken))
    if column.name is not None and column.name.strip() and normalized(column.name) not in known:
        return column.name
    numbered = (f"{usual}_{number}" if number > 1 else usual for number in count(1))
    return next(name for name in numbered if name not in known)


def with_columns(table: pa.Table, columns: Mapping[str, Array]) -> pa.Table:
    """Each takes the place of a column with its name, or else comes last."""
    for name, values in columns.items():
        places = _places(table.schema.names, name)
        if places:
            table = table.set_column(places[0], name, pa.array(values))
        else:
            table = table.append_column(name, pa.array(values))
    return table


def amounts(values: Array, argument: str, minimum: float = -_MAX_AMOUNT) -> Array:
    """As float64. Every value must be a finite number, at least `minimum`."""
    if values.dtype.kind in "biuf":
        numbers = values.astype(np.float64)
    else:
        numbers = np.array(list(map(_number, values.tolist())), np.float64)
    for row in np.flatnonzero(~((numbers >= minimum) & (numbers <= _MAX_AMOUNT)))[:1]:
        wanted = "a finite number, 0 or more" if minimum == 0 else "a finite number"
        if np.isfinite(numbers[row]) and abs(numbers[row]) > _MAX_AMOUNT:
            wanted = f"within {_MAX_AMOUNT:g} of 0; scale the values down"
        raise UserError(f"{argument}, row {row + 1:,}: {shown(values[row])} is not {wanted}")
    return numbers


def shown(value: Any) -> str:
    return f"'{shortened(value, 40)}'" if isinstance(value, str) else shortened(str(value), 40)


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return np.nan


def _table_of(data: Any) -> tuple[pa.Table, bool]:
    """The table, and whether its columns had names."""
    if hasattr(data, "toarray"):
        raise TypeError(
            "X: a sparse matrix is not supported. Pass the ids themselves, without one-hot encoding"
        )
    is_frame = hasattr(data, "iloc") or hasattr(data, "__arrow_c_stream__")
    if hasattr(data, "__array__") and not is_frame:
        data = np.asanyarray(data)
    if isinstance(data, np.ndarray) and data.dtype.kind == "c":
        raise UserError("X: Complex data not supported; give the two parts as columns")
    if isinstance(data, np.ndarray) and data.ndim == 1 and not data.dtype.names:
        raise UserError(
            "X: has one dimension. Reshape your data, to (-1, 1) if it is a column, or to (1, -1) "
            "if it is a row"
        )
    table = as_table(data)
    if table.num_columns == 0 or table.num_rows == 0:
        raise UserError(f"X: has no {'rows' if table.num_columns else 'columns'}")
    if hasattr(data, "iloc") and list(data) == list(range(table.num_columns)):
        return table.rename_columns([f"x{place}" for place in data]), False  # As an array's.
    if isinstance(data, list | tuple):
        return table, isinstance(data[0], Mapping)
    return table, not isinstance(data, np.ndarray) or bool(data.dtype.names)


def _column(table: pa.Table, given: Any, argument: str) -> Column | None:
    if given is None:
        return None
    if isinstance(given, str):
        if len(places := _places(table.schema.names, given)) != 1:
            raise UserError(
                f"{argument}: X has {'several columns' if places else 'no column'} {shown(given)}. "
                f"It has {format_names(table.schema.names, 45)}."
            )
        return Column(np.asarray(table.column(places[0])), table.schema.names[places[0]], True)
    # NumPy would turn a list of words and a NaN into words.
    has_words = isinstance(given, list | tuple) and any(isinstance(item, str) for item in given)
    values = np.asarray(given, object if has_words else None)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise UserError(f"{argument}: must have one value a row, but has the shape {values.shape}")
    if len(values) != table.num_rows:
        raise UserError(f"{argument}: has {len(values):,} rows, and X has {table.num_rows:,}")
    name = getattr(given, "name", None)
    return Column(values, name if isinstance(name, str) else None)


def _places(names: Collection[str], name: str) -> list[int]:
    return [place for place, other in enumerate(names) if normalized(other) == normalized(name)]
