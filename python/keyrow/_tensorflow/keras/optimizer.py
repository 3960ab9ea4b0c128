"""What the optimizers for tables and `Combined` share: one step over tables and dense weights."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import keras
import tensorflow as tf

from keyrow._tensorflow import ops
from keyrow._tensorflow.gradients import gradient_norms
from keyrow._tensorflow.internals.keras_anchor import table_behind
from keyrow._tensorflow.internals.keras_optimizers import accumulated_gradient, call_count
from keyrow._tensorflow.keras.strategies import check_strategy, once_for_all_replicas

if TYPE_CHECKING:
    from keyrow._tensorflow.keras.table_optimizer import TableOptimizer

Pairs = list[tuple[Any, Any]]  # Gradients with their variables.


class Untracked:
    """Holds what neither Keras nor TensorFlow may take for an optimizer's own state."""

    def __init__(self, value: Any) -> None:
        self.value = value


class JointOptimizer(keras.Optimizer):
    """Hands each table to one of `table_optimizers`, and the rest to `dense_optimizer`."""

    built: bool

    def __init__(self, learning_rate: Any, **options: Any) -> None:
        if options.get("clipvalue") is not None:
            raise ValueError(
                f"[{type(self).__name__}] a table's gradient cannot be clipped by value. Use "
                "clipnorm or global_clipnorm, or give clipvalue to the dense optimizer alone"
            )
        super().__init__(learning_rate, **options)
        self._built_on = Untracked([])

    def table_optimizers(self) -> Sequence["TableOptimizer"]:
        """A method, since Keras's saving follows every property, and this may list `self`."""
        raise NotImplementedError

    @property
    def dense_optimizer(self) -> keras.Optimizer | None:
        raise NotImplementedError

    def optimizer_of(self, variable: Any) -> keras.Optimizer:
        """A table goes to the one that names its layer, or else to the one that names none."""
        if (table := table_behind(variable)) is None:
            if self.dense_optimizer is None:
                name = type(self.table_optimizers()[0]).__name__
                raise ValueError(
                    f"[optimizer] kk.{name} trains only tables, and {_path(variable)} is a dense "
                    f"weight. Write model.compile(kk.Combined(kk.{name}(), "
                    "keras.optimizers.Adam()), ...)"
                )
            return self.dense_optimizer
        parts = self.table_optimizers()
        owners = (
            [part for part in parts if self.built and part.was_built_on(table)]
            or [part for part in parts if part.choice is not None and part.choice.has(variable)]
            or [part for part in parts if part.choice is None]
        )
        if len(owners) != 1:
            raise ValueError(
                f"[optimizer] the table {_path(variable)} has {len(owners)} optimizers. Give all "
                "optimizers for tables but one their layers, as in kk.FTRL(layers=[wide])"
            )
        return owners[0]

    @ops.unconverted
    def build(self, variables: Iterable[Any]) -> None:
        if self.built:
            return
        variables = list(variables)
        for part in self.table_optimizers():
            if part.choice is not None and not part.built:
                part.choice.settle([v for v in variables if table_behind(v) is not None])
        owners = [self.optimizer_of(variable) for variable in variables]

        def share_of(part: keras.Optimizer) -> list[Any]:
            return [v for v, owner in zip(variables, owners, strict=True) if owner is part]

        if (dense := self.dense_optimizer) is not None and not dense.built:
            with keras.name_scope(dense.name):
                dense.build(share_of(dense))
        for part in self.table_optimizers():
            part.build_tables(share_of(part))
        self._built_on.value, self.built = variables, True

    @ops.unconverted
    def apply(self, grads: Sequence[Any], trainable_variables: Any = None) -> None:
        if len(grads) == 0:
            return
        check_strategy()
        variables = list(
            self._built_on.value if trainable_variables is None else trainable_variables
        )
        if len(variables) != len(grads):
            raise ValueError(
                f"[optimizer] there are {len(grads)} gradients for {len(variables)} variables. "
                "Pass the variables too, or call build(variables) first"
            )
        if all(gradient is None for gradient in grads):
            raise ValueError("No gradients provided for any variable.")
        self.build(variables)
        dense_pairs: list[tuple[Any, Any]] = []
        table_pairs: list[tuple[Any, Any]] = []
        for gradient, variable in zip(grads, variables, strict=True):
            if self.loss_scale_factor is not None:
                gradient = _scaled(gradient, variable, 1 / self.loss_scale_factor)
            is_dense = self.optimizer_of(variable) is self.dense_optimizer
            (dense_pairs if is_dense else table_pairs).append((gradient, variable))
        needed = table_pairs + (dense_pairs if self.global_clipnorm else [])
        factor = once_for_all_replicas(
            lambda sums: self._step_tables(list(zip(sums, (v for _, v in needed), strict=True))),
            [gradient for gradient, _ in needed],
        )
        if (dense := self.dense_optimizer) is not None:
            self._update_dense(dense, dense_pairs, factor)

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        raise NotImplementedError("[optimizer] tables are updated together: call apply_gradients")

    @ops.unconverted
    def finalize_variable_values(self, var_list: Sequence[Any]) -> None:
        """Under `use_ema`, gives rows and weights their averages."""
        if not self.built:
            return
        if (dense := self.dense_optimizer) is not None:
            dense.finalize_variable_values([v for v in var_list if table_behind(v) is None])
        for part in self.table_optimizers():
            part.overwrite_with_averages()

    def _step_tables(self, pairs: Pairs) -> tf.Tensor:
        """Returns the factor by which `global_clipnorm` has scaled their gradients."""
        dense, parts = self.dense_optimizer, self.table_optimizers()
        shares: dict[int, Pairs] = {id(part): [] for part in (*parts, dense)}
        for pair in pairs:
            shares[id(self.optimizer_of(pair[1]))].append(pair)
        # One count for all, also after a load that has restored only some of them.
        calls = tf.convert_to_tensor(call_count(self if dense is None else dense))
        counts = [call_count(optimizer) for optimizer in dict.fromkeys([self, *parts])]
        period = self.gradient_accumulation_steps
        received = [part.receive(shares[id(part)]) for part in parts]

        def update_tables() -> tf.Tensor:
            pairs = [part.gradients(r) for part, r in zip(parts, received, strict=True)]
            factor = tf.constant(1.0)
            if self.global_clipnorm:
                factor = self._clipping_factor(pairs, shares[id(dense)])
            for part, share in zip(parts, pairs, strict=True):
                part.update(share, factor / (period or 1), calls)
            return factor

        for count in counts:
            count.assign(calls)
        if period:
            factor = tf.cond((calls + 1) % period == 0, update_tables, lambda: tf.constant(1.0))
        else:
            factor = update_tables()
        for count in counts:
            count.assign(calls + 1)
        for part in parts:
            part.end_call(calls + 1)
        return factor

    def _clipping_factor(self, table_pairs: list[Pairs], dense_pairs: Pairs) -> tf.Tensor:
        """For the mean of the accumulated gradients. It is NaN if their norm is not finite."""
        period = self.gradient_accumulation_steps
        terms = [gradient_norms(pairs) for pairs in table_pairs if pairs]
        for gradient, variable in dense_pairs:
            if gradient is not None and not _is_overwritten(variable):
                if period:
                    held = accumulated_gradient(self.dense_optimizer, variable)
                    gradient = tf.convert_to_tensor(gradient) + held.value
                values = gradient.values if isinstance(gradient, tf.IndexedSlices) else gradient
                terms.append(tf.cast(values, tf.float32))
        norm = tf.linalg.global_norm(terms) / (period or 1)
        return self.global_clipnorm / tf.maximum(norm, self.global_clipnorm) + (norm - norm)

    def _update_dense(self, dense: keras.Optimizer, pairs: Pairs, factor: tf.Tensor) -> None:
        if all(gradient is None for gradient, _ in pairs):
            call_count(dense).assign_add(1)
            return
        if self.global_clipnorm:
            pairs = [(_scaled(g, variable, factor), variable) for g, variable in pairs]
            for _, variable in pairs if self.gradient_accumulation_steps else ():
                held = accumulated_gradient(dense, variable)
                held.assign(_scaled(held.value, variable, factor))
        dense.apply(*map(list, zip(*pairs, strict=True)))


def _scaled(gradient: Any, variable: Any, factor: Any) -> Any:
    if gradient is None or _is_overwritten(variable):
        return gradient
    if isinstance(gradient, tf.IndexedSlices):
        values = _scaled(gradient.values, variable, factor)
        return tf.IndexedSlices(values, gradient.indices, gradient.dense_shape)
    gradient = tf.convert_to_tensor(gradient)
    return gradient * tf.cast(factor, gradient.dtype)


def _is_overwritten(variable: Any) -> bool:
    """Such a variable's "gradient" is its next value, as in float8 training."""
    return bool(getattr(variable, "overwrite_with_gradient", False))


def _path(variable: Any) -> str:
    return repr(getattr(variable, "path", variable.name))
