"""RecSDK's optimizer."""

import re
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from keyrow._base.arguments import real
from keyrow._base.escaping import shortened
from keyrow._base.public import public
from keyrow._tensorflow import ops
from keyrow._tensorflow.optimizer import SparseOptimizer
from keyrow._tensorflow.recsdk import scaling
from keyrow._tensorflow.recsdk.embedding import get_sparse_embedding
from keyrow._tensorflow.recsdk.table import EmbeddingTable
from keyrow._tensorflow.table import table_of
from keyrow._tensorflow.workers import sharded

# Each argument's name in the engine, its upper limit, and whether it may equal that.
_ARGUMENTS = {
    "learning_rate": ("lr", 10, True),
    "weight_decay": ("weight_decay", 10, True),
    "beta_1": ("beta1", 1, False),
    "beta_2": ("beta2", 1, False),
    "epsilon": ("eps", 1, False),
}

scaling.add_operators()


@public("keyrow.tf")
class AdamWOptimizer(tf.compat.v1.train.Optimizer):
    """The rule of `kr.optim.AdamW`, for tables only. A step sums each key's gradients over all
    lookups and workers, and updates the key once.

    Each value is a number, a scalar tensor or variable, or a callable that returns one.
    `learning_rate` and `weight_decay` lie in [0, 10], and the others in [0, 1).
    """

    @ops.unconverted
    def __init__(
        self,
        learning_rate: Any = 0.01,
        weight_decay: Any = 0.004,
        beta_1: Any = 0.9,
        beta_2: Any = 0.999,
        epsilon: Any = 1e-8,
        name: str = "AdamWOptimizer",
    ) -> None:
        if not isinstance(name, str) or not 1 <= len(name) <= 128:
            raise ValueError(
                f"[optimizer] name = {shortened(repr(name))} must be text of 1 to 128 characters"
            )
        super().__init__(use_locking=False, name=name)
        given = learning_rate, weight_decay, beta_1, beta_2, epsilon
        self._values = {
            argument: value if callable(value) else _checked(argument, value)
            for argument, value in zip(_ARGUMENTS, given, strict=True)
        }
        self._sparse = SparseOptimizer("adamw")

    @ops.unconverted
    def compute_gradients(
        self, loss: Any, var_list: Any = None, *arguments: Any, **options: Any
    ) -> list[tuple[Any, Any]]:
        """As in any TF1 optimizer, but by default against `get_sparse_embedding()`."""
        if var_list is not None:
            return list(super().compute_gradients(loss, var_list, *arguments, **options))
        # Eagerly, the tape finds the tables, even one that `loss` is the first to ask for.
        is_eager = tf.compat.v1.executing_eagerly_outside_functions()
        anchors = None if callable(loss) and is_eager else get_sparse_embedding()
        pairs = super().compute_gradients(loss, anchors, *arguments, **options)
        return [pair for pair in pairs if table_of(pair[1]) is not None]

    @ops.unconverted
    def apply_gradients(
        self,
        grads_and_vars: Iterable[tuple[Any, Any]],
        global_step: Any = None,
        name: str | None = None,
    ) -> Any:
        """One step, which then adds 1 to `global_step`. Among several workers, all make it."""
        gradients = _by_table(grads_and_vars)
        _check_strategy(next(iter(gradients)))
        values = {
            argument: _checked(argument, value()) if callable(value) else value
            for argument, value in self._values.items()
        }
        with tf.device("CPU:0"), tf.name_scope("keyrow_step"):
            done = self._step(gradients, values)
        if global_step is not None:
            with tf.control_dependencies([done]):
                done = tf.compat.v1.assign_add(global_step, 1)
        return tf.group(done, name=re.sub(r"^_|[^A-Za-z0-9_.]", ".", name or self.get_name()))

    def _step(self, gradients: dict[EmbeddingTable, list[Any]], values: dict[str, Any]) -> Any:
        settings = {_ARGUMENTS[argument][0]: value for argument, value in values.items()}
        checks = [_assertion(*item) for item in values.items() if tf.is_tensor(item[1])]
        shards = [(t._shard, given) for t, given in gradients.items() if t._shard is not None]
        self._sparse.add(gradients)
        # A worker whose values are bad fails before the others have anything of its step.
        with tf.control_dependencies(checks):
            if shards:
                pending = [(None, table) for table in gradients]
                anchors = [table.anchor.handle for table in gradients]
                return sharded.step(shards, anchors, lambda: self._sparse.step(pending, **settings))
            pairs = [(gradient, t) for t, given in gradients.items() for gradient in given]
            with tf.control_dependencies([self._sparse.step(pairs, **settings)]):
                noted = [t._note_times(tf.cast(g.indices, tf.int64), "gradient") for g, t in pairs]
                return tf.group(noted)


