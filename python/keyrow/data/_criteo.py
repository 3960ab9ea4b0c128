"""Streams raw Criteo logs: no header; a label, 13 counts and 26 ids, separated by tabs."""

import sys
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from pyarrow import csv

from keyrow import _core
from keyrow._columns import text_column
from keyrow._errors import UserError
from keyrow._keyed_jagged import KeyedJaggedTensor
from keyrow.data._batch import Batch
from keyrow.data._text_blocks import BLOCK_BYTES, LineTooLongError, read_blocks

DENSE = [f"I{i}" for i in range(1, 14)]
SPARSE = [f"C{i}" for i in range(1, 27)]
_COLUMNS = ["label", *DENSE, *SPARSE]
_LAYOUT = "A raw Criteo line is a label, 13 numbers and 26 ids, separated by tabs, with no header"


@dataclass(frozen=True)
class _Block:
    path: Path
    text: bytes
    first_line: int
    first_row: int  # Over all files.
    counts: _core.LineCounts
    columns: list[str]  # Without "label" if the file has none; "unread" stands for one not wanted.

    @property
    def rows(self) -> int:
        return self.counts.rows

    def before_row(self, row: int) -> _core.LineCounts:
        return _scan(self.text, len(self.columns), row)

    def error(self, row: int, column: int, cell: bytes, rule: str) -> UserError:
        line = self.first_line + self.before_row(row).lines
        shown = cell[:40].decode(errors="backslashreplace") + ("..." if len(cell) > 40 else "")
        remedy = f"{_LAYOUT}." if line == 1 else "Correct or remove the line."
        return UserError(
            f"{self.path}, line {line}, column {column + 1} ({self.columns[column]}): "
            f"{shown!r} is {rule}. {remedy}"
        )


@dataclass(frozen=True)
class _Rows:
    """Parsed rows. All three have one row per sample."""

    labels: torch.Tensor
    dense: torch.Tensor
    keys: torch.Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice) -> "_Rows":
        return _Rows(self.labels[rows], self.dense[rows], self.keys[rows])


class CriteoLog:
    """The rows of some files, one after another. Making it counts them and checks their shape."""

    def __init__(self, paths: Sequence[Path], reads_labels: bool = True) -> None:
        self._paths = list(paths)
        self._reads_labels = reads_labels
        self.rows = self.checksum = 0
        self._totals = [(0, 0)]  # The rows and clicks up to the end of each block.
        for block in self._blocks():
            self.checksum = zlib.crc32(block.text, self.checksum)
            if block.counts.odd_labels and reads_labels:
                _parse(block)  # A bad label should not wait for hours of training to be found.
            self.rows += block.rows
            self._totals.append((self.rows, self._totals[-1][1] + block.counts.clicks))
        if self.rows == 0:
            raise UserError(f"{', '.join(map(str, paths))}: there are no rows. {_LAYOUT}.")

    def click_rate(self, rows: int) -> float:
        """The share of clicks in the first `rows` rows, kept away from 0 and 1. The last of their
        blocks is left out if it is not whole and the others hold most of them."""
        seen, clicks = max(total for total in self._totals if total[0] <= rows)
        if seen < rows / 2:
            block = next(b for b in self._blocks() if b.first_row + b.rows > rows)
            seen, clicks = rows, clicks + block.before_row(rows - seen).clicks
        return (clicks + 0.5) / (seen + 1)

    def batches(self, rows: range, batch_size: int) -> Iterator[Batch]:
        """These rows, in order. The last batch may be short."""
        waiting: list[_Rows] = []
        missing = batch_size
        for parsed in self._parsed(rows):
            start = 0
            while start < len(parsed):
                waiting.append(parsed[start : start + missing])
                start += missing
                missing -= len(waiting[-1])
                if missing == 0:
                    yield _join(waiting)
                    waiting, missing = [], batch_size
        if waiting:
            yield _join(waiting)

    def _parsed(self, rows: range) -> Iterator[_Rows]:
        for block in self._blocks():
            start, stop = rows.start - block.first_row, rows.stop - block.first_row
            if block.rows > max(start, 0):
                yield _parse(block)[max(start, 0) : stop]
            if block.rows >= stop:
                return
        names = ", ".join(map(str, self._paths))
        raise UserError(f"{names}: became shorter while being read; train on a finished copy")

    def _blocks(self) -> Iterator[_Block]:
        row = 0
        for path in self._paths:
            line, columns = 1, None
            try:
                for text in read_blocks(path):
                    columns = columns or self._columns_of(text)
                    counts = _scan(text, len(columns))
                    if counts.broken:
                        raise _broken_line(
                            path, line + counts.lines, text[counts.bytes :], len(columns)
                        )
                    yield _Block(path, text, line, row, counts, columns)
                    line += counts.lines
                    row += counts.rows
            except LineTooLongError:
                raise UserError(
                    f"{path}, line {line}: there is no line feed in {BLOCK_BYTES:,} bytes. "
                    f"{_LAYOUT}."
                ) from None

    def _columns_of(self, text: bytes) -> list[str]:
        if self._reads_labels:
            return _COLUMNS
        tabs = text.lstrip(b"\r\n").partition(b"\n")[0].count(b"\t")
        return _COLUMNS[1:] if tabs == len(_COLUMNS) - 2 else ["unread", *_COLUMNS[1:]]


