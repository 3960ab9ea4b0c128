"""Writes tables of scores as CSV, JSON Lines or Parquet."""

from contextlib import ExitStack
from typing import IO

import pyarrow as pa
from pyarrow import compute, parquet

from keyrow._readers.logs.raw_cells import JSON_VALUE, TEXT, as_text, concatenated, json_objects

_FORMULA = r"(?s)^(=|[-+@].*[(|!])"  # What a spreadsheet could run.
_GROUP_ROWS, _GROUP_BYTES = 1 << 20, 64 << 20


class Sink:
    """Takes tables whose last column holds the scores."""

    formulas = 0  # The cells that were given a leading apostrophe.

    def write(self, table: pa.Table) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        pass


class CsvSink(Sink):
    def __init__(self, file: IO[bytes], schema: pa.Schema, separator: str) -> None:
        self._file, self._separator = file, separator
        self._write([self._cells(pa.array([name], TEXT)) for name in schema.names])

    def write(self, table: pa.Table) -> None:
        for batch in table.to_batches():
            *kept, scores = map(as_text, batch.columns)
            # In quotes, since pandas and others skip a blank line.
            self._write([*map(self._cells, kept), scores.fill_null('""')])

    def _cells(self, text: pa.Array) -> pa.Array:
        text = text.fill_null("")
        if (is_formula := compute.match_substring_regex(text, _FORMULA)).true_count:
            self.formulas += is_formula.true_count
            text = compute.if_else(is_formula, concatenated("'", text), text)
        needs_quotes = compute.match_substring_regex(text, f'["\r\n{self._separator}]')
        if needs_quotes.true_count:
            quoted = concatenated('"', compute.replace_substring(text, '"', '""'), '"')
            text = compute.if_else(needs_quotes, quoted, text)
        return text

    def _write(self, columns: list[pa.Array]) -> None:
        parts = [part for column in columns for part in (column, self._separator)]
        _write_lines(self._file, *parts[:-1])


class JsonSink(Sink):
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def write(self, table: pa.Table) -> None:
        for batch in table.to_batches():
            _write_lines(self._file, json_objects(batch.schema.names, batch.columns))


class ParquetSink(Sink):
    def __init__(self, file: IO[bytes], schema: pa.Schema, stack: ExitStack) -> None:
        """A field of JSON Lines may change its type from line to line, so it is stored as text."""
        self._schema = pa.schema(f.with_type(TEXT) if f.type == JSON_VALUE else f for f in schema)
        self._writer = stack.enter_context(
            parquet.ParquetWriter(file, self._schema, use_dictionary=schema.names[:-1] or False)
        )
        self._waiting: list[pa.RecordBatch] = []
        self._rows = self._bytes = 0

    def write(self, table: pa.Table) -> None:
        for batch in table.to_batches():
            columns = [as_text(c) if c.type == JSON_VALUE else c for c in batch.columns]
            self._waiting.append(pa.record_batch(columns, schema=self._schema))
        self._rows, self._bytes = self._rows + len(table), self._bytes + table.nbytes
        if self._rows >= _GROUP_ROWS or self._bytes >= _GROUP_BYTES:
            self.finish()

    def finish(self) -> None:
        if self._waiting:
            self._writer.write_table(pa.Table.from_batches(self._waiting))
        self._waiting, self._rows, self._bytes = [], 0, 0


def _write_lines(file: IO[bytes], *parts: str | pa.Array) -> None:
    lines = concatenated(*parts, "\n")
    if len(lines):
        file.write(lines.buffers()[2][: compute.sum(compute.binary_length(lines)).as_py()])
