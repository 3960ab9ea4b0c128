"""A Parquet file. Its cells become text, so that one rule makes keys of them in every format."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet

from keyrow._core import Decimal
from keyrow._errors import UserError
from keyrow.data._logs.block import Block
from keyrow.data._logs.dialect import MOST_COLUMNS
from keyrow.data._logs.streams import reading

_BLOCK_CELLS = 400_000


class ParquetFile:
    unit = "row"

    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path), path.open("rb") as file:
            self._schema = parquet.read_schema(file)
        self.names = tuple(self._schema.names)
        self.decimals = (Decimal.LIKELY_POINT,) * len(self.names)
        if len(self.names) > MOST_COLUMNS:
            raise UserError(f"{path}: has more than {MOST_COLUMNS:,} columns, which is the limit")

    def is_readable(self, column: int) -> bool:
        kind = self._schema.types[column]
        return not pa.types.is_nested(kind.value_type if _is_list(kind) else kind)

    def blocks(self, wanted: Sequence[int], offset: int = 0, line: int = 0) -> Iterator[Block]:
        """`offset` counts rows."""
        names = [self.names[i] for i in wanted]
        with reading(self.path), self.path.open("rb") as opened:
            file = parquet.ParquetFile(opened, buffer_size=1 << 16, pre_buffer=False)
            size, end = max(_BLOCK_CELLS // max(len(names), 16), 1), 0
            for group in range(file.num_row_groups):
                first, end = end, end + file.metadata.row_group(group).num_rows
                for batch in (
                    file.iter_batches(size, [group], names, use_threads=False)
                    if end > offset
                    else ()
                ):
                    start, first = max(first, offset), first + len(batch)
                    if start < first:
                        rows = batch[start - first :]
                        yield Block(
                            start,
                            start,
                            np.arange(start, first) + 1,
                            [],
                            partial(self._texts, rows, names),
                        )

    def _texts(self, batch: pa.RecordBatch, names: list[str]) -> list[pa.Array]:
        columns = []
        for name in names:
            try:
                columns.append(_as_text(batch.column(name)))
            except (pa.ArrowNotImplementedError, pa.ArrowInvalid, KeyError):
                raise UserError(
                    f"{self.path}: column {name!r} has a type that cannot be read; leave it out "
                    "with --ignore"
                ) from None
        return columns


def _is_list(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    )


def _as_text(column: pa.Array) -> pa.Array:
    if _is_list(column.type):
        items = _as_text(column.flatten()).fill_null(b"")
        lengths = compute.list_value_length(column).fill_null(0).to_numpy()
        ends = np.concatenate([[0], lengths.cumsum(dtype=np.int64)])
        bags = pa.LargeListArray.from_arrays(ends, items.cast(pa.large_binary()))
        # The bar at the end marks the column as one of bags, even where none has two ids.
        bar, nothing = pa.scalar(b"|", pa.large_binary()), pa.scalar(b"", pa.large_binary())
        return compute.binary_join_element_wise(compute.binary_join(bags, bar), nothing, bar)
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    is_uuid = getattr(column.type, "extension_name", "") == "arrow.uuid"
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if pa.types.is_fixed_size_binary(column.type):
        column = _hexadecimal(column, is_uuid)
    elif pa.types.is_boolean(column.type):
        column = compute.if_else(column, "True", "False")  # As pandas writes them to a CSV file.
    elif pa.types.is_decimal(column.type):
        column = compute.replace_substring_regex(column.cast(pa.string()), r"^0E.*", "0")
    elif pa.types.is_floating(column.type):
        column = _floats_as_text(column)
    with suppress(pa.ArrowNotImplementedError):
        return column.cast(pa.large_binary())
    return column.cast(pa.large_string()).cast(pa.large_binary())


def _floats_as_text(column: pa.Array) -> pa.Array:
    """Arrow would write a large whole number with an exponent."""
    column = column.cast(pa.float32()) if pa.types.is_float16(column.type) else column
    is_whole = compute.and_(
        compute.equal(compute.floor(column), column), compute.less(compute.abs(column), 2.0**63)
    )
    whole = compute.if_else(is_whole, column, None).cast(pa.int64(), safe=False).cast(pa.string())
    return whole if is_whole.false_count == 0 else compute.coalesce(whole, column.cast(pa.string()))


def _hexadecimal(column: pa.Array, is_uuid: bool) -> pa.Array:
    width, count = column.type.byte_width, column.offset + len(column)
    digits = pa.py_buffer(column.buffers()[1][: count * width].hex().lower())
    text = pa.Array.from_buffers(
        pa.binary(2 * width), len(column), [column.buffers()[0], digits], offset=column.offset
    ).cast(pa.large_binary())
    if is_uuid:
        text = compute.replace_substring_regex(text, "^(.{8})(.{4})(.{4})(.{4})", r"\1-\2-\3-\4-")
    return text
