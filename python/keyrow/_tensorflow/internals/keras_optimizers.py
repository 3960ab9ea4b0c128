"""What Keras's optimizers keep to themselves, and what they must do with a table's gradient.

Buys: under gradient accumulation, tables and dense weights share one count of steps and one norm,
and replicas share one buffer; a stock optimizer refuses a table before it changes anything; and
`LossScaleOptimizer` checks a table's gradient without making it dense.

Assumes: `_iterations` counts the calls of `apply`; `_accumulated_gradients` follows
`_get_variable_index`; every stock optimizer but the wrappers inherits `Optimizer.apply`; loss
scaling calls `check_finite`; and no strategy sees a `ResourceVariable` that is made directly.
Guarded by test_keras_optimizers.py and test_keras_replicas.py.
"""

from collections.abc import Sequence
from functools import wraps
from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.ops.resource_variable_ops import ResourceVariable

from keyrow._tensorflow.internals.keras_anchor import table_behind


def call_count(optimizer: keras.Optimizer) -> keras.Variable:
    """Unlike `iterations`, it also counts the calls that only accumulate."""
    return optimizer._iterations


def accumulated_gradient(optimizer: keras.Optimizer, variable: Any) -> keras.Variable:
    return optimizer._accumulated_gradients[optimizer._get_variable_index(variable)]


def host_variable(value: tf.Tensor, shape: Sequence[int | None]) -> tf.Variable:
    """On the CPU, beside the tables, where `tf.Variable` would give each replica a copy."""
    with tf.device("CPU:0"):
        return ResourceVariable(value, trainable=False, shape=shape)


def teach_stock_optimizers() -> None:
    apply, check_finite = keras.Optimizer.apply, keras.optimizers.LossScaleOptimizer.check_finite

    @wraps(apply)
    def apply_to_dense(
        optimizer: keras.Optimizer, grads: Sequence[Any], trainable_variables: Any = None
    ) -> Any:
        given = None if trainable_variables is None else list(trainable_variables)
        variables = optimizer._trainable_variables if given is None else given
        if any(table_behind(variable) is not None for variable in variables):
            raise ValueError(
                f"[optimizer] keras.optimizers.{type(optimizer).__name__} cannot train a Keyrow "
                "table. With `import keyrow.keras as kk`, write model.compile(kk.Combined("
                f"kk.Adam(), keras.optimizers.{type(optimizer).__name__}()), ...)"
            )
        return apply(optimizer, grads, given)

    @wraps(check_finite)
    def check_values(optimizer: keras.Optimizer, grads: Sequence[Any]) -> Any:
        values = [g.values if isinstance(g, tf.IndexedSlices) else g for g in grads]
        return check_finite(optimizer, values)

    keras.Optimizer.apply = apply_to_dense
    keras.optimizers.LossScaleOptimizer.check_finite = check_values
