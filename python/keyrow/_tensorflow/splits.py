"""Lets a step read its gradients out of a wider tensor.

Models concatenate or stack their embeddings, so the backward pass splits one gradient into a copy
for each table. That takes about as long as the update. If the step's op takes the whole tensor
instead, nothing uses the split, and TensorFlow prunes it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

_RESHAPES = ("Reshape", "Squeeze", "ExpandDims", "Identity")


def unsplit(gradients: Sequence[Any]) -> dict[str, list[Any]]:
    """The op's arguments for these values; see bindings/tensorflow/split_part.h."""
    whole = tf.constant(np.empty(0, np.int64))
    splits: dict[Any, Any] = {}
    arguments: dict[str, list[Any]] = {"values": [], "splits": [], "parts": []}
    for values in gradients:
        entry = (values, whole, 0)
        if (found := _source(values)) is not None:
            source, part = found
            if part.op not in splits:
                splits[part.op] = _split_of(part.op)
            entry = (source, splits[part.op], part.value_index)
        for name, value in zip(arguments, entry, strict=True):
            arguments[name].append(value)
    return arguments


def _source(values: Any) -> tuple[Any, Any] | None:
    """The tensor that `values` is a part of, and the output of the op that says which part."""
    # A TF1 program may feed any tensor, so only a function's graph is what it seems.
    if not (tf.inside_function() and tf.is_symbolic_tensor(values)):
        return None
    while values.op.type in _RESHAPES and not values.op.control_inputs:
        values = values.op.inputs[0]
    op = values.op
    if op.control_inputs or op.graph is not tf.compat.v1.get_default_graph():
        return None
    if op.type in ("SplitV", "Unpack"):
        return op.inputs[0], values
    if op.type == "Slice" and (begin := op.inputs[1]).op.type == "ConcatOffset":
        return op.inputs[0], begin
    return None


def _split_of(op: Any) -> Any:
    if op.type == "Unpack":
        return tf.constant([op.get_attr("axis")] + [1] * op.get_attr("num"), tf.int64)
    if op.type == "SplitV":
        _, sizes, axis = op.inputs
    else:
        axis, *shapes = op.inputs
        sizes = tf.gather(tf.stack(shapes), axis, axis=1)
    return tf.concat([tf.cast(tf.reshape(axis, [1]), tf.int64), tf.cast(sizes, tf.int64)], 0)
