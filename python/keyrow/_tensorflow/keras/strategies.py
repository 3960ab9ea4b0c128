"""Tables under distribution strategies. The replicas of one process share a table."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import tensorflow as tf

from keyrow._tensorflow.gradients import row_gradient

_Result = TypeVar("_Result")
_ONE_PROCESS = (tf.distribute.OneDeviceStrategy, tf.distribute.MirroredStrategy)


def check_strategy() -> None:
    strategy = tf.distribute.get_strategy()
    if tf.distribute.has_strategy() and not isinstance(strategy, _ONE_PROCESS):
        raise ValueError(
            f"[optimizer] under {type(strategy).__name__}, each worker would train its own copy of "
            "a table, and the copies would drift apart. Use tf.distribute.MirroredStrategy() in "
            "one process, or split the tables between the workers with keyrow.tf"
        )


def once_for_all_replicas(
    step: Callable[[list[Any]], _Result], gradients: Sequence[Any]
) -> _Result:
    """Calls `step` with each gradient's sum over the replicas, and gives them all its result."""
    if tf.distribute.get_strategy().num_replicas_in_sync == 1:
        return step(list(gradients))

    def merged(strategy: tf.distribute.Strategy, each: list[Any]) -> _Result:
        with tf.device("CPU:0"):
            return step([_sum(strategy.experimental_local_results(g)) for g in each])

    result: _Result = tf.distribute.get_replica_context().merge_call(merged, (list(gradients),))
    return result


def _sum(gradients: Sequence[Any]) -> Any:
    if gradients[0] is None:
        return None
    if not isinstance(gradients[0], tf.IndexedSlices):
        return tf.add_n(gradients)
    keys, values = zip(*((g.indices, g.values) for g in gradients), strict=True)
    return row_gradient(tf.concat(keys, 0), tf.concat(values, 0))
