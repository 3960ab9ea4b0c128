"""The layers that own a table."""

import dataclasses
from typing import Any, TypeVar

import keras
import tensorflow as tf

from keyrow._base.public import public
from keyrow._checkpoint.manifest import INITIALIZERS
from keyrow._tables.config import POOLINGS, Options, TableConfig
from keyrow._tables.keys import hash_keys
from keyrow._tensorflow.internals.keras_anchor import Anchor
from keyrow._tensorflow.internals.keras_models import keep_ids_exact, layers_in
from keyrow._tensorflow.internals.keras_optimizers import teach_stock_optimizers
from keyrow._tensorflow.internals.keras_tracing import (
    is_computed,
    is_tracing_for_shapes,
    is_tracing_for_xla,
    is_under_tape,
)
from keyrow._tensorflow.keras.bags import Ids, pool_bags
from keyrow._tensorflow.keras.frozen_rows import FrozenRows, frozen_rows
from keyrow._tensorflow.keras.strategies import check_strategy
from keyrow._tensorflow.lookup import as_keys, lookup, pooled_lookup
from keyrow._tensorflow.snapshots import restore, snapshot
from keyrow._tensorflow.table import Table

LAYER_OPTIONS = ("name", "trainable", "activity_regularizer", "autocast")
_Layer = TypeVar("_Layer", bound=keras.Layer)

keep_ids_exact()
teach_stock_optimizers()


