"""Writes an export: tables, dense tensors and metadata."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from keyrow._base import _core
from keyrow._checkpoint.directory import checked_path
from keyrow._tables.config import POOLINGS

DTYPES = ("float32", "float16", "int8", "int4")

KeysAndRows = tuple[npt.NDArray[np.int64], npt.NDArray[np.float32]]


@dataclasses.dataclass(frozen=True)
class TableSource:
    """A table to export: the engine's, on any device, or distinct keys in any order with a row for
    each. The rows may be a `np.memmap`."""

    name: str
    rows: _core.Table | KeysAndRows
    dtype: str = "float32"
    padding_idx: int | None = None  # An engine's table brings its own.
    pooling: str = "sum"
    exact_columns: int = 0  # So many first columns stay float32.


class Written(NamedTuple):
    id: str
    bytes: int  # Of the whole export.
    bytes_written: int  # 0 if the directory held the same already.


def write_export(
    path: str | os.PathLike[str],
    tables: Sequence[TableSource],
    tensors: Mapping[str, npt.NDArray[Any]] | None = None,
    metadata: str = "{}",
) -> Written:
    """Makes `path` an export of exactly these, and writes only what differs from what it holds.
    `metadata` is a JSON text. After any failure the directory holds the old version or the new."""
    directory = checked_path("export", path)
    sources = [_native_source(table) for table in tables]
    arrays = {name: np.require(array, None, ["C", "A"]) for name, array in (tensors or {}).items()}
    while True:
        with suppress(InterruptedError):  # Signal handlers run while it waits for the lock.
            return Written(*_core.write_export(directory, sources, arrays, metadata))


def _native_source(table: TableSource) -> _core.TableSource:
    spec = (table.name, table.dtype, POOLINGS[table.pooling], table.exact_columns)
    if not isinstance(table.rows, tuple):
        return _core.table_source(spec, table.rows)
    keys = np.require(table.rows[0], np.int64, ["C", "A"])
    rows = np.require(table.rows[1], np.float32, ["C", "A"])
    return _core.array_source(spec, table.padding_idx, keys, rows)
