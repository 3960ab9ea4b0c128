"""Converts Arrow's many types to the few that the engine reads."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy.typing as npt
import pyarrow as pa
from pyarrow import types

from keyrow._base.arrow import array_of, items_of, list_array, numbers_array
from keyrow._base.errors import UserError
from keyrow._base.escaping import shortened
from keyrow._readers.logs.formats.log_file import DeclaredType

_BLOCK_CELLS = 400_000
_MIN_BLOCK_ROWS = 1000  # With fewer, a wide table's time would go into calls for each column.
_READABLE = {k.id for k in (pa.int64(), pa.float32(), pa.float64(), pa.binary(), pa.large_binary())}
_AS_BYTES = {pa.string().id: pa.binary(), pa.large_string().id: pa.large_binary()}


def block_rows(columns: int) -> int:
    return max(_BLOCK_CELLS // max(columns, 16), _MIN_BLOCK_ROWS)


def declared_types(schema: pa.Schema) -> Mapping[int, DeclaredType]:
    found = enumerate(map(_declared_by, schema.types))
    return {position: kind for position, kind in found if kind is not None}


def read_column(column: pa.Array, path: Path, name: str) -> pa.Array:
    try:
        return as_cells(column)
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        raise UserError(
            f"{path}: column '{shortened(name)}' has a type that cannot be read; leave it out "
            "with --ignore"
        ) from None


def read_chunks(column: pa.ChunkedArray, path: Path, name: str) -> pa.Array:
    parts = [read_column(chunk, path, name) for chunk in column.chunks]
    if len({part.type for part in parts}) != 1:  # Only some hold a uint64 beyond int64.
        parts = [read_column(column.combine_chunks(), path, name)]
    return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)


def read_rows(
    read: Callable[[Any], list[pa.Array]],
    table: pa.Table | pa.RecordBatch,
    rows: npt.NDArray[Any] | None,
) -> list[pa.Array]:
    """The cells that `read` gives for these ascending rows. Rows with gaps between them are taken
    afterwards, since Arrow cannot take from every type."""
    if rows is None:
        return read(table)
    first, stop = (int(rows[0]), int(rows[-1]) + 1) if len(rows) else (0, 0)
    columns = read(table[first:stop])
    if len(rows) == stop - first:
        return columns
    indices = numbers_array(rows - first)
    return [column.take(indices) for column in columns]


def is_nested(kind: pa.DataType) -> bool:
    """Whether its cells are more than single values or lists of those."""
    kind = getattr(kind, "storage_type", kind)
    return bool(types.is_nested(kind.value_type if _is_list(kind) else kind))


def _declared_by(kind: pa.DataType) -> DeclaredType | None:
    if kind.id in _READABLE or kind.id in _AS_BYTES:
        return None
    if is_nested(kind):
        return DeclaredType.NESTED
    kind = getattr(kind, "storage_type", kind)
    is_time = types.is_timestamp(kind) or types.is_date(kind) or types.is_time(kind)
    return DeclaredType.TIME if is_time else None


def as_cells(column: pa.Array) -> pa.Array:
    """Bytes, int64, float32 or float64, or large lists of one of them. A value of any other type
    becomes the text that a CSV file would have, and so gets the same key."""
    if column.type.id in _READABLE:
        return column
    if column.type.id in _AS_BYTES:
        return column.view(_AS_BYTES[column.type.id])
    if types.is_dictionary(column.type):
        values = column.dictionary
        if types.is_string_view(values.type):  # Polars', from which Arrow cannot take.
            values = values.cast(pa.large_string())
        return as_cells(values.take(column.indices))
    is_uuid = getattr(column.type, "extension_name", "") == "arrow.uuid"
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    kind = column.type
    if _is_list(kind):
        offsets, items = items_of(column.cast(pa.large_list(kind.value_type)))
        return list_array(offsets, as_cells(items))
    if types.is_floating(kind):
        return column.cast(pa.float32()) if types.is_float16(kind) else column
    if types.is_integer(kind) or types.is_duration(kind):
        with suppress(pa.ArrowInvalid):  # A uint64 that int64 cannot hold is text to hash_keys.
            return column.cast(pa.int64())
    if types.is_fixed_size_binary(kind):
        return _hexadecimal(column, is_uuid)
    if types.is_boolean(kind):
        column = array_of(["False", "True"]).take(column.cast(pa.int8()))
    elif types.is_decimal(kind):
        from pyarrow import compute

        column = compute.replace_substring_regex(column.cast(pa.string()), r"^0E.*", "0")
    with suppress(pa.ArrowNotImplementedError):
        return column.cast(pa.large_binary())
    return column.cast(pa.large_string()).cast(pa.large_binary())


def _is_list(kind: pa.DataType) -> bool:
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def _hexadecimal(column: pa.Array, is_uuid: bool) -> pa.Array:
    width, count = column.type.byte_width, column.offset + len(column)
    digits = pa.py_buffer(column.buffers()[1][: count * width].hex().lower())
    text = pa.Array.from_buffers(
        pa.binary(2 * width), len(column), [column.buffers()[0], digits], offset=column.offset
    ).cast(pa.large_binary())
    if is_uuid:
        from pyarrow import compute

        text = compute.replace_substring_regex(text, "^(.{8})(.{4})(.{4})(.{4})", r"\1-\2-\3-\4-")
    return text
