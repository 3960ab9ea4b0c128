"""Names the columns of a file that has no header, and checks its cells against those names."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from keyrow._base.errors import UserError
from keyrow._readers.logs.cells import are_labels, is_binary, labels_in, numbers_in
from keyrow._readers.logs.columns import Columns
from keyrow._readers.logs.conventions import Conventions
from keyrow._readers.logs.hints import Hints
from keyrow._readers.logs.labels import classes_in
from keyrow._readers.logs.names import CRITEO_DENSE, CRITEO_SPARSE, normalized, position_in

_CRITEO = ("label", *CRITEO_DENSE, *CRITEO_SPARSE)
_MIN_ROWS_TO_DECIDE = 10  # Fewer can look like labels by chance.

Cells = Sequence[Sequence[str]]  # Column by column.


def expects_no_header(hints: Hints) -> bool:
    """Whether the wanted columns have the default names of a headerless file."""
    return _is_by_position(hints) or _is_criteo(hints)


def layout_of(
    path: Path, rows: Sequence[Sequence[str]], width: int, hints: Hints
) -> tuple[str, ...]:
    columns = [[row[i].strip() for row in rows] for i in range(width)]
    if _is_by_position(hints):
        earlier = hints.earlier
        return _numbered(width) if earlier is None else _as_trained(path, columns, earlier, hints)
    if width == len(_CRITEO) + 1 and not any(columns[-1]):
        names: tuple[str, ...] = (*_CRITEO, "")
    elif width in (len(_CRITEO), len(_CRITEO) - 1):
        names = _CRITEO[-width:]
    else:
        return _numbered(width)
    if (mismatch := _criteo_mismatch(names, columns, hints)) is None:
        return names
    if _is_criteo(hints):
        raise UserError(f"{path}: has no header, and is no Criteo log: {mismatch}. Add a header.")
    return _numbered(width)


def _is_by_position(hints: Hints) -> bool:
    return any(position_in(name) is not None for name in hints.names)


def _is_criteo(hints: Hints) -> bool:
    return hints.earlier is not None and hints.names <= set(map(normalized, _CRITEO))


def _numbered(width: int) -> tuple[str, ...]:
    return tuple(f"column{i}" for i in range(1, width + 1))


def _criteo_mismatch(names: Sequence[str], columns: Cells, hints: Hints) -> str | None:
    if names[0] != "label" and _show_labels(columns[0]) and len(set(columns[0])) > 1:
        return "column 1 holds labels, so another column is lacking"
    for position, (name, cells) in enumerate(zip(names, columns, strict=True)):
        filled = [cell for cell in cells if cell]
        if name == "label":
            is_free = not hints.labelled or not hints.has_plain_labels
            bad = ~is_binary(labels_in([] if is_free else filled))
        elif name in CRITEO_DENSE:
            bad = np.isnan(numbers_in(filled))
        else:
            numbers = numbers_in([cell if "." in cell else "" for cell in filled])
            bad = np.nan_to_num(numbers, posinf=0) % 1 != 0
        if bad.sum() > len(bad) / 2:
            return f"column {position + 1} does not hold what {name} would"
    return None


def _as_trained(path: Path, columns: Cells, earlier: Columns, hints: Hints) -> tuple[str, ...]:
    """Names the columns as in training. The file may lack the label, and unused last columns."""
    positions = [position_in(name) for name in [*earlier.used(), *earlier.ignored]]
    trained, width = max(p + 1 for p in [0, *positions] if p is not None), len(columns)
    label = position_in(earlier.label or "")
    layouts, is_unclear = [_numbered(width)], False
    if label is not None and not hints.labelled and label < width < trained:
        without = (*_numbered(trained)[:label], *_numbered(trained)[label + 1 :])[:width]
        has_labels = without[label] not in earlier.conventions.like_labels and _may_be_labels(
            columns[label], earlier.conventions
        )
        layouts.insert(1 if has_labels else 0, without)
        is_unclear = has_labels and len(columns[label]) < _MIN_ROWS_TO_DECIDE
        if has_labels and earlier.is_regression:  # Any column of numbers looks like its labels.
            is_unclear = any((position_in(name) or 0) > label for name in _features(earlier))
    fitting = [
        names
        for names in layouts
        if _fits(dict(zip(names, columns, strict=True)), earlier, hints.labelled)
    ]
    if len(fitting) > 1 and is_unclear:
        scarce = "little" if earlier.is_regression else "few rows"
        raise UserError(
            f"{path}: has no header, and too {scarce} to tell whether it lacks the label or the "
            f"last column. Add a header with the columns' names, among column1 to column{trained}."
        )
    if fitting:
        return fitting[0]
    raise UserError(
        f"{path}: has no header, and its {width} columns do not fit the {trained} that the model "
        f"was trained on. Add a header with their names, column1 to column{trained}."
    )


def _fits(cells: dict[str, Sequence[str]], earlier: Columns, labelled: bool) -> bool:
    if any(name not in cells for name in _features(earlier) if position_in(name) is not None):
        return False
    # Where no label is read, its place may hold anything constant, such as `?`.
    label = [] if labelled else cells.get(normalized(earlier.label or ""), [])
    is_graded = earlier.is_regression or earlier.conventions.threshold is not None
    if not is_graded and len(set(label)) > 3:
        return False
    numbers = (numbers_in(cells.get(normalized(name), [])) for name in earlier.dense)
    return not any(np.isnan(values).sum() > max(len(values) / 2, 1) for values in numbers)


def _features(columns: Columns) -> list[str]:
    return [normalized(name) for name in [*columns.number_sources(), *columns.sparse]]


def _may_be_labels(cells: Sequence[str], conventions: Conventions) -> bool:
    if conventions.is_regression:
        return not np.isnan(numbers_in(cells)).any()
    if conventions.classes:
        return not np.isnan(classes_in(cells, conventions.classes)).any()
    return are_labels(cells)


def _show_labels(cells: Sequence[str]) -> bool:
    return len(cells) >= _MIN_ROWS_TO_DECIDE and are_labels(cells)
