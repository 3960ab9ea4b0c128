"""A table that TensorFlow's ops can reach."""

import weakref
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import tensorflow as tf
from tensorflow.python.ops.resource_variable_ops import ResourceVariable, variable_accessed

from keyrow._base import _core
from keyrow._tables.array_table import Table as ArrayTable
from keyrow._tables.config import TableConfig
from keyrow._tensorflow import snapshots
from keyrow._tensorflow.rules import Rule

_BY_ANCHOR: "weakref.WeakValueDictionary[int, Table]" = weakref.WeakValueDictionary()


class _AnchorVariable(ResourceVariable):
    """Its value is empty, so a loss that is computed from it would leave the rows out."""

    def value(self) -> Any:
        return _without_gradient(super().value())


@tf.custom_gradient
def _without_gradient(value: Any) -> tuple[Any, Callable[[Any], NoReturn]]:
    def refuse(_: Any) -> NoReturn:
        raise ValueError(
            "[backward] the loss uses the empty variable that stands for a Keyrow table, as a "
            "penalty on all weights does. Leave the tables out of it, and give them the "
            "optimizer's weight_decay or the layer's activity_regularizer"
        )

    return tf.identity(value), refuse


class Table(ArrayTable, tf.__internal__.tracking.Trackable):
    """A `kr.arrays.Table` with its optimizer state. `tf.train.Checkpoint` saves both."""

    def _start(self, config: TableConfig) -> None:
        super()._start(config)
        self._shared = _core.share_table(self._native)
        self._anchor: Any = None
        self._rule: Rule | None = None
        self._owner = 0  # The optimizer that may step it. Restored state has none yet.

    @property
    def anchor(self) -> Any:
        """An empty variable that stands for the rows: gradients are taken against it."""
        if self._anchor is None:
            with tf.init_scope(), tf.device("CPU:0"):
                # Made directly, so that no strategy copies it. A TF1 graph's dense optimizers and
                # savers must not find it in its collections.
                variable = _AnchorVariable(
                    tf.zeros((0, self.dim)),
                    trainable=tf.executing_eagerly(),
                    collections=[],
                    name="keyrow_anchor",
                )
            self.use_anchor(variable)
        return self._anchor

    def use_anchor(self, variable: Any) -> None:
        """Takes a float32 variable of the shape `[0, dim]`, on the CPU, as the anchor."""
        _BY_ANCHOR.pop(id(self._anchor), None)
        self._anchor = variable
        _BY_ANCHOR[id(variable)] = self
        # Every graph and function that uses the table holds this tensor, and so keeps the rows.
        variable.handle._keyrow_table = self._shared
        variable._export_to_saved_model_graph = _refuse_export

    def handle(self) -> Any:
        """The anchor's, for an op's input. Tapes watch the anchor from here on."""
        variable_accessed(self.anchor)
        return self.anchor.handle

    @property
    def frozen(self) -> bool:
        """No lookup or step changes a frozen table."""
        return self._native.frozen()

    @frozen.setter
    def frozen(self, frozen: bool) -> None:
        self._native.set_frozen(bool(frozen))

    @property
    def rule(self) -> str | None:
        """The name of the rule whose state it has."""
        return None if self._rule is None else self._rule.name

    @property
    def optimizer(self) -> _core.Optimizer | None:
        """The engine's, which holds that state."""
        return None if self._rule is None else self._shared.optimizer

    def start_state(self, rule: str, **values: Any) -> None:
        """Gives a table without an optimizer fresh state, for a load to fill. Its first optimizer
        goes on from there, if it has this rule."""
        if self._owner == 0:
            self._set_owner(0, Rule.of(rule, values))

    def _set_owner(self, owner: int, rule: Rule) -> None:
        """The state starts afresh, unless it was restored for this rule and waits for an owner."""
        adopts = self._owner == 0 and rule.has_state_of(self._rule)
        self._shared.set_owner(owner, None if adopts else rule.native())
        self._owner, self._rule = owner, self._rule if adopts else rule

    def _serialize_to_tensors(self) -> dict[str, Any]:
        def arrays() -> list[Any]:
            saved = snapshots.snapshot(self)
            return [saved[name] for name in snapshots.DTYPES]

        with tf.device("CPU:0"):
            if tf.executing_eagerly():
                tensors = [tf.constant(array) for array in arrays()]
            else:
                tensors = tf.numpy_function(arrays, [], list(snapshots.DTYPES.values()))
        return dict(zip(snapshots.DTYPES, tensors, strict=True))

    def _restore_from_tensors(self, restored_tensors: Mapping[str, Any]) -> Any:
        def restore(*arrays: Any) -> None:
            snapshots.restore(self, dict(zip(snapshots.DTYPES, arrays, strict=True)))

        tensors = [restored_tensors[name] for name in snapshots.DTYPES]
        if tf.executing_eagerly():
            return restore(*tensors)
        with tf.device("CPU:0"):
            return tf.numpy_function(restore, tensors, [])


def _refuse_export(*_: Any, **__: Any) -> NoReturn:
    raise ValueError(
        "a SavedModel cannot hold a Keyrow table; export keyrow.keras.freeze(model), whose rows "
        "are plain tensors"
    )


def table_of(variable: Any) -> Table | None:
    """The table whose anchor this is."""
    return _BY_ANCHOR.get(id(variable))
