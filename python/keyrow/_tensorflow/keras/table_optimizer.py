"""The base of the optimizers for tables."""

import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import Any, ClassVar

import tensorflow as tf

from keyrow._tensorflow.gradients import gradient_norms, is_given
from keyrow._tensorflow.internals.keras_anchor import Anchor, table_behind
from keyrow._tensorflow.internals.keras_optimizers import call_count
from keyrow._tensorflow.keras.accumulator import Accumulator
from keyrow._tensorflow.keras.layer_choice import LayerChoice
from keyrow._tensorflow.keras.moving_average import MovingAverage
from keyrow._tensorflow.keras.optimizer import JointOptimizer, Pairs, Untracked
from keyrow._tensorflow.optimizer import SparseOptimizer
from keyrow._tensorflow.rows import present_rows, set_rows
from keyrow._tensorflow.table import Table


class TableOptimizer(JointOptimizer):
    """One of the engine's rules. A row's state lies in its table, and is saved with the layer.

    Below, `Pairs` that do not come from the caller hold gradients with their tables.
    """

    _rule: ClassVar[str]
    _arguments: ClassVar[tuple[str, ...]]  # Those that Keras's base class does not have.
    _rule_decays_rows: ClassVar[bool] = True  # Whether its weight decay is Keras's, decoupled one.

    def __init__(
        self, learning_rate: Any, values: Sequence[Any], layers: Any = None, **options: Any
    ) -> None:
        super().__init__(learning_rate, **options)
        for name, value in zip(self._arguments, values, strict=True):
            setattr(self, name, value)
        self.choice = None if layers is None else LayerChoice(layers)
        rate = {"lr": learning_rate} if isinstance(learning_rate, float) else {}
        self._engine = SparseOptimizer(self._rule, **self._values(), **rate, **self._decay(True))
        self._tables = Untracked({})  # Each table's number.
        self._undecayed = Untracked(set())
        self._is_excluded: Callable[[Any], bool] = lambda _: False

    def _values(self) -> dict[str, Any]:
        """The rule's values other than `lr` and `weight_decay`, under the engine's names."""
        raise NotImplementedError

    def table_optimizers(self) -> Sequence["TableOptimizer"]:
        return [self]

    @property
    def dense_optimizer(self) -> None:
        return None

    @property
    def layers(self) -> list[str] | None:
        """The names of the layers whose tables it trains, or None for all that no other does."""
        return None if self.choice is None else self.choice.names()

    def get_config(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in (*self._arguments, "layers")}
        record = {} if self.choice is None else {"built_on": self.choice.record}
        return {**super().get_config(), **own, **record}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "TableOptimizer":
        options = dict(config)
        record = options.pop("built_on", None)
        optimizer: TableOptimizer = super().from_config(options, custom_objects)
        if optimizer.choice is not None:
            optimizer.choice.record = record
        return optimizer

    def exclude_from_weight_decay(
        self, var_list: Iterable[Any] | None = None, var_names: Iterable[str] | None = None
    ) -> None:
        super().exclude_from_weight_decay(var_list, var_names)
        tables, patterns = [table_behind(v) for v in var_list or ()], list(var_names or ())
        self._is_excluded = lambda variable: (
            table_behind(variable) in tables
            or any(re.search(pattern, variable.name) for pattern in patterns)
        )

    def take_over(self, tables: Iterable[Table]) -> None:
        """Gives them this rule's state, if they do not have it yet."""
        self._engine.add(tables)

    def was_built_on(self, table: Table) -> bool:
        return table in self._tables.value

    def build_tables(self, anchors: Sequence[Any]) -> None:
        if self.built:
            return
        tables: list[Any] = [table_behind(anchor) for anchor in anchors]
        self._tables.value = {table: number for number, table in enumerate(dict.fromkeys(tables))}
        self._undecayed.value = {table_behind(a) for a in anchors if self._is_excluded(a)}
        self.take_over(tables)
        with tf.init_scope():
            dims = [table.dim for table in self._tables.value]
            self._accumulators = [Accumulator(d) for d in dims if self.gradient_accumulation_steps]
            self._averages = [MovingAverage(d, self.ema_momentum) for d in dims if self.use_ema]
        self.built = True

    def receive(self, pairs: Pairs) -> Pairs:
        """Checks one call's gradients and anchors, and accumulates them if it is to."""
        received: list[Any] = [(gradient, table_behind(anchor)) for gradient, anchor in pairs]
        if not all(self.was_built_on(table) for _, table in received):
            raise ValueError(
                "[optimizer] it was built without one of these tables. Make a new optimizer, or "
                "call build() with all variables before the first step"
            )
        for gradient, anchor in pairs:
            if gradient is not None and isinstance(anchor, Anchor):
                _warn_if_it_cannot_learn(anchor)
        received = [(g if is_given("step", g, table) else None, table) for g, table in received]
        for gradient, table in received if self._accumulators else ():
            if gradient is not None:
                self._accumulators[self._tables.value[table]].add(gradient)
        return received

    def gradients(self, received: Pairs) -> Pairs:
        """What an update applies: this call's gradients, or all since the last update."""
        if not self._accumulators:
            return received
        tables = dict.fromkeys(table for _, table in received)
        return [(self._accumulators[self._tables.value[table]].total(), table) for table in tables]

    def update(self, pairs: Pairs, scale: tf.Tensor, calls: tf.Tensor) -> None:
        rate = tf.cast(self.learning_rate, tf.float32)
        for decays in (True, False):
            share = [pair for pair in pairs if decays != (pair[1] in self._undecayed.value)]
            if not share:
                continue
            scales = scale
            if self.clipnorm:
                scales *= self.clipnorm / tf.maximum(scale * gradient_norms(share), self.clipnorm)
            with ExitStack() as stack:
                for gradient, table in (pair for pair in share if pair[0] is not None):
                    if self._averages:
                        average = self._averages[self._tables.value[table]]
                        is_first = calls < (self.gradient_accumulation_steps or 1)
                        stack.enter_context(
                            average.following(table, gradient.indices, calls, is_first)
                        )
                    if decays and self.weight_decay and not self._rule_decays_rows:
                        _scale_rows(table, gradient.indices, 1 - rate * self.weight_decay)
                self._engine.step(share, scales, lr=rate, **self._values(), **self._decay(decays))
        for accumulator in self._accumulators:
            accumulator.clear()

    def end_call(self, calls: tf.Tensor) -> None:
        if self._averages and self.ema_overwrite_frequency:
            updates = (calls - 1) // (self.gradient_accumulation_steps or 1)
            is_due = (updates + 1) % self.ema_overwrite_frequency == 0
            tf.cond(is_due, self.overwrite_with_averages, lambda: None)

    def swap_averages(self) -> None:
        for average, table in zip(self._averages, self._tables.value, strict=False):
            average.swap(table, tf.convert_to_tensor(call_count(self)))

    def reset_averages(self) -> None:
        for average in self._averages:
            average.clear()

    def overwrite_with_averages(self) -> None:
        self.swap_averages()
        self.reset_averages()

    def keyed_state(self) -> list[Accumulator | MovingAverage]:
        """The state that grows with the keys, and so is not among `variables`."""
        return [*self._accumulators, *self._averages] if self.built else []

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        for number, part in enumerate(self.keyed_state()):
            store[f"keys_{number}"], store[f"values_{number}"] = part.contents()

    def load_own_variables(self, store: Any) -> None:
        names = list(store.keys())
        super().load_own_variables({name: store[name] for name in names if name.isdigit()})
        if len(parts := self.keyed_state()) == sum(name.startswith("keys_") for name in names):
            for number, part in enumerate(parts):
                part.set_contents(store[f"keys_{number}"], store[f"values_{number}"])

    def _decay(self, decays: bool) -> dict[str, float]:
        if not self._rule_decays_rows:
            return {}
        return {"weight_decay": (self.weight_decay or 0) if decays else 0}


def _warn_if_it_cannot_learn(anchor: Anchor) -> None:
    if anchor.lookup_modes == {"find"} and len(anchor.table) == 0:
        warnings.warn(
            f"[optimizer] layer {anchor.layer_name!r} cannot learn: its table is empty, and no "
            "call of it is in training mode. Call the model with training=True, and pass that on "
            "to the layer",
            stacklevel=2,
        )


def _scale_rows(table: Table, keys: tf.Tensor, factor: tf.Tensor) -> None:
    keys, rows = present_rows(table, keys)
    set_rows(table, keys, rows * factor)
