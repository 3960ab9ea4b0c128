"""Lets `SwapEMAWeights` reach the averages of tables and of the optimizers in a `Combined`.

Assumes: the callback goes through `_swap_variables` and `_finalize_ema_values`, and a stock
optimizer's `_model_variables_moving_average` follows its `_trainable_variables`. Guarded by
test_moving_averages_are_swapped_in in test_keras_optimizers.py.
"""

from collections.abc import Callable
from functools import wraps

import keras

_Callback = keras.callbacks.SwapEMAWeights


def teach_ema_callback(averaging_parts: Callable[[keras.Optimizer], list[keras.Optimizer]]) -> None:
    """`averaging_parts` returns the optimizers with `use_ema` in one of Keyrow's. Those for tables
    have the methods `swap_averages` and `reset_averages`."""

    def extend(name: str, swaps: bool) -> None:
        original = getattr(_Callback, name)

        @wraps(original)
        def extended(callback: keras.callbacks.Callback) -> None:
            parts = averaging_parts(callback.model.optimizer)
            if not parts:  # A stock optimizer, or one without averages, which Keras refuses.
                original(callback)
            for part in parts:
                if not hasattr(part, "swap_averages"):
                    _assign_to_averages(part, swaps)
                elif swaps:
                    part.swap_averages()
                else:
                    part.reset_averages()

        setattr(_Callback, name, extended)

    extend("_swap_variables", swaps=True)
    extend("_finalize_ema_values", swaps=False)


def _assign_to_averages(optimizer: keras.Optimizer, swaps: bool) -> None:
    averages = optimizer._model_variables_moving_average
    for variable, average in zip(optimizer._trainable_variables, averages, strict=True):
        if average is not None:
            value = variable.numpy()
            if swaps:
                variable.assign(average)
            average.assign(value)
