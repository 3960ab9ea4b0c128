"""Converts Arrow's many types to the few that the engine reads."""

from contextlib import suppress

import pyarrow as pa
from pyarrow import compute, types

from keyrow._readers.logs.cells import lists_of
from keyrow._readers.logs.formats.log_file import DeclaredType


def declared_by(kind: pa.DataType) -> DeclaredType | None:
    kind = getattr(kind, "storage_type", kind)
    if types.is_nested(kind.value_type if _is_list(kind) else kind):
        return DeclaredType.NESTED
    is_time = types.is_timestamp(kind) or types.is_date(kind) or types.is_time(kind)
    return DeclaredType.TIME if is_time else None


def as_cells(column: pa.Array) -> pa.Array:
    """Bytes, int64, float32 or float64, or large lists of one of them. A value of any other type
    becomes the text that a CSV file would have, and so gets the same key."""
    if types.is_dictionary(column.type):
        column = column.dictionary_decode()
    is_uuid = getattr(column.type, "extension_name", "") == "arrow.uuid"
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    kind = column.type
    if _is_list(kind):
        offsets, items = lists_of(column.cast(pa.large_list(kind.value_type)), "")
        return pa.LargeListArray.from_arrays(offsets, as_cells(items))
    if types.is_floating(kind):
        return column.cast(pa.float32()) if types.is_float16(kind) else column
    if types.is_integer(kind) or types.is_duration(kind):
        with suppress(pa.ArrowInvalid):  # A uint64 that int64 cannot hold is text to hash_keys.
            return column.cast(pa.int64())
    if types.is_binary(kind) or types.is_string(kind):
        return column.cast(pa.binary())
    if types.is_fixed_size_binary(kind):
        return _hexadecimal(column, is_uuid)
    if types.is_boolean(kind):
        column = compute.if_else(column, "True", "False")
    elif types.is_decimal(kind):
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
        text = compute.replace_substring_regex(text, "^(.{8})(.{4})(.{4})(.{4})", r"\1-\2-\3-\4-")
    return text
