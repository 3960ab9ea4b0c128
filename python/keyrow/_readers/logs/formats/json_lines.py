"""A file of JSON Lines: one object for each row."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain

import numpy as np

from keyrow._base import _core
from keyrow._base.arrow import text_array
from keyrow._readers.logs.formats.log_file import (
    MAX_COLUMNS,
    MAX_LINE_BYTES,
    Block,
    DeclaredType,
    line_too_long,
    too_many_columns,
)
from keyrow._readers.logs.formats.text_stream import TextStream

_BLOCK_CELLS = 2_000_000


class JsonFile:
    unit = "line"
    separator: str | None = None
    is_typed = False  # If so, a string's cell starts with a quote, and others are as written.

    def __init__(self, stream: TextStream) -> None:
        """Reads the whole file, since any line may bring a new field."""
        self.path, self._stream = stream.path, stream
        fields: dict[bytes, None] = {}
        for _, _, text in self._whole_lines(0, 0, _BLOCK_CELLS):
            fields |= dict.fromkeys(_core.json_field_names(text, MAX_COLUMNS + 1))
            if len(fields) > MAX_COLUMNS:
                break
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
        for start, first, text in self._whole_lines(offset, line, max_lines):
            row_lines, broken, columns = _core.read_json_lines(text, fields, self.is_typed)
            yield Block(
                start,
                first,
                row_lines.astype("int64") + first + 1,
                [(first + index + 1, "column 1: expected one JSON object") for index in broken],
                partial(list, [text_array(*column) for column in columns]),
            )

    def _whole_lines(
        self, offset: int, line: int, max_lines: int
    ) -> Iterator[tuple[int, int, bytes]]:
        """Chunks of up to `max_lines` lines, as (byte offset, preceding line count, text)."""
        text = b""
        for chunk in chain(self._stream.chunks(offset), [b"\n"]):
            text += chunk
            ends = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 1
            lengths = np.diff(ends, prepend=0, append=len(text))
            if lengths.max() > MAX_LINE_BYTES:
                raise line_too_long(self.path, line + int(lengths.argmax()) + 1)
            start = 0
            for first in range(0, len(ends), max_lines):
                end = int(ends[first : first + max_lines][-1])
                yield offset + start, line + first, text[start:end]
                start = end
            text, offset, line = text[start:], offset + start, line + len(ends)
