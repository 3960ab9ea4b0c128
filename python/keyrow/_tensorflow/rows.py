"""`Table.get` and `Table.set` as ops, on 1-D int64 keys. Neither counts as a use or a miss."""

from typing import Any

import tensorflow as tf

from keyrow._tensorflow import ops
from keyrow._tensorflow.table import Table


def get_rows(table: Table, keys: Any) -> tuple[Any, Any]:
    """Each key's row, or zeros, and whether it has one."""
    rows, found = ops.raw.keyrow_get_rows(table.anchor.handle, keys, table=table._shared.id)
    return tf.ensure_shape(rows, [None, table.dim]), tf.ensure_shape(found, [None])


def present_rows(table: Table, keys: Any) -> tuple[Any, Any]:
    """The distinct ones of these keys that have a row, and their rows."""
    keys = tf.unique(keys).y
    rows, found = get_rows(table, keys)
    return tf.boolean_mask(keys, found), tf.boolean_mask(rows, found)


def set_rows(table: Table, keys: Any, rows: Any) -> None:
    ops.raw.keyrow_set_rows(table.anchor.handle, keys, rows, table=table._shared.id)
