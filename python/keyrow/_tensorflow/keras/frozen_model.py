"""`kk.freeze`."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from keyrow._base.public import public
from keyrow._tensorflow.internals.keras_anchor import Anchor
from keyrow._tensorflow.internals.keras_models import input_signature, layers_in
from keyrow._tensorflow.keras.frozen_rows import FrozenRows, frozen_rows
from keyrow._tensorflow.keras.layers import TableLayer

_COMPOSITES = (tf.RaggedTensorSpec, tf.SparseTensorSpec)


@public("keyrow.keras")
def freeze(model: keras.Model) -> keras.Model:
    """A model that computes what `model` does now with `training=False`, from copies of its rows
    and weights and with TensorFlow's own ops. Its `export` writes a SavedModel that runs without
    Keyrow. Unknown keys read as zeros."""
    if not isinstance(model, keras.Model):
        raise TypeError(f"[freeze] model must be a keras.Model, not {type(model).__name__}")
    if not model.built:
        raise ValueError("[freeze] the model is not built yet. Call it on a batch first")
    return FrozenModel(model)


class FrozenModel(keras.Model):
    """Runs the original's code on its own copies. Rebuilding the original from its config would
    fail for models that have none, and for `Lambda` layers that use a global name."""

    def __init__(self, model: keras.Model) -> None:
        super().__init__(name=model.name, autocast=False)
        layers = [layer for layer in layers_in(model) if isinstance(layer, TableLayer)]
        for layer in layers:
            layer.check_freezable()
        tables = {id(layer): FrozenRows(layer.table) for layer in layers}
        originals = [variable for variable in model.variables if not isinstance(variable, Anchor)]
        self.copies = [
            keras.Variable(v.numpy(), dtype=v.dtype, trainable=False, autocast=False, name=v.name)
            for v in originals
        ]
        self.held = tf.Module()  # TensorFlow does not look into a layer's own lists.
        self.held.tables, self.held.resources = list(tables.values()), _resources_of(model)
        signature = input_signature(model) or _signature_for_ids(model)

        # Closures, so that neither Keras nor TensorFlow tracks the original as a part of this.
        def run(inputs: Any) -> Any:
            values = [copy.value for copy in self.copies]
            token = frozen_rows.set(tables)
            try:
                with keras.StatelessScope(list(zip(originals, values, strict=True))):
                    return model(inputs, training=False)
            finally:
                frozen_rows.reset(token)

        self._run: Callable[[Any], Any] = run
        self._signature: Callable[[], Any] = lambda: signature
        self.built = True

    def call(self, inputs: Any) -> Any:
        return self._run(inputs)

    def export(
        self,
        filepath: Any,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Any = None,
        **options: Any,
    ) -> Any:
        if input_signature is None:
            if self._signature() is None:
                raise ValueError(
                    "[export] Keras does not record the types of a subclassed model's inputs. Pass "
                    'input_signature=[{"ids": tf.TensorSpec([None, 3], tf.int64), ...}]'
                )
            input_signature = [self._signature()]
        specs = tf.nest.flatten(input_signature)
        if format != "tf_saved_model" or not any(isinstance(x, _COMPOSITES) for x in specs):
            return super().export(filepath, format, verbose, input_signature, **options)
        # Keras takes ragged and sparse inputs only in a function that has been traced.
        serve = tf.function(lambda inputs: self(inputs), autograph=False)
        serve.get_concrete_function(*input_signature)
        archive = keras.export.ExportArchive()
        archive.track(self)
        archive.add_endpoint("serve", serve, **options)
        return archive.write_out(str(filepath), verbose=verbose is not False)

    def get_config(self) -> dict[str, Any]:
        raise NotImplementedError("[freeze] a frozen model can only be exported; save the original")


def _resources_of(model: keras.Model) -> list[Any]:
    """What an export needs besides variables, such as the vocabulary of a `StringLookup`."""
    root = tf.Module()
    root.layers = [model, *layers_in(model)]
    parts = tf.train.TrackableView(root).descendants()
    return [x for x in parts if isinstance(x, tf.saved_model.experimental.TrackableResource)]


def _signature_for_ids(model: keras.Model) -> tf.TensorSpec | None:
    """If a subclassed model takes a single tensor, that must hold its ids."""
    shape = (model.get_build_config() or {}).get("input_shape")
    if isinstance(shape, tuple | list) and all(isinstance(size, int | None) for size in shape):
        return tf.TensorSpec([None, *shape[1:]], tf.int64)
    return None
