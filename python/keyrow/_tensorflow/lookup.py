"""Lookups and their gradients.

`mode` says what happens to a key without a row. `"insert"` gives it one. `"preview"` reads the same
values and stores nothing, so that only a step inserts. `"find"` reads zeros, and gives it no
gradient.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keyrow._tensorflow import ops
from keyrow._tensorflow.gradients import row_gradient
from keyrow._tensorflow.table import Table

_NO_OFFSETS = np.int64(0)


@ops.unconverted
def hash_keys(strings: Any) -> Any:
    """The int64 key of each text of a dense, ragged or sparse tensor, by the rule of
    `kr.arrays.hash_keys`."""
    if isinstance(strings, tf.RaggedTensor | tf.SparseTensor):
        return strings.with_values(hash_keys(strings.values))
    strings = tf.convert_to_tensor(strings, dtype_hint=tf.string)
    if strings.dtype != tf.string:
        raise TypeError(f"[hash_keys] strings must be tf.string, not {strings.dtype.name}")
    return ops.raw.keyrow_hash_keys(strings)


@ops.unconverted
def as_keys(ids: Any) -> Any:
    """An int64 tensor, of int32, int64 or string ids."""
    if isinstance(ids, tf.RaggedTensor | tf.SparseTensor):
        raise TypeError(f"[lookup] these ids must be dense, not a {type(ids).__name__}")
    ids = tf.convert_to_tensor(ids, dtype_hint=None if hasattr(ids, "dtype") else tf.int64)
    if ids.dtype == tf.string:
        return hash_keys(ids)
    if ids.dtype not in (tf.int32, tf.int64):
        raise TypeError(f"[lookup] ids must be int32, int64 or strings, not {ids.dtype.name}")
    return tf.cast(ids, tf.int64)


@ops.unconverted
def lookup(table: Table, ids: Any, mode: str) -> Any:
    """Each id's row, as float32 of the shape `ids.shape + [dim]`."""
    return ops.raw.keyrow_lookup(ids=as_keys(ids), **_arguments(table, mode))[0]


@ops.unconverted
def column_lookup(tables: Sequence[Table], ids: Any, mode: str) -> Any:
    """From `[samples, len(tables)]` ids, each column's rows in its table, as
    `[samples, len(tables), dim]`."""
    return ops.raw.keyrow_column_lookup(
        anchors=[table.handle() for table in tables],
        like=np.empty((0, len(tables), tables[0].dim), np.float32),
        ids=as_keys(ids),
        tables=[table._shared.id for table in tables],
        mode=mode,
        threads=ops.threads(),
    )[0]


@ops.unconverted
def pooled_lookup(
    table: Table, ids: Any, mode: str, pooling: str, offsets: Any = None, weights: Any = None
) -> Any:
    """The `"sum"` or `"mean"` of each bag's rows.

    Args:
        offsets: With these, `ids` is 1-D, and bag `i` is `ids[offsets[i] : offsets[i + 1]]`.
            Without them, the bags lie along the last axis.
        weights: One factor for each id. A weighted mean divides by the number of ids.
    """
    if pooling not in ("sum", "mean"):
        raise ValueError(f"[lookup] pooling = {pooling!r} must be 'sum' or 'mean'")
    keys = as_keys(ids)
    if offsets is None and weights is None and keys.shape.rank and keys.shape[-1] == 1:
        return lookup(table, tf.squeeze(keys, -1), mode)  # Its gradient needs no copy.
    if offsets is not None:
        offsets = tf.convert_to_tensor(offsets)
        if not offsets.dtype.is_integer:
            raise TypeError(f"[lookup] offsets must be integers, not {offsets.dtype.name}")
        offsets = tf.cast(tf.ensure_shape(offsets, [None]), tf.int64)
    pooled, _ = ops.raw.keyrow_pooled_lookup(
        ids=keys,
        offsets=_NO_OFFSETS if offsets is None else offsets,
        weights=[] if weights is None else [tf.cast(weights, tf.float32)],
        pooling=pooling,
        **_arguments(table, mode),
    )
    if offsets is not None and offsets.shape[0]:
        pooled.set_shape([offsets.shape[0] - 1, table.dim])
    return pooled


def _arguments(table: Table, mode: str) -> dict[str, Any]:
    if mode not in ("insert", "preview", "find"):
        raise ValueError(f"[lookup] mode = {mode!r} must be 'insert', 'preview' or 'find'")
    return {
        "anchor": table.handle(),
        "like": np.empty((0, table.dim), np.float32),
        "table": table._shared.id,
        "mode": mode,
        "threads": ops.threads(),
    }


def _table_gradient(op: Any, values: Any) -> Any:
    keys = op.outputs[1]
    if keys.shape.rank != 1:
        keys = tf.reshape(keys, [-1])
    if values.shape.rank != 2 or values.shape[1] is None:
        values = tf.reshape(values, [-1, op.inputs[1].shape[1]])
    return _gradient_of_found(op, op.get_attr("table"), keys, values)


def _gradient_of_found(op: Any, table: int, keys: Any, values: Any) -> Any:
    if op.get_attr("mode") in (b"find", "find"):
        known = tf.where(ops.raw.keyrow_contains(keys, table=table))[:, 0]
        keys, values = tf.gather(keys, known), tf.gather(values, known)
    return row_gradient(keys, values)


@tf.RegisterGradient("KeyrowLookup")
def _lookup_gradient(op: Any, gradient: Any, _: Any) -> list[Any]:
    return [_table_gradient(op, tf.convert_to_tensor(gradient)), None, None]


@tf.RegisterGradient("KeyrowColumnLookup")
def _column_lookup_gradient(op: Any, gradient: Any, _: Any) -> list[Any]:
    tables = op.get_attr("tables")
    columns = tf.unstack(tf.convert_to_tensor(gradient), len(tables), 1)
    parts = zip(tables, tf.unstack(op.outputs[1], len(tables)), columns, strict=True)
    return [*(_gradient_of_found(op, *part) for part in parts), None, None]


@tf.RegisterGradient("KeyrowPooledLookup")
def _pooled_lookup_gradient(op: Any, gradient: Any, _: Any) -> list[Any]:
    _, like, _, offsets, *weights = op.inputs
    of_weights = bool(weights) and 4 not in (getattr(op, "skip_input_indices", None) or ())
    values, weights_gradient = ops.raw.keyrow_pooled_lookup_gradient(
        tf.convert_to_tensor(gradient),
        like,
        op.outputs[1],
        offsets,
        weights,
        of_weights=int(of_weights),
        **{name: op.get_attr(name) for name in ("table", "mode", "pooling", "threads")},
    )
    of_inputs = [_table_gradient(op, values), None, None, None]
    return of_inputs + [weights_gradient if of_weights else None for _ in weights]
