"""A file of JSON Lines: one object for each row."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa

from keyrow._base import _core
from keyrow._base.arrow import text_array
from keyrow._readers.logs.formats.log_file import (
    MAX_COLUMNS,
    MAX_LINE_BYTES,
    Block,
    DeclaredType,
    changed_while_read,
    line_too_long,
    too_many_columns,
)
from keyrow._readers.logs.formats.text_stream import TextStream
from keyrow._readers.logs.rows import Array

_BLOCK_CELLS = 2_000_000


class JsonFile:
    unit = "line"
    separator: str | None = None
    is_typed = False  # If so, a string's cell starts with a quote, and others are as written.

    def __init__(self, stream: TextStream) -> None:
        """Reads the whole file, since any line may bring a new field. It notes the broken lines, so
        that later passes need not look into a line to count it."""
        self.path, self._stream = stream.path, stream
        fields: dict[bytes, None] = {}
        broken = [np.empty(0, np.int64)]
        for _, first, text, _ in self._whole_lines(0, 0, _BLOCK_CELLS):
            names, lines = _core.json_fields(text, MAX_COLUMNS + 1)
            fields |= dict.fromkeys(names)
            broken.append(lines.astype(np.int64) + first)
            if len(fields) > MAX_COLUMNS:
                break
        self._broken = np.concatenate(broken)  # From 0.
        self.declared: Mapping[int, DeclaredType] = {}
        self.set_fields(list(fields))

    def set_fields(self, fields: list[bytes]) -> None:
        """Sets the columns. A field that a line lacks is an empty cell."""
        if len(fields) > MAX_COLUMNS:
            raise too_many_columns(self.path)
        self.fields = fields
        self.written_names = tuple(name.decode(errors="replace") for name in fields)
        # MongoDB wraps a value in its type, as in {"$numberLong": "7"}.
        self.names = tuple(re.sub(r"(\.\$\w+)+$", "", name) for name in self.written_names)
        self.decimals = (_core.Decimal.LIKELY_POINT,) * len(fields)

    def blocks(self, wanted: Sequence[int], offset: int = 0, line: int = 0) -> Iterator[Block]:
        fields, max_lines = [self.fields[i] for i in wanted], _BLOCK_CELLS // max(len(wanted), 1)
        for start, first, text, bounds in self._whole_lines(offset, line, max_lines):
            low, high = self._broken.searchsorted([first, first + len(bounds) - 1])
            broken = self._broken[low:high]
            lines = _core.nonblank_lines(text).astype(np.int64)
            if len(broken):
                lines = np.setdiff1d(lines, broken - first, assume_unique=True)
            yield Block(
                start,
                first,
                lines + first + 1,
                [(index + 1, "column 1: expected one JSON object") for index in broken.tolist()],
                partial(self._parse, text, bounds, lines, fields),
            )

    def _parse(
        self,
        text: bytes,
        bounds: Array,
        lines: Array,
        fields: list[bytes],
        rows: Array | None = None,
    ) -> list[pa.Array]:
        if rows is not None:
            lines = lines[rows]
            text = _core.take_records(text, bounds[lines], bounds[lines + 1])
        found, _, columns = _core.read_json_lines(text, fields, self.is_typed)
        if len(found) != len(lines):
            raise changed_while_read(self.path)
        return [text_array(*column) for column in columns]

    def _whole_lines(
        self, offset: int, line: int, max_lines: int
    ) -> Iterator[tuple[int, int, bytes, Array]]:
        """Chunks of up to `max_lines` lines, as (byte offset, preceding line count, text, the
        lines' offsets in it)."""
        text = b""
        for chunk in chain(self._stream.chunks(offset), [b"\n"]):
            text += chunk
            ends = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 1
            lengths = np.diff(ends, prepend=0, append=len(text))
            if lengths.max() > MAX_LINE_BYTES:
                raise line_too_long(self.path, line + int(lengths.argmax()) + 1)
            start = 0
            for first in range(0, len(ends), max_lines):
                bounds = np.append(start, ends[first : first + max_lines])
                yield offset + start, line + first, text[start : bounds[-1]], bounds - start
                start = int(bounds[-1])
            text, offset, line = text[start:], offset + start, line + len(ends)
