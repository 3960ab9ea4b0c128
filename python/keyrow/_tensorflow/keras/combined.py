"""`kk.Combined`."""

from collections.abc import Iterable, Sequence
from typing import Any

import keras
import tensorflow as tf

from keyrow._base.public import public
from keyrow._tensorflow import ops
from keyrow._tensorflow.internals.keras_ema_callback import teach_ema_callback
from keyrow._tensorflow.keras.optimizer import JointOptimizer
from keyrow._tensorflow.keras.table_optimizer import TableOptimizer

# These concern the whole model, whichever optimizer is given them.
_JOINT = ("global_clipnorm", "loss_scale_factor", "gradient_accumulation_steps")
_EMA = ("use_ema", "ema_momentum", "ema_overwrite_frequency")
_OPTIONS = (*_JOINT, "clipnorm", *_EMA, "name")


@public("keyrow.keras")
@keras.saving.register_keras_serializable("keyrow")
class Combined(JointOptimizer):
    """Optimizers for tables and one of Keras's, as the one optimizer that `compile` takes.

    `global_clipnorm`, `gradient_accumulation_steps` and `loss_scale_factor` hold for all of them,
    whether given here or to one. `clipnorm` and `use_ema` hold for all if they are given here.
    """

    def __init__(self, *optimizers: keras.Optimizer, **options: Any) -> None:
        for name in options.keys() - {*_OPTIONS, "clipvalue"}:
            raise TypeError(f"[Combined] give {name} to the optimizers in it")
        for part in optimizers:
            is_wrapper = isinstance(part, Combined) or hasattr(part, "inner_optimizer")
            if not isinstance(part, keras.Optimizer) or is_wrapper:
                hint = "; put a LossScaleOptimizer around the Combined" * is_wrapper
                raise TypeError(f"[Combined] it takes plain optimizers, not {part!r}{hint}")
        tables = [part for part in optimizers if isinstance(part, TableOptimizer)]
        dense = [part for part in optimizers if not isinstance(part, TableOptimizer)]
        if not tables or len(dense) > 1:
            raise ValueError(
                "[Combined] it takes optimizers for tables and one of Keras's, as in "
                "kk.Combined(kk.Adam(), keras.optimizers.Adam())"
            )
        super().__init__(0.0, **options)
        self._parts = [*tables, *dense]
        self._ratios = self.add_variable((len(optimizers),), "ones", "float32", name="rate_ratios")
        self._share_options()

    def table_optimizers(self) -> Sequence[TableOptimizer]:
        return [part for part in self._parts if isinstance(part, TableOptimizer)]

    @property
    def dense_optimizer(self) -> keras.Optimizer | None:
        return None if isinstance(self._parts[-1], TableOptimizer) else self._parts[-1]

    @property
    def learning_rate(self) -> Any:
        """The dense optimizer's. Setting it changes the tables' rates by the same factor."""
        return self._parts[-1].learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: Any) -> None:
        if callable(rate):
            for part in self._parts:
                part.learning_rate = rate
            return
        rates = [part.learning_rate for part in self._parts]
        if not all(isinstance(old, keras.Variable) for old in rates):
            raise TypeError(
                "[Combined] one of its optimizers has a schedule, so its rate cannot be set"
            )
        old = tf.cast(tf.stack([variable.value for variable in rates]), tf.float32)
        # The ratios are remembered, since a warm-up may pass through 0.
        self._ratios.assign(tf.where(old[-1] > 0, old / old[-1], self._ratios.value))
        for part, ratio in zip(self._parts, tf.unstack(self._ratios.value), strict=True):
            part.learning_rate = ratio * tf.cast(rate, tf.float32)

    @property
    def variables(self) -> list[keras.Variable]:
        return [*super().variables, *(v for part in self._parts for v in part.variables)]

    @ops.unconverted
    def build(self, variables: Iterable[Any]) -> None:
        if not self.built:
            self._share_options()
            super().build(variables)

    def exclude_from_weight_decay(self, var_list: Any = None, var_names: Any = None) -> None:
        for part in self._parts:
            part.exclude_from_weight_decay(var_list, var_names)

    def set_weights(self, weights: Sequence[Any]) -> None:
        if not self.built:
            raise ValueError("[Combined] call build(variables) before set_weights")
        for variable, weight in zip(self.variables, weights, strict=True):
            variable.assign(weight)

    def save_own_variables(self, store: Any) -> None:
        """Keras goes on to the optimizers in it by itself."""
        for number, variable in enumerate(super().variables):
            store[str(number)] = variable.numpy()

    def load_own_variables(self, store: Any) -> None:
        for number, variable in enumerate(super().variables if len(store.keys()) else ()):
            variable.assign(store[str(number)])

    def get_config(self) -> dict[str, Any]:
        parts = [keras.optimizers.serialize(part) for part in self._parts]
        return {"optimizers": parts, **{name: getattr(self, name) for name in (*_JOINT, "name")}}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "Combined":
        options = dict(config)
        parts = [keras.optimizers.deserialize(c, custom_objects) for c in options.pop("optimizers")]
        return cls(*parts, **options)

    def _share_options(self) -> None:
        """Clipping and unscaling are done here, and accumulating in each optimizer."""
        for name in _JOINT:
            value = _only_value(name, [self, *self._parts])
            setattr(self, name, value)
            for part in self._parts:
                _set_option(part, name, value if name == "gradient_accumulation_steps" else None)
        for part in self._parts:
            if self.clipnorm is not None:
                part.clipnorm = _only_value("clipnorm", [self, part])
                if part.clipvalue is not None:
                    raise ValueError("[Combined] an optimizer cannot have clipnorm and clipvalue")
            for name in _EMA if self.use_ema and not part.use_ema else ():
                _set_option(part, name, getattr(self, name))


def _only_value(name: str, optimizers: Sequence[keras.Optimizer]) -> Any:
    values = {getattr(optimizer, name) for optimizer in optimizers} - {None}
    if len(values) > 1:
        raise ValueError(
            f"[Combined] its optimizers must agree on {name}, and have {sorted(values)}"
        )
    return values.pop() if values else None


def _set_option(optimizer: keras.Optimizer, name: str, value: Any) -> None:
    if optimizer.built and value and getattr(optimizer, name) != value:
        raise ValueError(f"[Combined] {optimizer.name} is built without {name}. Make a new one")
    setattr(optimizer, name, value)


def joint_optimizer_in(optimizer: object) -> JointOptimizer | None:
    """The optimizer itself, or the one that a `LossScaleOptimizer` wraps."""
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    return inner if isinstance(inner, JointOptimizer) else None


def _averaging_parts(optimizer: keras.Optimizer) -> list[keras.Optimizer]:
    if (joint := joint_optimizer_in(optimizer)) is None:
        return []
    parts = [*joint.table_optimizers(), joint.dense_optimizer]
    return [part for part in parts if part is not None and part.use_ema and part.built]


teach_ema_callback(_averaging_parts)
