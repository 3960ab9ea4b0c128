"""Lets `SwapEMAWeights` reach the averages of tables and of the optimizers in a `Combined`.

Assumes: the callback goes through `_swap_variables` and `_finalize_ema_values`, which hand one
optimizer to `_tf_swap_variables` and `_tf_finalize_ema_values`. Guarded by
test_moving_averages_are_swapped_in in test_keras_optimizers.py.
"""

from collections.abc import Callable
from functools import wraps

import keras

_Callback = keras.callbacks.SwapEMAWeights


def teach_ema_callback(
    averaging_parts: Callable[[keras.Optimizer], list[keras.Optimizer] | None],
) -> None:
    """`averaging_parts` returns those with `use_ema`, or `None` if Keyrow has no part in it. A part
    for tables has the methods `swap_averages` and `reset_averages`."""

    def extend(name: str, for_tables: str, for_dense: str) -> None:
        original = getattr(_Callback, name)

        @wraps(original)
        def extended(callback: _Callback) -> None:
            parts = averaging_parts(callback.model.optimizer)
            if not parts:  # Without averages, Keras raises its own error.
                original(callback)
            for part in parts or ():
                if hasattr(part, for_tables):
                    getattr(part, for_tables)()
                else:
                    getattr(callback, for_dense)(part)

        setattr(_Callback, name, extended)

    extend("_swap_variables", "swap_averages", "_tf_swap_variables")
    extend("_finalize_ema_values", "reset_averages", "_tf_finalize_ema_values")
