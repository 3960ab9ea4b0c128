"""Lets `gradient * factor` and `gradient / factor` scale a table's gradient.

`tf.IndexedSlices` has no such operators, and TensorFlow makes plain ones of its own when it joins
or clips gradients, so a subclass would not do. All other slices behave as before.
"""

import operator
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keyrow._tensorflow import ops
from keyrow._tensorflow.gradients import row_gradient


def add_operators() -> None:
    operations = {
        "__mul__": operator.mul,
        "__rmul__": operator.mul,
        "__truediv__": operator.truediv,
    }
    for name, operation in operations.items():
        if not hasattr(tf.IndexedSlices, name):
            setattr(tf.IndexedSlices, name, _on_values(operation))


def _on_values(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    @ops.unconverted
    def scaled(slices: Any, factor: Any) -> Any:
        shape = None if slices.dense_shape is None else tf.get_static_value(slices.dense_shape)
        if shape is None or len(shape) != 2 or shape[0] != -1:
            return NotImplemented
        return row_gradient(slices.indices, operation(slices.values, tf.cast(factor, slices.dtype)))

    return scaled
