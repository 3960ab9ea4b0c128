"""A CSV or TSV file. The engine finds its well-formed records, and splits them unless they have
quotes; then pyarrow does."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from keyrow._base import _core
from keyrow._base.arrow import array_of
from keyrow._readers.logs.formats.delimited.dialect import Dialect
from keyrow._readers.logs.formats.delimited.fields import FieldColumns
from keyrow._readers.logs.formats.delimited.header import bare_names, declared_by
from keyrow._readers.logs.formats.log_file import MAX_LINE_BYTES, Block, DeclaredType, line_too_long
from keyrow._readers.logs.formats.text_stream import TextStream
from keyrow._readers.logs.rows import Array

_UNIT_SEPARATOR = "\x1f"
_COLUMNS_PER_CHUNK, _MAX_CHUNKS = 128, 8


class TextFile:
    unit = "line"

    def __init__(
        self,
        stream: TextStream,
        dialect: Dialect,
        start: bytes = b"",
        keeps_empty_rows: bool = False,
    ) -> None:
        """`start` holds the lines that the dialect skips."""
        self.path, self._stream, self._dialect = stream.path, stream, dialect
        self.written_names, self.decimals = dialect.written_names, dialect.decimals
        self.names = bare_names(self.written_names)
        self.declared: Mapping[int, DeclaredType] = {
            position: kind
            for position, name in enumerate(self.written_names)
            if (kind := declared_by(name))
        }
        self.separator: str | None = dialect.separator
        self._delimiter = (
            dialect.separator if len(dialect.separator.encode()) == 1 else _UNIT_SEPARATOR
        )
        self._keeps_empty_rows = keeps_empty_rows
        self._first_offset = sum(map(len, start.splitlines(True)[: dialect.skipped_lines]))

    def blocks(self, wanted: Sequence[int], offset: int = 0, line: int = 0) -> Iterator[Block]:
        if offset == 0:
            offset, line = self._first_offset, self._dialect.skipped_lines
        shape = (
            self._delimiter,
            self._dialect.quoting,
            self._keeps_empty_rows,
            len(self.names),
            self._delimited(self._dialect.header.encode()),
        )
        text = b""
        for chunk in chain(self._chunks(offset), [b""]) if self.names else ():
            text = self._delimited(text + chunk)
            size, lines, row_lines, broken, edited, offsets = _core.scan_records(
                text, not chunk, *shape, MAX_LINE_BYTES
            )
            yield Block(
                offset,
                line,
                row_lines.astype("int64") + line + 1,
                [
                    (line + b.line + 1, self._explain(b))
                    for b in broken
                    if b.fault is not _core.Fault.LENGTH
                ],
                partial(self._parse, text if edited is None else edited, offsets, wanted),
            )
            if broken and broken[-1].fault is _core.Fault.LENGTH:
                raise line_too_long(self.path, line + broken[-1].line + 1)
            text, offset, line = text[size:], offset + size, line + lines

    def _chunks(self, offset: int) -> Iterator[bytes]:
        """Longer ones for a wide log, whose time would otherwise go into calls for each column."""
        chunks = self._stream.chunks(offset)
        count = min(1 + len(self.names) // _COLUMNS_PER_CHUNK, _MAX_CHUNKS)
        while chunk := b"".join(islice(chunks, count)):
            yield chunk

    def _delimited(self, text: bytes) -> bytes:
        """Replaces a longer separator by the single byte that the parsers need. It is padded with
        spaces, which cells lose anyway, so that offsets do not change."""
        if self._delimiter == self._dialect.separator:
            return text
        separator = self._dialect.separator.encode()
        return text.replace(separator, self._delimiter.encode().ljust(len(separator)))

    def _parse(
        self, text: bytes, offsets: Array, wanted: Sequence[int], rows: Array | None = None
    ) -> Sequence[pa.Array]:
        """`offsets` are those of the block's rows. Every cell stays text until the engine reads it,
        so that no id passes through a float."""
        size, count = int(offsets[-1]), len(offsets) - 1
        if rows is not None:
            text = _core.take_records(text, offsets[rows], offsets[rows + 1])
            size, count = len(text), len(rows)
        if count == 0 or not wanted:
            return [array_of([]) for _ in wanted]
        if self._dialect.quoting is not _core.Quoting.NONE and text.find(b'"', 0, size) >= 0:
            return self._parse_quoted(memoryview(text)[:size], wanted)
        records = np.frombuffer(text, np.uint8, size)
        return FieldColumns(_core.Fields(records, self._delimiter, len(self.names), count), wanted)

    def _parse_quoted(self, text: memoryview, wanted: Sequence[int]) -> list[pa.Array]:
        from pyarrow import csv

        names = [str(i) for i in wanted]
        table = csv.read_csv(
            pa.BufferReader(pa.py_buffer(text)),
            csv.ReadOptions(
                column_names=list(map(str, range(len(self.names)))),
                use_threads=False,
                block_size=len(text) + 1,
            ),
            csv.ParseOptions(delimiter=self._delimiter, newlines_in_values=True),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.binary()), include_columns=names
            ),
        )
        return [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]

    def _explain(self, broken: _core.BrokenRecord) -> str:
        if broken.fault is _core.Fault.QUOTE:
            return f"column {broken.fields}: a quote is not closed where the cell ends"
        expected = len(self.names)
        return (
            f"column {min(broken.fields, expected) + 1}: expected {expected} columns separated by "
            f"{self._dialect.separator!r}, and found {broken.fields}"
        )
