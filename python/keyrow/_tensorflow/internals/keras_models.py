"""A model's layers, and the casts that a model applies to its inputs.

Buys: in a model with tables, an input that is declared as integers arrives exactly or raises.
Keras would wrap int64 into an int32 `Input`, take ids that a mixed data frame has rounded to
float32, and fill a sparse tensor with the key 0. And a `Sequential` that has no `Input` and starts
with a table gets one of int64, where Keras would give it float32.

Assumes: `_flatten_layers` lists all nested layers; a functional model casts its flat inputs in
`_convert_inputs_to_tensors`; `Sequential.build` keeps an `InputLayer` that is first in `_layers`,
and makes `_functional`; TensorFlow's own attributes of a layer start with `_self_`. Guarded by the
tests of casts in test_keras_layers.py, and those of subclassed models in test_keras_saving.py.
"""

from functools import wraps
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.src.models.functional import Functional

from keyrow._tensorflow.internals.keras_anchor import Anchor

_EXACT_BITS = {tf.bfloat16: 8, tf.float16: 11, tf.float32: 24, tf.float64: 53}


def layers_in(layer: keras.Layer) -> list[keras.Layer]:
    """Those below `layer`, each once."""
    return list(layer._flatten_layers(include_self=False))


def attributes_of(layer: keras.Layer) -> list[tuple[str, Any]]:
    """Without TensorFlow's own lists of them, and with Keras's list of sublayers last."""
    items = [item for item in vars(layer).items() if not item[0].startswith("_self_")]
    return sorted(items, key=lambda item: item[0] == "_layers")


def input_signature(model: keras.Model) -> Any:
    """The specs of a functional or sequential model's inputs, in their structure; else `None`."""
    graph = model._functional if isinstance(model, keras.Sequential) else model
    if not isinstance(graph, Functional):
        return None

    def spec(x: keras.KerasTensor) -> tf.TypeSpec:
        shape = (None, *x.shape[1:])
        if x.ragged:
            return tf.RaggedTensorSpec(shape, x.dtype)
        if x.sparse:
            return tf.SparseTensorSpec(shape, x.dtype)
        return tf.TensorSpec(shape, x.dtype, x.name)

    return keras.tree.map_structure(spec, graph.input)


def keep_ids_exact() -> None:
    convert, build = Functional._convert_inputs_to_tensors, keras.Sequential.build

    @wraps(convert)
    def convert_exactly(model: Functional, flat_inputs: list[Any]) -> Any:
        pairs = list(zip(flat_inputs, model.inputs, strict=False))
        if any(_is_converted(*pair) for pair in pairs) and _has_table(model):
            flat_inputs = [_checked(*pair) if _is_converted(*pair) else pair[0] for pair in pairs]
        return convert(model, flat_inputs)

    @wraps(build)
    def build_for_ids(model: keras.Sequential, input_shape: Any = None) -> None:
        first = model._layers[0] if model._layers else None
        is_shape = isinstance(input_shape, tuple | list | tf.TensorShape) and all(
            isinstance(size, int | None) for size in input_shape
        )
        if is_shape and getattr(first, "takes_ids", False):
            ids = keras.layers.InputLayer(batch_shape=tuple(input_shape), dtype="int64")
            model._layers = [ids, *model._layers]
        build(model, input_shape)
        if _has_table(model):
            model.autocast = False  # It would turn floats into its input's type, unchecked.

    Functional._convert_inputs_to_tensors = convert_exactly
    keras.Sequential.build = build_for_ids


def _has_table(model: keras.Model) -> bool:
    return any(isinstance(weight, Anchor) for weight in model.weights)


def _is_converted(value: Any, declared: keras.KerasTensor) -> bool:
    if value is None or not keras.backend.is_int_dtype(declared.dtype):
        return False
    is_densified = isinstance(value, tf.SparseTensor) and not declared.sparse
    return is_densified or not tf.is_tensor(value) or value.dtype != declared.dtype


def _checked(value: Any, declared: keras.KerasTensor) -> Any:
    where = f"[lookup] the model's input {declared.name!r} is declared as {declared.dtype}"
    if isinstance(value, tf.SparseTensor) and not declared.sparse:
        raise TypeError(f"{where}, and is fed a sparse tensor. Use keras.Input(..., sparse=True)")
    if isinstance(value, tf.SparseTensor):
        return value.with_values(_checked(value.values, declared))
    if isinstance(value, tf.RaggedTensor):
        return value.with_flat_values(_checked(value.flat_values, declared))
    value = tf.convert_to_tensor(np.asarray(value) if hasattr(value, "iloc") else value)
    if value.dtype == tf.string:
        raise TypeError(f'{where}, and is fed text. Use keras.Input(..., dtype="string")')
    if value.dtype.is_floating:
        limit = float(min(2 ** _EXACT_BITS[value.dtype], tf.as_dtype(declared.dtype).max))
        is_exact = (tf.abs(value) < limit) & tf.equal(value, tf.floor(value))
        remedy = "Feed integers; a data frame with a column of floats becomes floats as a whole"
    elif value.dtype.is_integer and value.dtype.size > tf.as_dtype(declared.dtype).size:
        is_exact = tf.equal(tf.cast(tf.cast(value, declared.dtype), value.dtype), value)
        remedy = 'Use keras.Input(..., dtype="int64")'
    else:
        return value
    message = f"{where}, and its {value.dtype.name} values would not arrive exactly. {remedy}"
    with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(is_exact), [message])]):
        return tf.identity(value)
