"""Lookups in a copy of a table, made of TensorFlow's own ops."""

from collections.abc import Mapping
from contextvars import ContextVar

import numpy as np
import tensorflow as tf

from keyrow._tensorflow.table import Table


class FrozenRows(tf.Module):
    """Sorted keys and their rows. They are variables, since a graph holds at most 2 GB."""

    def __init__(self, table: Table) -> None:
        super().__init__()
        # One more key, so that a search always ends on one. It has no row, and so reads as zeros.
        keys = np.append(table.keys(), np.iinfo(np.int64).max)
        rows = table.get(keys)
        rows[-1] = 0
        self._padding_idx = table.config.padding_idx
        with tf.device("CPU:0"):
            self.keys = tf.Variable(keys, trainable=False, name="keys")
            self.rows = tf.Variable(tf.cast(rows, table.config.dtype), trainable=False, name="rows")

    def lookup(self, ids: tf.Tensor) -> tf.Tensor:
        ids = tf.cast(ids, tf.int64)
        with tf.device("CPU:0"):
            keys, flat = tf.convert_to_tensor(self.keys), tf.reshape(ids, [-1])
            places = tf.searchsorted(keys, flat, out_type=tf.int64)
            is_known = tf.equal(tf.gather(keys, places), flat)
            places = tf.where(is_known, places, self.keys.shape[0] - 1)
            places = tf.ensure_shape(tf.reshape(places, tf.shape(ids)), ids.shape)
            return tf.cast(tf.gather(self.rows, places), tf.float32)

    def pooled_lookup(
        self, ids: tf.Tensor, pooling: str, offsets: tf.Tensor | None, weights: tf.Tensor | None
    ) -> tf.Tensor:
        def sum_of_bags(values: tf.Tensor) -> tf.Tensor:
            if offsets is None:
                return tf.reduce_sum(values, -2)
            bags = tf.ragged.row_splits_to_segment_ids(offsets)
            return tf.math.unsorted_segment_sum(values, bags, tf.size(offsets) - 1)

        rows = self.lookup(ids)
        sums = sum_of_bags(rows if weights is None else rows * weights[..., None])
        if pooling == "sum":
            return sums
        counted = tf.ones_like(ids, tf.bool)
        if self._padding_idx is not None:
            counted = tf.not_equal(tf.cast(ids, tf.int64), self._padding_idx)
        return sums / tf.maximum(sum_of_bags(tf.cast(counted, tf.float32)[..., None]), 1.0)


# While a frozen model runs: by the `id` of each layer, the copy that it reads.
frozen_rows: ContextVar[Mapping[int, FrozenRows]] = ContextVar("frozen_rows")
