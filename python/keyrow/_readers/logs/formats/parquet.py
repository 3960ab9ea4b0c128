"""A Parquet file, in blocks of a bounded size once decoded."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from keyrow._base import _core
from keyrow._base.arrow import offsets_of
from keyrow._base.errors import UserError
from keyrow._base.escaping import shortened
from keyrow._readers.logs.formats.arrow_types import (
    block_rows,
    declared_types,
    read_column,
    read_rows,
)
from keyrow._readers.logs.formats.log_file import MAX_COLUMNS, Block, too_many_columns
from keyrow._readers.logs.formats.text_stream import file_errors
from keyrow._readers.logs.rows import Array

_BLOCK_BYTES = 32 << 20
_PREFIXED_CELL_BYTES = 32 << 10  # Assumed of cells that share prefixes: nothing states their size.


class ParquetFile:
    unit = "row"
    separator: str | None = None
    is_typed = False  # If so, the cells keep the file's types.

    def __init__(self, path: Path) -> None:
        self.path = path
        with file_errors(path), path.open("rb") as file:
            schema = parquet.read_schema(file)
            self.names = self.written_names = tuple(schema.names)
        self.types: list[pa.DataType] = schema.types
        if len(self.names) > MAX_COLUMNS:
            raise too_many_columns(path)
        self.decimals = (_core.Decimal.LIKELY_POINT,) * len(self.names)
        self.declared = declared_types(schema)
        self._row_bytes: dict[tuple[int, int], float] = {}  # By row group and leaf column.

    def blocks(self, wanted: Sequence[int], offset: int = 0, line: int = 0) -> Iterator[Block]:
        """`offset` counts rows."""
        names = [self.names[i] for i in wanted]
        with file_errors(self.path), self.path.open("rb") as opened:
            file = parquet.ParquetFile(opened, buffer_size=1 << 16, pre_buffer=False)
            name_set, end = set(names), 0
            leaves = [i for i, path in enumerate(file.reader.column_paths) if path[0] in name_set]
            for group in range(file.num_row_groups):
                first, end = end, end + file.metadata.row_group(group).num_rows
                if end <= max(first, offset):
                    continue
                self._measure(opened, file.metadata, group, leaves)
                row_bytes = 1 + sum(self._row_bytes[group, leaf] for leaf in leaves)
                size = int(min(block_rows(len(names)), _BLOCK_BYTES / row_bytes))
                for batch in file.iter_batches(max(size, 1), [group], names, use_threads=False):
                    start, first = max(first, offset), first + len(batch)
                    if start < first:
                        cells = partial(self._cells, batch[start - first :], names)
                        yield Block(start, start, np.arange(start, first) + 1, [], cells)

    def _measure(
        self, opened: BinaryIO, metadata: parquet.FileMetaData, group: int, leaves: list[int]
    ) -> None:
        """Estimates the decoded bytes per row. In the file, a few bytes may stand for any number of
        copies of a dictionary's longest text."""
        rows = metadata.row_group(group)
        chunks = {
            leaf: rows.column(leaf) for leaf in leaves if (group, leaf) not in self._row_bytes
        }
        for leaf, chunk in chunks.items():
            cell_bytes = max(metadata.schema.column(leaf).length, 8)
            if "DELTA_BYTE_ARRAY" in chunk.encodings:
                cell_bytes = _PREFIXED_CELL_BYTES
            elif chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page:
                cell_bytes += _longest_in_dictionary(opened, metadata, group, leaf)
            total = chunk.num_values * cell_bytes + chunk.total_uncompressed_size
            self._row_bytes[group, leaf] = total / rows.num_rows

    def _cells(
        self, batch: pa.RecordBatch, names: list[str], rows: Array | None = None
    ) -> list[pa.Array]:
        return read_rows(partial(self._read, names), batch, rows)

    def _read(self, names: list[str], batch: pa.RecordBatch) -> list[pa.Array]:
        counts = Counter(batch.schema.names)
        for name in (name for name in names if counts[name] > 1):
            raise UserError(
                f"{self.path}: column '{shortened(name)}' is there twice; leave it out with "
                "--ignore"
            )
        if self.is_typed:
            return list(map(batch.column, names))
        return [read_column(batch.column(name), self.path, name) for name in names]


def _longest_in_dictionary(
    opened: BinaryIO, metadata: parquet.FileMetaData, group: int, leaf: int
) -> int:
    """The length of the longest entry. Reading the first value loads the whole dictionary."""
    path = metadata.schema.column(leaf).path
    file = parquet.ParquetFile(
        opened, metadata=metadata, read_dictionary=[path], buffer_size=1 << 16, pre_buffer=False
    )
    for batch in file.reader.iter_batches(256, [group], [leaf], use_threads=False):
        column = batch.column(0)
        while hasattr(column, "values") or hasattr(column, "storage"):
            column = column.values if hasattr(column, "values") else column.storage
        if not pa.types.is_dictionary(column.type):
            break
        if len(column.dictionary):
            return int(np.diff(offsets_of(column.dictionary)).max())
    return 0
