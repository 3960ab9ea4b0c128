"""A classifier's two labels, as the user has them and as a run keeps them."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from keyrow._api.estimators.inputs import Array, amounts, shown
from keyrow._base.errors import UserError
from keyrow._readers.logs.cells import labels_in
from keyrow._readers.logs.labels import classes_in
from keyrow._runs.record import Record


@dataclass(frozen=True)
class Classes:
    values: Array  # The negative label, and then the positive one.
    threshold: float | None = None  # From which a number in `y` is the positive label.
    are_from_files: bool = False  # If so, they may be spelled in any way that a file may.

    @staticmethod
    def found_in(labels: Array, argument: str, positive: Any, may_lack_one: bool) -> "Classes":
        values = _distinct(labels, argument)[0]
        if labels.dtype.kind != "O":
            values = values.astype(labels.dtype)
        values = np.sort(values)
        if len(values) > 2:
            is_continuous = values.dtype.kind == "f" and bool((values % 1).any())
            listed = ", ".join(map(shown, values[:5].tolist())) + ", ..." * (len(values) > 5)
            raise UserError(
                f"Only binary classification is supported. {argument} has {len(values):,} "
                f"{'continuous values' if is_continuous else 'classes'}: {listed}."
                + " For numbers, threshold=X makes two classes, and kr.Regressor predicts them."
                * (values.dtype.kind != "O" and values.dtype.kind != "U")
            )
        if len(values) < 2 and may_lack_one and values.tolist() in ([0], [1]):
            values = np.array([0, 1], values.dtype)
        if len(values) < 2:
            remedy = "name both with classes=" if may_lack_one else "there is nothing to learn"
            raise UserError(f"{argument}: has only one class, {shown(values[0])}; {remedy}")
        if positive is None:
            return Classes(values)
        for order in (values, values[::-1]):
            if (value := order.tolist()[1]) == positive or str(value) == str(positive):
                return Classes(order)
        raise UserError(f"positive: {shown(positive)} is {Classes(values)._neither()}")

    @staticmethod
    def of(record: Record) -> "Classes":
        saved, conventions = record.estimator, record.columns.conventions
        if "classes" in saved:
            return Classes(np.array(saved["classes"], saved["dtype"]), conventions.threshold)
        values = np.array(conventions.classes or (0, 1), object)
        for kind in (np.int64, np.float64):
            with suppress(ValueError, OverflowError):
                if np.isfinite(numbers := values.astype(kind)).all():
                    return Classes(numbers, conventions.threshold, True)
        return Classes(values, None, True)

    @property
    def is_ascending(self) -> bool:
        return bool(self.values[0] < self.values[1])

    def noted_in(self, record: Record) -> Record:
        """A record that gives these classes back, and by which the commands read them in files."""
        texts = tuple(map(str, self.values.tolist()))
        are_plain = labels_in(texts).tolist() in ([0, 1], [-1, 1])
        conventions = replace(
            record.columns.conventions, classes=() if are_plain else texts, threshold=self.threshold
        )
        saved = {"classes": self.values.tolist(), "dtype": self.values.dtype.str}
        return replace(
            record,
            columns=replace(record.columns, conventions=conventions),
            estimator=record.estimator | saved,
        )

    def encoded(self, labels: Array, argument: str = "y") -> Array:
        """1 for the positive class, and 0 for the other."""
        if self.threshold is not None and labels.dtype.kind != "b":
            return (amounts(labels, argument) >= self.threshold).astype(np.int64)
        values, indices = _distinct(labels, argument)
        places = dict(zip(self.values.tolist(), (0, 1), strict=True))
        codes = np.array([places.get(value, np.nan) for value in values.tolist()])
        if self.are_from_files:
            codes = np.where(np.isnan(codes), self._as_in_files(values), codes)
        for row in np.flatnonzero(np.isnan(codes)[indices])[:1]:
            raise UserError(
                f"{argument}, row {row + 1:,}: {shown(labels[row])} is {self._neither()}"
            )
        return np.asarray(codes.astype(np.int64)[indices])

    def _as_in_files(self, values: Array) -> Array:
        texts = list(map(str, values.tolist()))
        if self.values.tolist() != [0, 1]:
            return classes_in(texts, list(map(str, self.values.tolist())))
        codes = labels_in(texts)
        negative = 0 if (codes == 0).any() else -1
        return np.select([codes == 1, codes == negative], [1, 0], np.nan)

    def _neither(self) -> str:
        return "neither {} nor {}".format(*map(shown, self.values.tolist()))


def _distinct(labels: Array, argument: str) -> tuple[Array, Array]:
    """The values, and each label's index among them."""
    try:
        encoded = pa.array(labels, from_pandas=True).dictionary_encode()
    except (pa.ArrowException, OverflowError, TypeError):
        encoded = None
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.combine_chunks()
    if encoded is not None and encoded.null_count:
        row = int(np.asarray(encoded.is_null()).argmax())
        raise UserError(f"{argument}, row {row + 1:,}: the label is missing (None or NaN)")
    values = None if encoded is None else np.asarray(encoded.dictionary)
    if values is None or not (values.dtype.kind in "biuf" or isinstance(values[0], str)):
        raise UserError(f"{argument}: the labels must be all numbers, all booleans or all text")
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise UserError(f"{argument}: a label is infinite")
    return values, np.asarray(encoded.indices)
