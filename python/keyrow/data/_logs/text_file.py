"""A CSV or TSV file. The engine finds its sound records, and pyarrow parses them."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path

import pyarrow as pa
from pyarrow import csv

from keyrow import _core
from keyrow._errors import UserError
from keyrow.data._logs.block import Block
from keyrow.data._logs.dialect import Dialect, Hints, sniff
from keyrow.data._logs.streams import as_utf8, read_chunks

MOST_LINE_BYTES = 4 << 20
_SAMPLE_BYTES = 1 << 18


class TextFile:
    unit = "line"

    def __init__(self, path: Path, how: Hints | Dialect) -> None:
        self.path = path
        start = self._start()
        found = how if isinstance(how, Dialect) else sniff(path, as_utf8(start), how)
        self._dialect = found or Dialect(",", _core.Quoting.STRICT, (), ())
        self.names, self.decimals = self._dialect.names, self._dialect.decimals
        self._keeps_empty_rows = isinstance(how, Hints) and how.keeps_empty_rows
        skipped = start.splitlines(True)[: self._dialect.skipped_lines] if found else []
        self._first_offset = sum(map(len, skipped))
        self._header = skipped[-1].rstrip(b"\r\n") if self._dialect.header else b""

    def blocks(self, wanted: Sequence[int], offset: int = 0, line: int = 0) -> Iterator[Block]:
        if offset == 0:
            offset, line = self._first_offset, self._dialect.skipped_lines
        shape = (
            self._dialect.separator,
            self._dialect.quoting,
            self._keeps_empty_rows,
            len(self.names),
            self._header,
        )
        text = b""
        for chunk in chain(read_chunks(self.path, offset), [b""]) if self.names else ():
            text += chunk
            size, lines, row_lines, broken, edited = _core.scan_records(
                text, not chunk, *shape, MOST_LINE_BYTES
            )
            rows = memoryview(text)[:size] if edited is None else edited
            yield Block(
                offset,
                line,
                row_lines.astype("int64") + line + 1,
                [
                    (line + b.line + 1, self._explain(b))
                    for b in broken
                    if b.fault is not _core.Fault.LENGTH
                ],
                partial(self._parse, rows, text.isascii(), len(row_lines), wanted),
            )
            if broken and broken[-1].fault is _core.Fault.LENGTH:
                raise self._too_long(line + broken[-1].line + 1)
            text, offset, line = text[size:], offset + size, line + lines

    def _start(self) -> bytes:
        """Whole lines, enough to show the dialect."""
        text = b""
        with closing(read_chunks(self.path)) as chunks:  # type: ignore[type-var]
            for chunk in chunks:
                text += chunk
                sample = (
                    text[:_SAMPLE_BYTES]
                    if text.count(b"\n", 0, _SAMPLE_BYTES) > 200 and text[:_SAMPLE_BYTES].strip()
                    else text
                )
                end = max(sample.rfind(b"\n"), sample.rfind(b"\r", 0, -1)) + 1
                if len(text) - end > MOST_LINE_BYTES and sample is text:
                    raise self._too_long(len(text[:end].splitlines()) + 1)
                if len(text) > _SAMPLE_BYTES and text[:end].strip():
                    return text[:end]
                if len(text) > 4 * MOST_LINE_BYTES:
                    raise UserError(f"{self.path}: starts with megabytes of blank lines")
        return text

    def _parse(
        self, text: bytes | memoryview, is_ascii: bool, rows: int, wanted: Sequence[int]
    ) -> list[pa.Array]:
        if rows == 0 or not wanted:
            return [pa.array([], pa.binary()) for _ in wanted]
        text = text if is_ascii else as_utf8(bytes(text))
        names = [str(i) for i in wanted]
        # Every cell stays text until the engine reads it, so that no id passes through a float.
        table = csv.read_csv(
            pa.BufferReader(pa.py_buffer(text)),
            csv.ReadOptions(
                column_names=list(map(str, range(len(self.names)))),
                use_threads=False,
                block_size=len(text) + 1,
            ),
            csv.ParseOptions(
                delimiter=self._dialect.separator,
                quote_char=self._dialect.quoting is not _core.Quoting.NONE and '"',
                newlines_in_values=True,
            ),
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

    def _too_long(self, line: int) -> UserError:
        return UserError(
            f"{self.path}, line {line}: is longer than {MOST_LINE_BYTES:,} bytes, which "
            "is the limit"
        )
