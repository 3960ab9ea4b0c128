"""From a block's cells to rows, and what is wrong with them."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from keyrow import _core
from keyrow._columns import text_column
from keyrow._errors import UserError
from keyrow.data._logs.block import Block, LogFile
from keyrow.data._logs.columns import Columns
from keyrow.data._logs.rows import Array, Rows


@dataclass(frozen=True)
class Parsed:
    """A bad cell is NaN here, an ambiguous one infinite, and a label may be -1."""

    file: LogFile
    block: Block
    positions: list[int]
    cells: list[pa.Array]
    rows: Rows

    def error(self, row: int, column: int, fault: str) -> str:
        """`column` counts among those that are read."""
        position = self.positions[column]
        cell = (self.cells[column][row].as_py() or b"").decode(errors="backslashreplace")
        return (
            f"{self.file.path}, {self.file.unit} {self.block.lines[row]}, column {position + 1} "
            f"({self.file.names[position]}): {cell[:40] + '...' * (len(cell) > 40)!r} {fault}"
        )


def parse(
    file: LogFile, block: Block, positions: list[int], columns: Columns, logarithm: bool
) -> Parsed:
    """May run on any thread."""
    cells, count = block.cells(), len(block.lines)
    texts = [
        text_column(column, file.decimals[at]) for column, at in zip(cells, positions, strict=True)
    ]
    labels = np.full(count, np.nan, np.float32)
    if columns.label is not None:
        _core.read_labels(texts.pop(0), labels)
    dense = np.empty((count, len(columns.dense)), np.float32)
    _core.read_numbers(texts[: len(columns.dense)], logarithm, dense)
    ids, keys = texts[len(columns.dense) :], np.empty((len(columns.sparse), count), np.int64)
    jagged = set(_core.read_ids(ids, keys))
    bags = {}
    for feature, name in enumerate(columns.sparse):
        if name in columns.bags or feature in jagged:
            ends = np.zeros(count + 1, np.int64)
            values = _core.read_bags(ids[feature], name in columns.bags, ends[1:])
            bags[feature] = pa.LargeListArray.from_arrays(ends, values)
    return Parsed(file, block, positions, cells, Rows(labels, dense, keys, bags))


class Judge:
    """Sees the blocks in order, and refuses or drops their bad lines."""

    def __init__(self, labelled: bool, skips: bool | None) -> None:
        """`skips` is `None` where there is no such choice."""
        self._labelled, self._skips = labelled, skips
        self.negative: int | None = None  # The label beside 1, once it is known: 0 or -1.
        self.skipped = 0
        self.first_skipped: str | None = None
        self._counted = (0, 0)  # The file and line up to which `skipped` goes.

    def sound_rows(self, number: int, parsed: Parsed) -> Rows:
        """`number` is that of the file."""
        rows, block = parsed.rows, parsed.block
        bad_labels = self._bad_labels(parsed)
        bad = bad_labels.copy()
        if not np.isfinite(rows.dense).all():
            for row, column in np.argwhere(np.isinf(rows.dense))[:1]:
                fault = (
                    "is ambiguous: a fraction, or thousands? Name the decimal mark with --decimal."
                )
                raise UserError(parsed.error(row, column + self._labelled, fault))
            bad |= np.isnan(rows.dense).any(1)
        if block.broken or bad.any():
            self._note(number, parsed, bad, bad_labels)
            rows = rows[np.flatnonzero(~bad)]
        np.maximum(rows.labels, 0, out=rows.labels)
        return rows

    def _bad_labels(self, parsed: Parsed) -> Array:
        labels = parsed.rows.labels
        if not self._labelled:
            return np.zeros(len(labels), np.bool_)
        if self.negative is None:
            self.negative = 0 if (labels == 0).any() else -1 if (labels == -1).any() else None
        for row in np.flatnonzero(labels == 0)[:1] if self.negative == -1 else ():
            fault = (
                "is a third label after -1 and 1. If -1 marks rows without a label, remove those; "
                "otherwise correct this line."
            )
            raise UserError(parsed.error(row, 0, fault))
        return np.asarray((labels != 1) & (labels != (self.negative or 0)))

    def _note(self, number: int, parsed: Parsed, bad: Array, bad_labels: Array) -> None:
        block = parsed.block
        faults = [
            (line, f"{parsed.file.path}, line {line}, {why}") for line, why in block.broken[:1]
        ]
        for row in np.flatnonzero(bad)[:1]:
            if not bad_labels[row]:
                column = int(np.isnan(parsed.rows.dense[row]).argmax()) + self._labelled
                message = parsed.error(row, column, "is neither a finite number nor empty")
            elif parsed.rows.labels[row] == -1:
                message = parsed.error(
                    row, 0, "is a third label after 0 and 1; it may mark a row that has none"
                )
            else:
                message = parsed.error(
                    row, 0, "is not a label: 0 or 1, -1 or 1, true or false, yes or no"
                )
            faults.append((int(block.lines[row]), message))
        if not self._skips:
            remedy = "" if self._skips is None else ", or skip such lines with --skip-bad-lines"
            raise UserError(f"{min(faults)[1]}. Correct it{remedy}.")
        self.first_skipped = self.first_skipped or min(faults)[1]
        places = [
            (number, line)
            for line in (*(line for line, _ in block.broken), *block.lines[bad].tolist())
        ]
        self.skipped += sum(place > self._counted for place in places)
        self._counted = max(self._counted, *places)
