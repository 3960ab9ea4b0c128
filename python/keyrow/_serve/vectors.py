"""Writes an export's keys and rows as Parquet."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from keyrow._base import _core
from keyrow._base.files import replacing
from keyrow._tables.batches import batch_of

_SCHEMA = pa.schema(
    [("table", pa.string()), ("key", pa.int64()), ("vector", pa.list_(pa.float32()))]
)
ID_SCHEMA = _SCHEMA.insert(1, pa.field("id", pa.string()))  # Of a retrieval model.
_GROUP_BYTES = 16 << 20


def write_vectors(
    export: str | os.PathLike[str],
    file: str | os.PathLike[str],
    tables: Collection[str] | None = None,
) -> None:
    """Replaces `file` with one that has the columns `table`, `key` and `vector`, for these tables
    or for all. Vectors are the values that a lookup gives, without a table's exact columns."""
    version = _core.Export(Path(export))
    with (
        replacing(Path(file)) as stream,
        pq.ParquetWriter(stream, _SCHEMA, use_dictionary=["table"]) as writer,
    ):
        for name in version.names:
            table = version.find(name)
            if table and table.exact_columns < table.dim and (tables is None or name in tables):
                for group in _row_groups(name, table):
                    writer.write_batch(group)


def holds_vectors(file: Path) -> bool:
    """Whether `keyrow export` could have written it."""
    try:
        with file.open("rb") as stream:
            return pq.read_schema(stream) in (_SCHEMA, ID_SCHEMA)
    except pa.ArrowException:
        return False


def _row_groups(name: str, table: _core.ExportedTable) -> Iterator[pa.RecordBatch]:
    all_keys, label = table.keys(), name.encode()
    step = 1 + _GROUP_BYTES // (4 * table.dim + len(label) + 16)
    for first in range(0, len(all_keys), step):
        keys = all_keys[first : first + step]
        rows = np.empty((len(keys), table.dim), np.float32)
        _core.lookup_exported([table], None, batch_of(keys, None, None)[1], rows)
        vectors = np.ascontiguousarray(rows[:, table.exact_columns :])
        counts = np.arange(len(keys) + 1, dtype=np.int32)
        values = _array(pa.float32(), vectors.size, vectors)
        columns = [
            _array(pa.string(), len(keys), counts * len(label), label * len(keys)),
            _array(pa.int64(), len(keys), keys),
            pa.ListArray.from_arrays(
                _array(pa.int32(), len(counts), counts * vectors.shape[1]), values
            ),
        ]
        yield pa.RecordBatch.from_arrays(columns, schema=_SCHEMA)


def _array(kind: pa.DataType, length: int, *buffers: object) -> pa.Array:
    """`pa.array` would import pandas."""
    return pa.Array.from_buffers(kind, length, [None, *map(pa.py_buffer, buffers)])
