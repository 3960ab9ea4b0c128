"""Reads any of a log's columns as the files have them, beside the pass that scores its samples."""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import partial

import numpy as np
import pyarrow as pa
from pyarrow import compute

from keyrow._base.threads import on_reader_threads
from keyrow._readers.logs.columns import positions_in
from keyrow._readers.logs.files import LogFiles
from keyrow._readers.logs.formats.json_lines import JsonFile
from keyrow._readers.logs.formats.log_file import Block, LogFile
from keyrow._readers.logs.formats.parquet import ParquetFile
from keyrow._readers.logs.hints import Hints
from keyrow._readers.logs.partitions import PartitionedFile, partitions_of
from keyrow._readers.logs.raw_cells import JSON_VALUE, TEXT, as_text, from_typed_json, utf8
from keyrow._readers.options import ReadOptions


class RawColumns:
    """A column has its type in Parquet, or is a `JSON_VALUE`, or else `TEXT`. If the files differ
    in that, it is `TEXT`."""

    def __init__(self, files: LogFiles, names: Sequence[str]) -> None:
        self._files = files
        partitions = partitions_of(files.paths, Hints(ReadOptions(ignore=tuple(names))))
        self._sources = [
            _Source(files.file(number), partitions[number], names)
            for number, _ in files.starting_at()
        ]
        first = self._sources[0]
        # Two spellings may name one column.
        self._distinct = sorted(map(first.positions.index, set(first.positions)))
        self.schema = pa.schema(
            (first.file.names[first.positions[i]], _common([s.types[i] for s in self._sources]))
            for i in self._distinct
        )
        self._batches, self._rest = self.batches(), pa.RecordBatch.from_pylist([], self.schema)

    def batches(self) -> Iterator[pa.RecordBatch]:
        """One row for each sample and for each skipped line, in order. A line that cannot be
        divided into cells has nulls."""
        return on_reader_threads(
            partial(self._batch, source, block)
            for source in self._sources
            for block in source.file.blocks([source.positions[i] for i in self._distinct])
        )

    def take(self, rows: int) -> pa.Table:
        """The next rows of `batches`."""
        parts = [self._rest[:rows]]
        while (rows := rows - len(parts[-1])) > 0:
            if (batch := next(self._batches, None)) is None:
                raise self._files.user_error("became shorter while being read; use a finished copy")
            self._rest = batch
            parts.append(batch[:rows])
        self._rest = self._rest[len(parts[-1]) :]
        return pa.Table.from_batches(parts, self.schema)

    def _batch(self, source: "_Source", block: Block) -> pa.RecordBatch:
        columns = []
        for i, cells, field in zip(self._distinct, block.cells(), self.schema, strict=True):
            column = source.restored(i, cells)
            if pa.types.is_null(column.type):
                column = pa.nulls(len(column), field.type)
            columns.append(column if column.type == field.type else as_text(column))
        batch = pa.record_batch(columns, schema=self.schema)
        if not block.broken:
            return batch
        order = np.argsort(np.append(block.lines, [line for line, _ in block.broken]))
        return batch.take(pa.array(order, mask=order >= len(block.lines)))


class _Source:
    """One file, and where it has the columns."""

    def __init__(self, file: LogFile, partition: dict[str, str], names: Sequence[str]) -> None:
        self._width, types = len(file.names), [TEXT] * len(file.names)
        if isinstance(file, ParquetFile | JsonFile):
            file = copy(file)
            file.is_typed = True
            types = file.types if isinstance(file, ParquetFile) else [JSON_VALUE] * self._width
        self._is_json, self._is_parquet = isinstance(file, JsonFile), isinstance(file, ParquetFile)
        self.file = PartitionedFile(file, partition)
        self.positions = positions_in(self.file, names)
        self.types = [types[at] if at < self._width else TEXT for at in self.positions]

    def restored(self, index: int, cells: pa.Array) -> pa.Array:
        """Undoes what the file's format did to the cells of a column."""
        position, separator = self.positions[index], (self.file.separator or "").encode()
        if position >= self._width:
            return utf8(cells)
        if self._is_parquet:
            return cells
        if self._is_json:
            return from_typed_json(cells)
        if len(separator) > 1:  # It was replaced by one byte and spaces, also within quotes.
            padding = b" " * (len(separator) - 1)
            if position > 0:
                cells = compute.replace_substring_regex(
                    cells, b"^" + padding, b"", max_replacements=1
                )
            cells = compute.replace_substring(cells, b"\x1f" + padding, separator)
        return utf8(cells)


def _common(types: list[pa.DataType]) -> pa.DataType:
    """A column of nothing but nulls fits any type."""
    first, *others = [kind for kind in types if not pa.types.is_null(kind)] or types
    return first if all(kind == first for kind in others) else TEXT
