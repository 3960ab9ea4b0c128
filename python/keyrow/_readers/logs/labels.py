"""Reads a column of labels: clicks, a regression's numbers, or two named classes."""

import json
import math
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from keyrow._base import _core
from keyrow._base.errors import UserError
from keyrow._base.escaping import shortened
from keyrow._readers.logs.cells import (
    amounts_of,
    are_labels,
    is_list,
    keys_of,
    numbers_in,
    plain_labels_of,
)
from keyrow._readers.logs.columns import positions_in
from keyrow._readers.logs.conventions import Conventions
from keyrow._readers.logs.formats.log_file import Block, LogFile, text_of
from keyrow._readers.logs.rows import Array
from keyrow._readers.logs.slices import gather_slices, local_slice
from keyrow._readers.ranks import current_ranks

RATINGS_ADVICE = (
    "For ratings or counts, --threshold X makes X and above a click, and --task regression "
    "predicts the number itself."
)
_MAX_SPELLINGS = 1000  # The most frequent ones of a block, which may count as the two classes.


def labels_of(column: pa.Array, rules: _core.CellRules, conventions: Conventions) -> Array:
    """NaN for a cell that is no label. Plain labels may be any number, and those of a regression
    are infinite where the decimal mark is ambiguous."""
    if conventions.is_regression:
        return amounts_of(column, rules)
    if conventions.classes:
        texts, indices = _spellings(column, rules)
        return np.append(classes_in(texts, conventions.classes), np.nan)[indices]
    labels, threshold = plain_labels_of(column, rules), conventions.threshold
    return labels if threshold is None else np.where(np.isnan(labels), labels, labels >= threshold)


def classes_in(texts: Sequence[str], classes: Sequence[str]) -> Array:
    """Each text's index in `classes`, or NaN."""
    places = {value: place for place, value in enumerate(_values(classes)) if value != ""}
    return np.array([places.get(value, np.nan) for value in _values(texts)], np.float64)


def is_same_class(text: str, other: str) -> bool:
    return len(set(_values([text, other]))) == 1


def with_classes(
    conventions: Conventions, positive: str | None, files: Iterable[LogFile], label: str
) -> Conventions:
    """Adds the classes, of which the user has named one. The other is the most frequent value
    besides it where they first meet, or empty if the log has no other."""
    known = conventions.classes
    if positive is not None and not (known and is_same_class(positive, known[1])):
        known = ("", positive)
    elif not known or known[0]:
        return conventions
    values: list[str] = []
    for values in _values_so_far(files, label, conventions):
        is_positive = classes_in(values, known) == 1
        if is_positive.any() and not is_positive.all():
            classes = values[is_positive.argmin()], values[is_positive.argmax()]
            return replace(conventions, classes=classes)
        if len(values) > _MAX_SPELLINGS:
            break
    if values and not any(classes_in(values, known) == 1):
        raise UserError(
            f"--positive: no label in the column {shortened(label)} is '{shortened(known[1])}'. "
            f"It holds {_listed(values)}."
        )
    return replace(conventions, classes=known)


def two_classes_advice(file: LogFile, label: str, conventions: Conventions) -> str | None:
    """What to do about labels that are not 0 and 1, if the file starts with just two values."""
    found = next((v for v in _values_so_far([file], label, conventions) if len(v) > 1), [])
    if len(found) != 2 or are_labels(found):
        return None
    first, second = map(shortened, found)
    return (
        f"The labels are '{first}' and '{second}': name the one to predict, as in "
        f"--positive '{second}'."
    )


def _values_so_far(
    files: Iterable[LogFile], label: str, conventions: Conventions
) -> Iterator[list[str]]:
    """After each block, one spelling of each value that the labels have had, the most frequent
    first."""
    counts: Counter[str | float] = Counter()
    spelled: dict[str | float, str] = {}
    for file in files:
        [position] = positions_in(file, [label])
        rules = conventions.rules(conventions.decimal_in(file, position))
        for block in file.blocks([position]):
            texts, sizes = _counted_spellings(file, block, rules)
            for text, value, size in zip(texts, _values(texts), sizes, strict=True):
                counts[value] += size
                spelled.setdefault(value, text)
            yield [spelled[value] for value, _ in counts.most_common()]


def _counted_spellings(
    file: LogFile, block: Block, rules: _core.CellRules
) -> tuple[list[str], list[int]]:
    """Under several ranks, a spelling comes once for each slice that has it."""
    ranks = current_ranks()
    texts, indices = _spellings(local_slice(block, ranks).cells()[0], rules)
    sizes = np.bincount(indices, minlength=len(texts))[: len(texts)]
    parts = gather_slices(
        ranks, file, block, [np.frombuffer(json.dumps(texts).encode(), np.uint8), sizes]
    )
    return (
        [text for listed, _ in parts for text in json.loads(listed.tobytes())],
        [size for _, counts in parts for size in counts.tolist()],
    )


def _spellings(column: pa.Array, rules: _core.CellRules) -> tuple[list[str], Array]:
    """The distinct cells in the order of their first rows, and each cell's index among them. That
    of a missing cell is past the end."""
    if is_list(column):
        return [], np.zeros(len(column), np.int64)
    keys, firsts, inverse, counts = np.unique(keys_of(column, rules)[0], True, True, True)
    kept = np.argsort(-counts, kind="stable")[:_MAX_SPELLINGS]
    kept = kept[keys[kept] != rules.missing_key]
    kept = kept[np.argsort(firsts[kept])]
    indices = np.full(len(keys), len(kept))
    indices[kept] = np.arange(len(kept))
    return [text_of(column[row]).strip() for row in firsts[kept].tolist()], indices[inverse]


def _values(texts: Sequence[str]) -> list[str | float]:
    """What labels are compared by: numbers by value, and words without case and spacing."""
    return [
        " ".join(unicodedata.normalize("NFKC", text).casefold().split())
        if not math.isfinite(number)
        else float(np.float32(number) if number % 1 else number)
        for text, number in zip(texts, numbers_in(texts, missing=np.nan).tolist(), strict=True)
    ]


def _listed(values: Sequence[str]) -> str:
    shown = ", ".join(f"'{shortened(value, 40)}'" for value in values[:5])
    return shown + " and others" * (len(values) > 5)