def _scan(text: bytes, columns: int, most_rows: int = sys.maxsize) -> _core.LineCounts:
    return _core.scan_lines(np.frombuffer(text, np.uint8), columns, most_rows)


def _broken_line(path: Path, number: int, text: bytes, columns: int) -> UserError:
    line = text.partition(b"\n")[0].rstrip(b"\r")
    if b"\r" in line:
        column = line.partition(b"\r")[0].count(b"\t") + 1
        return UserError(
            f"{path}, line {number}, column {column}: there is a carriage return without a line "
            "feed. Save the file with LF or CRLF line ends."
        )
    count = line.count(b"\t") + 1
    remedy = "Correct or remove the line."
    if number == 1:
        hint = "; this file seems to have no labels" if count == len(_COLUMNS) - 1 else ""
        for separator in ",;| " if count == 1 else "":
            if line.count(separator.encode()) >= len(DENSE):
                hint = f"; this file seems to be separated by {separator!r}"
                break
        remedy = f"{_LAYOUT}{hint}."
    return UserError(
        f"{path}, line {number}, column {min(count, columns) + 1}: expected {columns} "
        f"tab-separated columns and found {count}. {remedy}"
    )


def _parse(block: _Block) -> _Rows:
    # Every cell stays text until the engine reads it, so that no id passes through a float.
    table = csv.read_csv(
        pa.BufferReader(block.text),
        csv.ReadOptions(
            column_names=block.columns, use_threads=False, block_size=len(block.text) + 1
        ),
        csv.ParseOptions(delimiter="\t", quote_char=False),
        csv.ConvertOptions(column_types=dict.fromkeys(block.columns, pa.binary())),
    )
    arrays = [column.chunk(0) for column in table.combine_chunks().columns]
    columns = [text_column(array) for array in arrays]
    labels = np.zeros(table.num_rows, np.float32)
    dense = np.empty((table.num_rows, len(DENSE)), np.float32)
    keys = np.empty((len(SPARSE), table.num_rows), np.int64)

    faults, first = [], block.columns.index(DENSE[0])
    if "label" in block.columns and (row := _core.read_labels(columns[0], labels)) is not None:
        faults.append((row, 0, "not a label, which is 0 or 1"))
    if (cell := _core.read_log_counts(columns[first : first + len(DENSE)], dense)) is not None:
        faults.append((cell.row, first + cell.column, "neither a finite number nor empty"))
    if faults:
        row, column, rule = min(faults)
        raise block.error(row, column, arrays[column][row].as_py(), rule)
    _core.read_keys(columns[first + len(DENSE) :], keys)
    return _Rows(torch.from_numpy(labels), torch.from_numpy(dense), torch.from_numpy(keys).T)


def _join(parts: list[_Rows]) -> Batch:
    keys = torch.cat([part.keys.T for part in parts], 1).flatten()
    return Batch(
        KeyedJaggedTensor(SPARSE, keys, lengths=torch.ones(len(keys), dtype=torch.int32)),
        torch.cat([part.labels for part in parts]),
        torch.cat([part.dense for part in parts]),
    )
