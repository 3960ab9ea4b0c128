"""An Arrow table in memory, read as if it were a Parquet file."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from keyrow._base import _core
from keyrow._readers.logs.formats.arrow_types import (
    block_rows,
    declared_types,
    read_chunks,
    read_rows,
)
from keyrow._readers.logs.formats.log_file import MAX_COLUMNS, Block, too_many_columns
from keyrow._readers.logs.rows import Array
from keyrow._readers.options import FRAME


class FrameFile:
    unit = "row"
    separator: str | None = None

    def __init__(self, table: pa.Table) -> None:
        self.path, self._table = FRAME, table
        self.names = self.written_names = tuple(table.schema.names)
        if len(self.names) > MAX_COLUMNS:
            raise too_many_columns(self.path)
        self.decimals = (_core.Decimal.LIKELY_POINT,) * len(self.names)
        self.types: list[pa.DataType] = table.schema.types
        self.declared = declared_types(table.schema)

    def blocks(self, wanted: Sequence[int], offset: int = 0, line: int = 0) -> Iterator[Block]:
        """`offset` counts rows."""
        size = block_rows(len(wanted))
        for start in range(offset, len(self._table), size):
            stop = min(start + size, len(self._table))
            cells = partial(self._cells, start, stop, wanted)
            yield Block(start, start, np.arange(start + 1, stop + 1), [], cells)

    def _cells(
        self, start: int, stop: int, wanted: Sequence[int], rows: Array | None = None
    ) -> list[pa.Array]:
        table = self._table.select(wanted).slice(start, stop - start)
        return read_rows(partial(self._read, wanted), table, rows)

    def _read(self, wanted: Sequence[int], rows: pa.Table) -> list[pa.Array]:
        return [
            read_chunks(column, self.path, self.names[position])
            for position, column in zip(wanted, rows.columns, strict=True)
        ]
