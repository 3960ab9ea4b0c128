"""A layer with a table for each column of its ids."""

from collections.abc import Iterable, Sequence
from typing import Any

import keras
import tensorflow as tf

from keyrow._base.arguments import count
from keyrow._base.public import public
from keyrow._tensorflow.keras.layers import LAYER_OPTIONS, Embedding, layer_from_config
from keyrow._tensorflow.lookup import column_lookup
from keyrow._tensorflow.table import Table


@public("keyrow.keras")
@keras.saving.register_keras_serializable("keyrow")
class ColumnEmbeddings(keras.Layer):
    """What stacking an `Embedding` for each column would give, in one op and without the copy.

    Args:
        columns: The tables' names, or their number for the names `"0"`, `"1"` and so on.
        options: As for `Embedding`. They hold for each table.
    """

    takes_ids = True

    def __init__(self, columns: int | Sequence[str], dim: int, **options: Any) -> None:
        if isinstance(columns, set | frozenset):
            raise TypeError("[ColumnEmbeddings] columns must be in order, and a set is not")
        if "table_name" in options:
            raise TypeError("[ColumnEmbeddings] it takes no table_name: columns names its tables")
        if isinstance(columns, Iterable):
            names = list(columns)
        else:
            names = list(map(str, range(count("ColumnEmbeddings", "columns", columns))))
        if isinstance(columns, str) or not names or len(set(names)) < len(names):
            raise ValueError(
                f"[ColumnEmbeddings] columns = {columns!r} must be a number above 0, or a list of "
                "different names"
            )
        for_layer = {name: options.pop(name) for name in LAYER_OPTIONS if name in options}
        super().__init__(**{"autocast": False} | for_layer)
        with keras.name_scope(self.name):  # It makes the paths of the weights unique.
            self.columns = [
                Embedding(dim, table_name=name, name=f"column_{number}", **options)
                for number, name in enumerate(names)
            ]
        self.dtype_policy, self.supports_jit = self.columns[0].dtype_policy, False
        for part in self.columns:
            part.trainable, part.built = self.trainable, True
            part.anchor.layer_name = self.name
        self._held = tf.Module()  # tf.train.Checkpoint does not look into a layer's own lists.
        self._held.tables = self.tables

    @property
    def tables(self) -> dict[str, Table]:
        return {part.table.name: part.table for part in self.columns}

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        of_tables = self.columns[0].get_config()
        del of_tables["table_name"]
        own = {name: config[name] for name in LAYER_OPTIONS if name in config}
        return of_tables | own | {"columns": list(self.tables), "policy": config["dtype"]}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "ColumnEmbeddings":
        return layer_from_config(cls, config)

    def call(self, ids: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        """From `[samples, columns]` to `[samples, columns, dim]`."""
        if isinstance(ids, tf.RaggedTensor | tf.SparseTensor):
            raise TypeError("[lookup] ColumnEmbeddings takes dense ids. For bags, use EmbeddingBag")
        for part in self.columns:
            ids = part._checked(ids)
        if ids.shape.rank is not None:
            self.compute_output_shape(tuple(ids.shape))
        is_frozen = self.columns[0]._frozen_rows() is not None
        modes = set() if is_frozen else {part._mode(training) for part in self.columns}
        if len(modes) == 1:
            rows = column_lookup(list(self.tables.values()), ids, modes.pop())
        else:
            pairs = zip(self.columns, tf.unstack(ids, len(self.columns), 1), strict=True)
            rows = tf.stack([part._rows_of(column, training) for part, column in pairs], 1)
        return tf.cast(rows, self.compute_dtype)

    def compute_mask(self, ids: Any, previous_mask: Any = None) -> None:
        return None

    def compute_output_shape(self, ids_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        if len(ids_shape) != 2 or ids_shape[1] not in (None, len(self.columns)):
            raise ValueError(
                f"[lookup] the ids of layer {self.name!r} have shape {list(ids_shape)}, and need "
                f"the shape [samples, {len(self.columns)}]"
            )
        return ids_shape[0], len(self.columns), self.columns[0].dim

    def compute_output_spec(self, ids: Any, *_: Any, **__: Any) -> keras.KerasTensor:
        for part in self.columns:
            part._check_declared_type(ids)
        return keras.KerasTensor(self.compute_output_shape(ids.shape), self.compute_dtype)
