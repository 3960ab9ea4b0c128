"""The step that applies tables' gradients."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from keyrow._base.arguments import real
from keyrow._tensorflow import ops
from keyrow._tensorflow.gradients import Pairs, op_arguments
from keyrow._tensorflow.ordering import earlier_lookups
from keyrow._tensorflow.rules import Rule
from keyrow._tensorflow.table import Table

_OWNERS = itertools.count(1)


class SparseOptimizer:
    """One of the engine's rules, with its values under the names of include/keyrow/rules.h. The
    state lies in the tables, so this keeps none of them alive."""

    def __init__(self, rule: str, **values: Any) -> None:
        self._rule = Rule.of(rule, values)
        self._id = next(_OWNERS)
        self._taken: set[int] = set()  # The tables' ids.

    @ops.unconverted
    def add(self, tables: Iterable[Table]) -> None:
        """Takes over those that it has not had before. They start with fresh state, or with what
        was restored for this rule, and their earlier optimizer can no longer step them."""
        for table in tables:
            if table._shared.id not in self._taken:
                table._set_owner(self._id, self._rule)
                self._taken.add(table._shared.id)

    @ops.unconverted
    def step(self, pairs: Pairs, scales: Any = None, **values: Any) -> Any:
        """Updates each key once, with the sum of its gradients; then admits and evicts. In a graph
        it returns the op.

        Args:
            pairs: Gradients with their tables. A table whose gradient is None only ages.
            scales: A factor for all gradients, or one for each pair.
            values: Numbers or scalar tensors, in place of the constructor's.
        """
        if not pairs:
            return tf.no_op()
        arguments, places = op_arguments("step", pairs)
        settings = self._settings(values)
        scales = tf.cast(1.0 if scales is None else scales, tf.float32)
        if scales.shape.rank != 0 and len(places) < len(pairs):
            scales = tf.broadcast_to(scales, [len(pairs)])
            scales = tf.gather(scales, np.array(places, np.int32))
        self.add(table for _, table in pairs)
        inputs = [*arguments["keys"], *arguments["values"], scales, settings]
        with tf.control_dependencies(earlier_lookups(arguments["anchors"], inputs)):
            return ops.raw.keyrow_step(
                scales=scales, settings=settings, rule=self._rule.name, owner=self._id, **arguments
            )

    def _settings(self, given: dict[str, Any]) -> Any:
        self._rule.check_names(given)
        values = {**self._rule.values, **given}
        if not any(map(tf.is_tensor, values.values())):
            return np.array([_number(name, value) for name, value in values.items()])
        return tf.stack(
            [
                tf.reshape(tf.cast(value, tf.float64), [])
                if tf.is_tensor(value)
                else tf.constant(_number(name, value), tf.float64)
                for name, value in values.items()
            ]
        )


def _number(name: str, value: Any) -> float:
    return float(value) if isinstance(value, bool) else real("optimizer", name, value)
