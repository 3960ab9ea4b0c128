"""Writes columns of any Arrow type as text or as JSON, a whole column at a time."""

import json

import numpy as np
import pyarrow as pa
from pyarrow import compute, types

from keyrow._readers.logs.formats.arrow_types import as_cells

TEXT = pa.large_string()
# A value from JSON Lines, where each cell has a type of its own. Only a string has been decoded.
JSON_VALUE = pa.struct({"keyrow_text": TEXT, "is_string": pa.bool_()})

_SPECIAL_IN_JSON = '\\"' + "".join(map(chr, range(32)))


def utf8(cells: pa.Array) -> pa.Array:
    """Bytes as `TEXT`. A byte that is not part of UTF-8 is written as `\\xff`."""
    cells = cells.cast(pa.large_binary())
    try:
        return cells.cast(TEXT)
    except pa.ArrowInvalid:
        texts = [
            None if c is None else c.decode(errors="backslashreplace") for c in cells.to_pylist()
        ]
        return pa.array(texts, TEXT)


def from_typed_json(cells: pa.Array) -> pa.Array:
    """`JSON_VALUE`s from the cells of a `JsonFile` that `is_typed`."""
    is_string = compute.starts_with(cells, '"')
    text = compute.if_else(is_string, compute.binary_replace_slice(cells, 0, 1, b""), cells)
    is_null = compute.equal(compute.binary_length(cells), 0)
    return pa.StructArray.from_arrays([utf8(text), is_string], fields=JSON_VALUE, mask=is_null)


def as_text(column: pa.Array) -> pa.Array:
    """`TEXT`, in which nulls stay. Lists and structures become JSON."""
    kind = column.type
    if kind == JSON_VALUE:
        return column.flatten()[0]
    if types.is_dictionary(kind):
        return as_text(column.dictionary_decode())
    if types.is_nested(storage := getattr(kind, "storage_type", kind)):
        return _nested(column if storage == kind else column.storage)
    if types.is_integer(kind) or types.is_boolean(kind) or types.is_decimal(kind):
        return column.cast(TEXT)
    cells = as_cells(column)
    return utf8(cells) if "binary" in str(cells.type) else cells.cast(TEXT)


def as_json(column: pa.Array) -> pa.Array:
    """Each cell as JSON, which has no numbers that are not finite: they become strings."""
    if types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind, text = getattr(column.type, "storage_type", column.type), as_text(column)
    if kind == JSON_VALUE:
        text = compute.if_else(column.field(1), _quoted(text), text)
    elif types.is_floating(kind):
        if (is_finite := compute.is_finite(as_cells(column))).false_count:
            text = compute.if_else(is_finite, text, _quoted(text))
    elif not any(
        test(kind)
        for test in (types.is_nested, types.is_integer, types.is_boolean, types.is_decimal)
    ):
        text = _quoted(text)
    return text.fill_null("null")


def json_objects(names: list[str], columns: list[pa.Array]) -> pa.Array:
    """One object for each row. There must be a column."""
    parts: list[str | pa.Array] = []
    for name, column in zip(names, columns, strict=True):
        key = json.dumps(name, ensure_ascii=False)
        parts += [f"{', ' if parts else '{'}{key}: ", as_json(column)]
    return concatenated(*parts, "}")


def concatenated(*parts: str | pa.Array) -> pa.Array:
    """Row by row. A null part makes the row null."""
    texts = [pa.scalar(part, TEXT) if isinstance(part, str) else part for part in (*parts, "")]
    return compute.binary_join_element_wise(*texts)


def _quoted(text: pa.Array) -> pa.Array:
    if compute.match_substring_regex(text, r'[\x00-\x1f"\\]').true_count:
        for character in _SPECIAL_IN_JSON:
            text = compute.replace_substring(text, character, json.dumps(character)[1:-1])
    return concatenated('"', text, '"')


def _nested(column: pa.Array) -> pa.Array:
    kind = column.type
    if types.is_struct(kind):
        text = json_objects([field.name for field in kind], column.flatten())
    else:
        if types.is_map(kind):  # Its keys need not be strings, so it becomes a list of pairs.
            column = column.cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))
        lengths = compute.list_value_length(column).fill_null(0).to_numpy()
        offsets = np.append(0, lengths.cumsum(dtype=np.int64))
        lists = pa.LargeListArray.from_arrays(offsets, as_json(column.flatten()))
        text = concatenated("[", compute.binary_join(lists, pa.scalar(", ", TEXT)), "]")
    return compute.if_else(column.is_valid(), text, None)