class TableLayer(keras.Layer):
    """Owns `table`, for which `anchor` stands among the weights."""

    takes_ids = True

    def __init__(
        self, dim: int, pooling: str | None, table_name: str, options: dict[str, Any]
    ) -> None:
        for name in options.keys() - {*Options.__annotations__, *LAYER_OPTIONS}:
            hint = "; padding_idx=0 masks the key 0" if name == "mask_zero" else ""
            raise TypeError(
                f"[{type(self).__name__}] there is no option {name!r}{hint}. "
                f"The options: {', '.join([*Options.__annotations__, *LAYER_OPTIONS])}"
            )
        for_layer = {name: options.pop(name) for name in LAYER_OPTIONS if name in options}
        options["dtype"], policy = _row_type_and_policy(options.get("dtype"))
        # Without autocast, the ids' weights stay float32 under mixed precision.
        super().__init__(dtype=policy, **{"autocast": False} | for_layer)
        if isinstance(options.get("padding_idx"), str):
            options["padding_idx"] = int(hash_keys([options["padding_idx"]])[0])
        self.supports_jit = False
        self._seed, self._reads_text = options.get("seed"), False
        # Naming the feature makes a checkpoint record the pooling, which only a bag has.
        use: Any = {} if pooling is None else {"features": [table_name], "pooling": pooling}
        self.table = Table(TableConfig(table_name, dim, **options | use))
        self.anchor = Anchor(self.table, self.name)
        self.anchor.trainable = self.trainable

    @property
    def dim(self) -> int:
        return self.table.dim

    @property
    def padding_idx(self) -> int | None:
        return self.table.config.padding_idx

    def get_config(self) -> dict[str, Any]:
        """It has only a seed that was given, so that a clone starts with rows of its own."""
        config, table = super().get_config(), self.table.config
        [kind] = [name for name, known in INITIALIZERS.items() if isinstance(table.init, known)]
        return {
            **config,
            **{name: getattr(table, name) for name in Options.__annotations__},
            "dim": table.dim,
            "table_name": table.name,
            "policy": config["dtype"],
            "init": [kind, *dataclasses.astuple(table.init)],
            "seed": None if self._seed is None else int(self._seed),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "TableLayer":
        return layer_from_config(cls, config)

    def save_own_variables(self, store: Any) -> None:
        for name, array in snapshot(self.table).items():
            store[name] = array
        for number, variable in enumerate(self._own_dense_variables()):
            store[str(number)] = variable

    def load_own_variables(self, store: Any) -> None:
        names = list(store.keys())
        restore(self.table, {name: store[name] for name in names if not name.isdigit()})
        for number, variable in enumerate(self._own_dense_variables()):
            variable.assign(store[str(number)])

    def check_freezable(self) -> None:
        if self._reads_text:
            raise ValueError(
                f"[freeze] layer {self.anchor.layer_name!r} is fed text, which TensorFlow's own "
                "ops cannot turn into keys. Feed the model int64 keys from keyrow.tf.hash_keys"
            )

    def _own_dense_variables(self) -> list[keras.Variable]:
        """Those that a subclass has added."""
        nested = {id(weight) for layer in layers_in(self) for weight in layer.weights}
        return [w for w in self.weights if w is not self.anchor and id(w) not in nested]

    def _check_type(self, ids: Any) -> None:
        if isinstance(ids, dict | list | tuple):
            raise TypeError(
                f"[lookup] the ids of layer {self.anchor.layer_name!r} must be one tensor, not a "
                f"{type(ids).__name__}. Join columns with keras.ops.stack(columns, axis=1)"
            )
        name = tf.as_dtype(ids.dtype).name
        if name not in ("int32", "int64", "string"):
            raise TypeError(
                f"[lookup] the ids of layer {self.anchor.layer_name!r} must be int32, int64 or "
                f"strings, not {name}. Feed such arrays, and declare them: "
                'keras.Input(shape, dtype="int64")'
            )
        self._reads_text |= name == "string"

    def _check_declared_type(self, ids: keras.KerasTensor) -> None:
        if not (is_computed(ids) and keras.backend.is_float_dtype(ids.dtype)):
            self._check_type(ids)

    def _checked(self, ids: Ids) -> Ids:
        if is_tracing_for_shapes() and tf.is_tensor(ids) and ids.dtype.is_floating:
            return tf.cast(ids, tf.int64)
        self._check_type(ids)
        return ids

    def _frozen_rows(self) -> FrozenRows | None:
        if (rows := frozen_rows.get({}).get(id(self))) is not None:
            self.check_freezable()
        return rows

    def _mode(self, training: bool | None) -> str:
        if is_tracing_for_xla():
            raise ValueError(
                f"[lookup] XLA cannot compile the table of layer {self.anchor.layer_name!r}. "
                "Pass jit_compile=False, or compile only the dense layers"
            )
        mode = "find"
        if self.trainable and self.anchor.trainable:
            if training:
                check_strategy()
                mode = "insert"
            elif training is None and is_under_tape():
                mode = "preview"  # A caller who has not said is training: the step will insert.
        self.anchor.lookup_modes.add(mode)
        return mode


@public("keyrow.keras")
@keras.saving.register_keras_serializable("keyrow")
class Embedding(TableLayer):
    """One row for each id of a dense or ragged tensor. A dense one's `padding_idx` is masked.

    `options` are those of `TableConfig` and of any layer. `dtype` is how rows are stored, or a
    policy; outputs have the compute type of the layer's policy.
    """

    def __init__(self, dim: int, *_: Any, table_name: str = "table", **options: Any) -> None:
        if _:
            raise TypeError(
                "[Embedding] the only positional argument is dim: a table needs no size"
            )
        super().__init__(dim, None, table_name, options)

    def call(self, ids: Ids, training: bool | None = None) -> tf.Tensor | tf.RaggedTensor:
        """Returns `ids.shape + (dim,)`. Only with `training=True` do new keys get rows."""
        if isinstance(ids, tf.SparseTensor):
            raise TypeError(
                "[lookup] Embedding takes dense or ragged ids. Use EmbeddingBag for sparse ones, "
                "or tf.RaggedTensor.from_sparse"
            )
        rows = tf.ragged.map_flat_values(self._rows_of, self._checked(ids), training)
        return tf.cast(rows, self.compute_dtype)

    def _rows_of(self, ids: tf.Tensor, training: bool | None) -> tf.Tensor:
        if (frozen := self._frozen_rows()) is not None:
            return frozen.lookup(ids)
        return lookup(self.table, ids, self._mode(training))

    def compute_mask(self, ids: Any, previous_mask: Any = None) -> Any:
        is_ragged = isinstance(ids, tf.RaggedTensor) or getattr(ids, "ragged", False)
        if self.padding_idx is None or is_ragged:
            return previous_mask
        return PaddingMask(self.padding_idx)(ids)

    def compute_output_shape(self, ids_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (*ids_shape, self.dim)

    def compute_output_spec(self, ids: Any, *_: Any, **__: Any) -> keras.KerasTensor:
        self._check_declared_type(ids)
        shape = self.compute_output_shape(ids.shape)
        return keras.KerasTensor(shape, self.compute_dtype, ragged=ids.ragged)


@public("keyrow.keras")
@keras.saving.register_keras_serializable("keyrow")
class EmbeddingBag(TableLayer):
    """The `"sum"` or `"mean"` of the rows along the last axis of dense, ragged or sparse ids.
    `options` are as for `Embedding`."""

    def __init__(
        self, dim: int, mode: str = "mean", *, table_name: str = "table", **options: Any
    ) -> None:
        if not isinstance(mode, str):
            raise TypeError(
                f"[EmbeddingBag] mode must be 'sum' or 'mean', not {mode!r}; "
                "the first argument is dim, as a table needs no size"
            )
        if mode not in POOLINGS:
            raise ValueError(f"[EmbeddingBag] mode = {mode!r} must be 'sum' or 'mean'")
        super().__init__(dim, mode, table_name, options)

    @property
    def mode(self) -> str:
        return self.table.config.pooling

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "mode": self.mode}

    def call(self, ids: Ids, weights: Ids | None = None, training: bool | None = None) -> Ids:
        """Returns `ids.shape[:-1] + (dim,)`. `weights` has a factor for each id, laid out as they
        are. A weighted mean divides by the number of ids."""
        ids = self._checked(ids)
        if ids.shape.rank is not None:
            self.compute_output_shape(tuple(ids.shape))

        def pool(dense: tf.Tensor, offsets: tf.Tensor | None, factors: tf.Tensor | None) -> Any:
            if (frozen := self._frozen_rows()) is not None:
                sums = frozen.pooled_lookup(dense, self.mode, offsets, factors)
            else:
                mode = self._mode(training)
                sums = pooled_lookup(self.table, dense, mode, self.mode, offsets, factors)
            return tf.cast(sums, self.compute_dtype)

        return pool_bags(pool, ids, weights)

    def compute_mask(self, ids: Any, previous_mask: Any = None) -> None:
        return None

    def compute_output_shape(self, ids_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        if len(ids_shape) < 2:
            raise ValueError(
                f"[lookup] the ids of layer {self.name!r} have shape {list(ids_shape)}, and need "
                "an axis of samples and one of ids. For one id a sample, use Embedding"
            )
        return (*ids_shape[:-1], self.dim)

    def compute_output_spec(self, ids: Any, *_: Any, **__: Any) -> keras.KerasTensor:
        self._check_declared_type(ids)
        shape = self.compute_output_shape(ids.shape)
        is_ragged = ids.ragged and None in shape[1:]
        return keras.KerasTensor(shape, self.compute_dtype, ragged=is_ragged)


@public("keyrow.keras")
@keras.saving.register_keras_serializable("keyrow")
class PaddingMask(keras.Operation):
    """False where an id, which may be text, is the padding key."""

    def __init__(self, padding_idx: int, name: str | None = None) -> None:
        super().__init__(name=name)
        self.padding_idx = padding_idx

    def call(self, ids: tf.Tensor) -> tf.Tensor:
        keys = as_keys(ids) if ids.dtype == tf.string else tf.cast(ids, tf.int64)
        return tf.not_equal(keys, self.padding_idx)

    def compute_output_spec(self, ids: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor(ids.shape, "bool")


def layer_from_config(kind: type[_Layer], config: dict[str, Any]) -> _Layer:
    options = dict(config)
    policy, (init, *values) = options.pop("policy"), options.pop("init")
    layer: _Layer = kind(**options, init=INITIALIZERS[init](*values))
    layer.dtype_policy = policy
    return layer


def _row_type_and_policy(dtype: Any) -> tuple[Any, Any]:
    """A 16-bit type is how rows are stored, as in every front end, and leaves the policy alone."""
    if isinstance(dtype, keras.DTypePolicy | dict | None) or str(dtype).startswith("mixed_"):
        return "float32", dtype
    name = getattr(dtype, "name", None) or getattr(dtype, "__name__", dtype)
    return name, name if name == "float32" else None
