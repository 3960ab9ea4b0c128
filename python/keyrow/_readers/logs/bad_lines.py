"""Finds the bad lines of a log, and raises an error or skips them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from keyrow._base.errors import UserError
from keyrow._base.escaping import shortened
from keyrow._readers.logs.cells import is_binary
from keyrow._readers.logs.formats.log_file import changed_while_read
from keyrow._readers.logs.labels import RATINGS_ADVICE, two_classes_advice
from keyrow._readers.logs.parsing import MISSING_NUMBER, Parsed
from keyrow._readers.logs.rows import Array, Rows

_NONE = np.empty(0, np.int64)


class Validated(NamedTuple):
    """A block, without its bad lines."""

    rows: Rows
    gaps: Array  # For each skipped line, the number of valid rows before it.
    bad_lines: Array  # The numbers of those that were skipped for a cell, not for their shape.


class LineValidator:
    """Validates parsed blocks, which it must be given in file order, and counts the skipped
    lines."""

    def __init__(self, labelled: bool, skips: bool | None) -> None:
        """`skips` is `None` where the user has no option to skip, so errors suggest none."""
        self._labelled, self._skips = labelled, skips
        self.negative: int | None = None  # The negative label, 0 or -1, once one was seen.
        self.skipped = 0
        self.first_skipped: str | None = None
        self.advice = ""  # What to do about that line, besides correcting it.
        self._counted = (0, 0)  # The last file and line that `skipped` includes.
        self._labels = self._graded = 0  # Counts of all labels, and of those of a further class.

    def validate(self, number: int, parsed: Parsed) -> Validated:
        """`number` is the file's index."""
        rows, block, gaps = parsed.rows, parsed.block, _NONE
        _reject_ambiguous(parsed)
        bad_labels = self._bad_labels(parsed)
        bad = bad_labels.copy()
        if rows.weights is not None:
            bad |= ~(rows.weights >= 0)
        if not np.isfinite(rows.dense).all():
            for row, place in np.argwhere(np.isinf(rows.dense))[:1]:
                raise _ambiguous(parsed, row, parsed.parser.column_of(place))
            bad |= np.isnan(rows.dense).any(1)
        if block.broken or bad.any():
            lines = sorted([*(line for line, _ in block.broken), *block.lines[bad].tolist()])
            if self.first_skipped is None:
                self._reject_or_note(*self._first_error(parsed, bad, bad_labels))
            self.skipped += sum((number, line) > self._counted for line in lines)
            self._counted = max(self._counted, (number, lines[-1]))
            rows, gaps = rows[np.flatnonzero(~bad)], np.searchsorted(block.lines[~bad], lines)
        return Validated(_finished(parsed, rows), gaps, block.lines[bad])

    def _bad_labels(self, parsed: Parsed) -> Array:
        labels, conventions = parsed.rows.labels, parsed.parser.columns.conventions
        if not self._labelled:
            return np.zeros(len(labels), np.bool_)
        if conventions.classes:
            self._reject_further_classes(parsed)
        if conventions.is_regression or conventions.classes:
            return np.asarray(np.isnan(labels))
        self._reject_ratings(parsed)
        if self.negative is None:
            self.negative = 0 if (labels == 0).any() else -1 if (labels == -1).any() else None
        for row in np.flatnonzero(labels == 0)[:1] if self.negative == -1 else ():
            raise UserError(
                f"{parsed.describe(row, 0)} is a third label after -1 and 1. If -1 marks rows "
                "without a label, remove those; otherwise correct this line."
            )
        return np.asarray((labels != 1) & (labels != (self.negative or 0)))

    def _reject_further_classes(self, parsed: Parsed) -> None:
        """Raises if other labels are too common to be slips: skipping would drop a whole class."""
        others = np.flatnonzero(parsed.has_other_class)
        self._labels, self._graded = self._labels + len(parsed.rows), self._graded + len(others)
        if len(others) and self._graded > max(self._labels / 20, 2):
            raise UserError(
                f"{parsed.describe(others[0], 0)} {_not_a_class(parsed)}. A label has two values; "
                "if this one marks rows without a label, name it with --missing."
            )

    def _reject_ratings(self, parsed: Parsed) -> None:
        """Raises if the labels look like ratings: skipping all but 0 and 1 would keep only the
        worst ratings, as clicks."""
        sizes = np.abs(parsed.rows.labels)
        graded = np.flatnonzero((sizes > 0) & (sizes != 1))
        self._labels, self._graded = self._labels + len(sizes), self._graded + len(graded)
        is_majority = self._graded > max(self._labels / 2, int(bool(self._skips)))
        is_common = self._graded > max(self._labels / 20, 2) or len(graded) >= 50
        if (
            len(graded)
            and self._skips is not None
            and (is_majority or (is_common and not self._skips))
        ):
            advice = _label_advice(parsed, is_number=True)
            raise UserError(f"{parsed.describe(graded[0], 0)} is not 0 or 1.{advice}")

    def _first_error(self, parsed: Parsed, bad: Array, bad_labels: Array) -> tuple[str, str]:
        """A message about the block's first bad line, and any advice besides fixing or skipping
        it."""
        block, row = parsed.block, int(bad.argmax()) if bad.any() else None
        if row is None or (block.broken and block.broken[0][0] < block.lines[row]):
            line, why = block.broken[0]
            return f"{parsed.parser.file.path}, line {line}, {why}", ""
        if not bad_labels[row]:
            weights, at = parsed.rows.weights, parsed.parser.weight_column
            if weights is not None and at is not None and not weights[row] >= 0:
                return f"{parsed.describe(row, at)} is not a weight: a finite number, 0 or more", ""
            column = parsed.parser.column_of(int(np.isnan(parsed.rows.dense[row]).argmax()))
            if (width := parsed.parser.width_of(column)) is not None:
                return f"{parsed.describe(row, column)} is not a list of {width} finite numbers", ""
            advice = " If it marks a missing number, name it with --missing; for ids, use --sparse."
            return f"{parsed.describe(row, column)} is neither a finite number nor empty", advice
        cell, label = parsed.describe(row, 0), parsed.rows.labels[row]
        if parsed.parser.columns.is_regression:
            return f"{cell} is not a finite number, which a regression's label must be", ""
        if parsed.parser.columns.conventions.classes:
            return f"{cell} {_not_a_class(parsed)}", ""
        if label == -1:
            return f"{cell} is a third label after 0 and 1; it may mark a row that has none", ""
        if parsed.parser.columns.conventions.threshold is not None:
            return f"{cell} is not a number that --threshold can judge", ""
        advice = "" if self._skips is None else _label_advice(parsed, not np.isnan(label))
        return f"{cell} is not a label: 0 or 1, -1 or 1, true or false, yes or no", advice

    def _reject_or_note(self, what: str, advice: str) -> None:
        if self._skips is None:
            raise UserError(f"{what}. Correct it.")
        if not self._skips:
            raise UserError(
                f"{what}. Correct it, or skip such lines with --skip-bad-lines.{advice}"
            )
        self.first_skipped, self.advice = what, advice


