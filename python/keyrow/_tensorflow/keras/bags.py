"""Dense, ragged and sparse ids, and their weights, as the bags that a lookup takes."""

from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf

Ids: TypeAlias = tf.Tensor | tf.RaggedTensor | tf.SparseTensor
# Takes dense ids, offsets and weights. Without offsets, the last axis is the bag.
Pool = Callable[[tf.Tensor, tf.Tensor | None, tf.Tensor | None], tf.Tensor]


def pool_bags(pool: Pool, ids: Ids, weights: Ids | None) -> Ids:
    """Pools the last axis."""
    if weights is not None and _kind(weights) != _kind(ids):
        raise TypeError(f"[lookup] weights must be {_kind(ids)}, as ids are, not {_kind(weights)}")
    if isinstance(ids, tf.SparseTensor):
        return _pool_sparse(pool, ids, weights)
    if not isinstance(ids, tf.RaggedTensor):
        return pool(ids, None, _floats(weights))
    values = None if weights is None else _values_like(ids.row_splits, weights.row_splits, weights)
    if ids.values.shape.rank == 1:
        return pool(ids.values, ids.row_splits, _floats(values))
    return ids.with_values(pool_bags(pool, ids.values, values))


def _pool_sparse(pool: Pool, ids: tf.SparseTensor, weights: tf.SparseTensor | None) -> tf.Tensor:
    ids, values = tf.sparse.reorder(ids), None
    if weights is not None:
        weights = tf.sparse.reorder(weights)
        values = _floats(_values_like(ids.indices, weights.indices, weights))
    outer = ids.dense_shape[:-1]
    strides = tf.math.cumprod(outer, exclusive=True, reverse=True)
    bags = tf.reduce_sum(ids.indices[:, :-1] * strides, 1)
    ragged = tf.RaggedTensor.from_value_rowids(ids.values, bags, tf.reduce_prod(outer))
    pooled = pool(ragged.values, ragged.row_splits, values)
    shaped = tf.reshape(pooled, tf.concat([outer, [pooled.shape[-1]]], 0))
    return tf.ensure_shape(shaped, ids.shape[:-1].concatenate(pooled.shape[-1:]))


def _values_like(layout: tf.Tensor, weights_layout: tf.Tensor, weights: Ids) -> Ids:
    message = "[lookup] weights must have one value for each id, in the same places"
    check = tf.debugging.assert_equal(layout, tf.cast(weights_layout, layout.dtype), message)
    with tf.control_dependencies([check]):
        return tf.identity(weights.values)


def _floats(weights: tf.Tensor | None) -> tf.Tensor | None:
    if weights is not None and weights.dtype == tf.string:
        raise TypeError("[lookup] weights must be numbers, not strings")
    return None if weights is None else tf.cast(weights, tf.float32)


def _kind(tensor: Ids) -> str:
    if isinstance(tensor, tf.SparseTensor):
        return "sparse"
    return "ragged" if isinstance(tensor, tf.RaggedTensor) else "dense"
