"""The Keras variable that stands for a table among a model's weights.

Buys: `get_weights`, `set_weights` and all that is built on them, such as `EarlyStopping`, carry the
rows, and `summary` counts them.

Assumes: a variable with a callable initializer gets its `_value` from
`_initialize_with_initializer`, and `set_weights` compares `variable.shape != value.shape` before it
calls `assign`. Guarded by the tests of weights in test_keras_saving.py.
"""

import io
import zipfile
from typing import Any

import keras
import numpy as np
import numpy.typing as npt
import tensorflow as tf

from keyrow._tensorflow.snapshots import restore, snapshot
from keyrow._tensorflow.table import Table, table_of


class _GrowingShape(tf.TensorShape):
    """A table's present `[rows, dim]`. What is assigned to the table may have any shape."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return True

    def __ne__(self, other: object) -> bool:
        return False

    def __hash__(self) -> int:
        return 0


class Anchor(keras.Variable):
    """To TensorFlow it is the table's empty anchor. As a NumPy array it is the table's contents
    without optimizer state, as the bytes of an `.npz` file."""

    def __init__(self, table: Table, layer_name: str) -> None:
        self.table, self.layer_name = table, layer_name
        self.lookup_modes: set[str] = set()  # Of the layer's calls so far.
        with keras.name_scope(layer_name):
            super().__init__(
                lambda *_, **__: table.anchor,
                shape=(0, table.dim),
                dtype="float32",
                autocast=False,
                name="embeddings",
            )

    def _initialize_with_initializer(self, initializer: object) -> None:
        self._value = self.table.anchor

    @property
    def shape(self) -> tf.TensorShape:
        return _GrowingShape([len(self.table), self.table.dim])

    def numpy(self) -> npt.NDArray[np.uint8]:
        file = io.BytesIO()
        np.savez(file, **snapshot(self.table, state=False))  # type: ignore[arg-type]
        return np.frombuffer(file.getbuffer(), np.uint8)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> npt.NDArray[Any]:
        return np.asarray(self.numpy(), dtype)

    def assign(self, value: Any) -> Any:
        """Takes what `numpy()` has returned, or another table's anchor."""
        if (source := table_behind(value)) is not None:
            restore(self.table, snapshot(source, state=False))
            return value
        array = np.asarray(value)
        file = io.BytesIO(array.tobytes() if array.dtype == np.uint8 else b"")
        if not zipfile.is_zipfile(file):
            raise ValueError(
                f"[set_weights] layer {self.layer_name!r} has a table, and takes only what "
                "get_weights() has returned for one. Write rows with layer.table.set(keys, rows)"
            )
        with np.load(file) as contents:
            restore(self.table, dict(contents))
        return value


def table_behind(variable: object) -> Table | None:
    """The table that a variable of Keras or TensorFlow stands for, if any."""
    if isinstance(variable, Anchor):
        return variable.table
    return table_of(variable) if isinstance(variable, tf.Variable) else None
