"""Why a layer is being called.

Buys: a subclassed model loads, although Keras rebuilds it by tracing it on float32 placeholders
that no id ever passes; one whose `call` has no `training`, which `fit` then does not pass on, still
learns; ids may pass through layers that declare their output as floats whatever it is; and a lookup
under XLA is refused with its cause.

Assumes: the four names below. Guarded by test_a_subclassed_model_loads,
test_a_call_without_training_learns, test_ids_pass_through_keras_layers and test_xla_is_refused.
"""

import keras
import tensorflow as tf
from keras.src.backend.common.symbolic_scope import in_symbolic_scope
from tensorflow.python.eager.record import could_possibly_record


def is_tracing_for_shapes() -> bool:
    return bool(in_symbolic_scope())


def is_computed(ids: keras.KerasTensor) -> bool:
    """Then its dtype is a guess: `Concatenate` declares floats even when it joins integers."""
    history = getattr(ids, "_keras_history", None)
    return history is not None and not isinstance(history.operation, keras.layers.InputLayer)


def is_under_tape() -> bool:
    return bool(could_possibly_record())


def is_tracing_for_xla() -> bool:
    return tf.__internal__.get_enclosing_xla_context() is not None
