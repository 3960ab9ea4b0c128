"""A table's gradient: `tf.IndexedSlices` with a key and a row for each id that was looked up.

It is a plain value. Taking it changes nothing, those of several lookups concatenate, and stock ops
can scale it. Its `dense_shape` is `[-1, dim]`, which no op accepts: so whatever would make it dense
fails, where a shape of `[0, dim]` would lose it in silence.
"""

from collections.abc import Sequence
from typing import Any, NoReturn

import tensorflow as tf

from keyrow._base.escaping import shortened
from keyrow._tensorflow import ops
from keyrow._tensorflow.splits import unsplit
from keyrow._tensorflow.table import Table

Pairs = Sequence[tuple[Any, Table]]


class _RowGradient(tf.IndexedSlices):
    """Says why it cannot be made dense. TensorFlow's copies of it have only the -1."""


def _refuse_conversion(*_: Any, **__: Any) -> NoReturn:
    raise NotImplementedError(  # TensorFlow would replace the text of a TypeError.
        "the gradient of a Keyrow table cannot be made dense: its indices are keys. To scale it, "
        "use tf.scalar_mul, or make new tf.IndexedSlices from its values. Look ids up before "
        "tf.while_loop, tf.map_fn or tf.recompute_grad, unless the tape is inside them too"
    )


tf.register_tensor_conversion_function(_RowGradient, _refuse_conversion, priority=90)


@ops.unconverted
def row_gradient(keys: Any, values: Any) -> Any:
    """Of int64 keys `[n]` and float32 values `[n, dim]`."""
    dim = values.shape[-1]
    shape = tf.stack([-1, tf.shape(values)[-1]]) if dim is None else tf.constant([-1, dim])
    return _RowGradient(values, keys, shape)


def op_arguments(operation: str, pairs: Pairs) -> tuple[dict[str, Any], list[int]]:
    """What the ops on gradients take, and the places of the pairs that have a gradient."""
    tables = list(dict.fromkeys(table for _, table in pairs))
    numbers = {table: number for number, table in enumerate(tables)}
    places = [place for place, pair in enumerate(pairs) if is_given(operation, *pair)]
    given = [pairs[place] for place in places]
    return {
        "anchors": [table.anchor.handle for table in tables],
        "tables": [table._shared.id for table in tables],
        "targets": [numbers[table] for _, table in given],
        "keys": [tf.cast(gradient.indices, tf.int64) for gradient, _ in given],
        **unsplit([tf.cast(gradient.values, tf.float32) for gradient, _ in given]),
        "threads": ops.threads(),
    }, places


def is_given(operation: str, gradient: Any, table: Table) -> bool:
    if isinstance(gradient, tf.IndexedSlices):
        if not tf.as_dtype(gradient.indices.dtype).is_integer:
            raise TypeError(f"[{operation}] keys must be integers, not {gradient.indices.dtype!r}")
        return True
    # Empty zeros are what `unconnected_gradients="zero"` gives.
    if gradient is None or getattr(gradient, "shape", None) == (0, table.dim):
        return False
    raise TypeError(
        f"[{operation}] the gradient of table '{shortened(table.name)}' must be tf.IndexedSlices, "
        f"not {type(gradient).__name__}"
    )


@ops.unconverted
def gradient_norms(pairs: Pairs) -> Any:
    """The 2-norm of each gradient, after each key's rows are summed; 0 for None. It is not finite
    if anything that a step would apply is not."""
    arguments, places = op_arguments("gradient_norm", pairs)
    if not places:
        return tf.zeros(len(pairs))
    norms = tf.ensure_shape(ops.raw.keyrow_gradient_norms(**arguments), [len(places)])
    if len(places) == len(pairs):
        return norms
    return tf.scatter_nd([[place] for place in places], norms, [len(pairs)])
