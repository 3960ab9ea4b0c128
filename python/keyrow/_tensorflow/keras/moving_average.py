"""The exponential moving average of a table's rows, under `use_ema`."""

from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf

from keyrow._tensorflow.rows import get_rows, present_rows, set_rows
from keyrow._tensorflow.table import Table


class MovingAverage(tf.Module):
    """Keras's average, at the cost of the touched rows alone.

    While a row stays as it is, its average's offset from it shrinks by the momentum at every step.
    So each updated key has that offset and, in the bits of one more column, the step at which it
    was written. A key without an entry has no offset.
    """

    def __init__(self, dim: int, momentum: float) -> None:
        super().__init__()
        self._momentum = float(momentum)
        with tf.device("CPU:0"):
            self.offsets = tf.lookup.experimental.MutableHashTable(
                tf.int64, tf.float32, tf.zeros([dim + 1]), experimental_is_anonymous=True
            )

    @contextmanager
    def following(
        self, table: Table, keys: tf.Tensor, step: tf.Tensor, is_first: tf.Tensor
    ) -> Iterator[None]:
        """Around the update of these keys in the step numbered `step`. In Keras, an average starts
        at the values after the first update."""
        keys, rows = present_rows(table, keys)
        averages = rows + self._offsets_at(self.offsets.lookup(keys), step)
        yield
        momentum = tf.where(is_first, 0.0, self._momentum)
        self._write(keys, momentum * (averages - get_rows(table, keys)[0]), step + 1)
        if table.config.max_rows is not None or table.config.ttl_steps is not None:
            known = self.offsets.export()[0]
            self.offsets.remove(tf.boolean_mask(known, ~get_rows(table, known)[1]))

    def swap(self, table: Table, step: tf.Tensor) -> None:
        """Exchanges the rows and their averages."""
        keys, rows = present_rows(table, self.offsets.export()[0])
        set_rows(table, keys, rows + self._offsets_at(self.offsets.lookup(keys), step))
        self._write(keys, rows - get_rows(table, keys)[0], step)

    def clear(self) -> None:
        """Makes the averages equal to the rows."""
        self.offsets.remove(self.offsets.export()[0])

    def contents(self) -> list[tf.Tensor]:
        return list(self.offsets.export())

    def set_contents(self, keys: tf.Tensor, entries: tf.Tensor) -> None:
        self.clear()
        self.offsets.insert(keys, entries)

    def _offsets_at(self, entries: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
        written = tf.bitcast(entries[:, -1:], tf.int32)
        age = tf.maximum(tf.cast(step, tf.int32) - written, 0)
        return entries[:, :-1] * self._momentum ** tf.cast(age, tf.float32)

    def _write(self, keys: tf.Tensor, offsets: tf.Tensor, step: tf.Tensor) -> None:
        steps = tf.fill([tf.size(keys), 1], tf.bitcast(tf.cast(step, tf.int32), tf.float32))
        self.offsets.insert(keys, tf.concat([offsets, steps], 1))
