"""A table's gradients between two updates, under `gradient_accumulation_steps`."""

import tensorflow as tf

from keyrow._tensorflow.gradients import row_gradient
from keyrow._tensorflow.internals.keras_optimizers import host_variable


class Accumulator(tf.Module):
    """Keeps every occurrence of a key, since admission counts them. It keeps them in variables and
    not in the engine, so that a checkpoint between two updates has them."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.count = host_variable(tf.zeros([], tf.int64), [])
        self.keys = host_variable(tf.zeros([0], tf.int64), [None])
        self.values = host_variable(tf.zeros([0, dim]), [None, dim])

    def add(self, gradient: tf.IndexedSlices) -> None:
        first = self.count.read_value()
        end = first + tf.size(gradient.indices, tf.int64)
        capacity = tf.raw_ops.VariableShape(input=self.keys.handle, out_type=tf.int64)[0]

        def grow() -> None:
            more = [0, tf.maximum(end, 2 * capacity) - capacity]
            self.keys.assign(tf.pad(self.keys, [more]))
            self.values.assign(tf.pad(self.values, [more, [0, 0]]))

        tf.cond(end > capacity, grow, lambda: None)
        places = tf.range(first, end)
        self.keys.scatter_update(tf.IndexedSlices(gradient.indices, places))
        self.values.scatter_update(tf.IndexedSlices(gradient.values, places))
        self.count.assign(end)

    def total(self) -> tf.IndexedSlices:
        places = tf.range(self.count)
        return row_gradient(tf.gather(self.keys, places), tf.gather(self.values, places))

    def clear(self) -> None:
        self.count.assign(0)

    def contents(self) -> list[tf.Tensor]:
        total = self.total()
        return [total.indices, total.values]

    def set_contents(self, keys: tf.Tensor, values: tf.Tensor) -> None:
        self.clear()
        self.add(row_gradient(keys, values))
