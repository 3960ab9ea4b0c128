"""Columns that are in the names of folders, such as `site=0/`, as Hive and Spark write them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from keyrow._base import _core
from keyrow._base.arrow import text_array
from keyrow._readers.logs.columns import positions_by_name
from keyrow._readers.logs.formats.log_file import Block, LogFile
from keyrow._readers.logs.hints import Hints
from keyrow._readers.logs.names import normalized
from keyrow._readers.logs.rows import Array

_NULL = "__HIVE_DEFAULT_PARTITION__"


def partitions_of(paths: Sequence[Path], hints: Hints) -> list[dict[str, str]]:
    """Each file's partition values, for the columns that differ between files or are wanted."""
    found = [_in_path(path) for path in paths]
    names = [
        name
        for name in dict.fromkeys(name for values in found for name in values)
        if hints.is_known(name) or len({values.get(name) for values in found}) > 1
    ]
    return [{name: values.get(name, "") for name in names} for values in found]


def _in_path(path: Path) -> dict[str, str]:
    pairs = (part.partition("=") for part in path.absolute().parent.parts)
    return {
        unquote(name): "" if value == _NULL else unquote(value)
        for name, sign, value in pairs
        if name and sign
    }


def _repeated(cell: bytes, rows: int) -> pa.Array:
    return text_array(np.arange(rows + 1) * len(cell), cell * rows)


class PartitionedFile:
    """A file with its partition columns appended, unless it has columns of those names."""

    def __init__(self, file: LogFile, partition: Mapping[str, str]) -> None:
        existing = positions_by_name(file)
        added = {name: cell for name, cell in partition.items() if normalized(name) not in existing}
        self._file, self._cells = file, [cell.encode(errors="replace") for cell in added.values()]
        self.path, self.unit, self.separator = file.path, file.unit, file.separator
        self.names, self.written_names = (*file.names, *added), (*file.written_names, *added)
        self.declared = file.declared
        self.decimals = (*file.decimals, *[_core.Decimal.POINT] * len(added))

    def blocks(self, wanted: Sequence[int], offset: int = 0, line: int = 0) -> Iterator[Block]:
        inner = [position for position in wanted if position < len(self._file.names)]
        for block in self._file.blocks(inner, offset, line):
            yield replace(block, cells=partial(self._all, block, wanted))

    def _all(
        self, block: Block, wanted: Sequence[int], rows: Array | None = None
    ) -> list[pa.Array]:
        file_cells, first = iter(block.cells(rows)), len(self._file.names)
        count = len(block.lines if rows is None else rows)
        return [
            next(file_cells)
            if position < first
            else _repeated(self._cells[position - first], count)
            for position in wanted
        ]