def _by_table(grads_and_vars: Iterable[tuple[Any, Any]]) -> dict[EmbeddingTable, list[Any]]:
    gradients: dict[EmbeddingTable, list[Any]] = {}
    for gradient, variable in grads_and_vars:
        table = table_of(variable)
        if gradient is None or (table is not None and _is_empty(gradient, table.dim)):
            # Eagerly, a table that this worker has not used may have another's gradient.
            if isinstance(table, EmbeddingTable) and table._shard and tf.executing_eagerly():
                gradients.setdefault(table, [])
        elif isinstance(table, EmbeddingTable) and isinstance(gradient, tf.IndexedSlices):
            gradients.setdefault(table, []).append(gradient)
        else:
            raise NotImplementedError(
                "[step] AdamWOptimizer takes only the sparse gradients of get_sparse_embedding(). "
                "Give dense variables an optimizer of their own"
            )
    if not gradients:
        raise ValueError("[step] no table has a gradient")
    return gradients


def _check_strategy(table: EmbeddingTable) -> None:
    strategy = tf.distribute.get_strategy()
    workers = 1 if table._shard is None else table._shard.group.size
    if tf.distribute.has_strategy() and (
        strategy.num_replicas_in_sync != workers or len(strategy.extended.worker_devices) != 1
    ):
        raise ValueError(
            f"[step] the strategy has {strategy.num_replicas_in_sync} replicas, and keyrow.tf "
            f"needs one on each of TF_CONFIG's {workers} workers. Start a worker for each "
            "replica, with tf.distribute.MultiWorkerMirroredStrategy()"
        )


def _is_empty(gradient: Any, dim: int) -> bool:
    """As `unconnected_gradients="zero"` makes it."""
    return isinstance(gradient, tf.Tensor) and gradient.shape == (0, dim)


def _in_range(argument: str, value: Any) -> Any:
    _, limit, is_closed = _ARGUMENTS[argument]
    return (value >= 0) & (value <= limit if is_closed else value < limit)


def _rule(argument: str) -> str:
    _, limit, is_closed = _ARGUMENTS[argument]
    return f"[optimizer] {argument} must be a number in [0, {limit}{']' if is_closed else ')'}"


def _checked(argument: str, value: Any) -> Any:
    """A float, or the tensor. One whose value is not known yet is checked at each step."""
    known = value
    if tf.is_tensor(value):
        if not value.dtype.is_floating or value.shape.num_elements() not in (None, 1):
            raise ValueError(f"{_rule(argument)}, not {value.dtype.name} of shape {value.shape}")
        if isinstance(value, tf.Variable) or (known := tf.get_static_value(value)) is None:
            return value
    try:
        number = real("optimizer", argument, known)
    except TypeError as error:
        raise ValueError(str(error)) from None
    if not _in_range(argument, number):
        raise ValueError(f"{_rule(argument)}, not {number}")
    return value if tf.is_tensor(value) else number


def _assertion(argument: str, value: Any) -> Any:
    value = tf.reshape(value, [])
    return tf.raw_ops.Assert(condition=_in_range(argument, value), data=[_rule(argument), value])