def known_valid(parsed: Parsed) -> Rows:
    """For rows that an earlier pass has validated. They may come in any order, on any thread."""
    rows, columns = parsed.rows, parsed.parser.columns
    is_label = np.isfinite if columns.is_regression else is_binary
    if not (
        (columns.label is None or is_label(rows.labels).all())
        and (rows.weights is None or np.isfinite(rows.weights).all() & (rows.weights >= 0).all())
        and np.isfinite(rows.dense).all()
    ):
        raise changed_while_read(parsed.parser.file.path)
    return _finished(parsed, rows)


def _finished(parsed: Parsed, rows: Rows) -> Rows:
    """Valid rows as a model takes them."""
    if parsed.parser.columns.conventions.missing_is_nan:
        np.putmask(rows.dense, rows.dense == MISSING_NUMBER, np.nan)
    labels = rows.labels if parsed.parser.columns.is_regression else np.maximum(rows.labels, 0)
    return replace(rows, labels=labels.astype(np.float32))


def _reject_ambiguous(parsed: Parsed) -> None:
    for values, column in (
        (parsed.rows.labels, 0),
        (parsed.rows.weights, parsed.parser.weight_column),
    ):
        if values is not None and column is not None:
            for row in np.flatnonzero(np.isinf(values))[:1]:
                raise _ambiguous(parsed, row, column)


def _ambiguous(parsed: Parsed, row: int, column: int) -> UserError:
    return UserError(
        f"{parsed.describe(row, column)} is ambiguous: a fraction, or thousands? Name the decimal "
        "mark with --decimal."
    )


def _not_a_class(parsed: Parsed) -> str:
    negative, positive = map(shortened, parsed.parser.columns.conventions.classes)
    return f"is neither '{positive}' nor '{negative}'" if negative else f"is not '{positive}'"


def _label_advice(parsed: Parsed, is_number: bool) -> str:
    file, columns = parsed.parser.file, parsed.parser.columns
    classes = two_classes_advice(file, columns.label or "", columns.conventions)
    return "".join(f" {advice}" for advice in (classes, is_number and RATINGS_ADVICE) if advice)
