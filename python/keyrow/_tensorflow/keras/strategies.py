"""The distribution strategies under which a table may train."""

import tensorflow as tf

_ONE_PROCESS = (tf.distribute.OneDeviceStrategy, tf.distribute.MirroredStrategy)


def check_strategy() -> None:
    strategy = tf.distribute.get_strategy()
    is_local = isinstance(strategy, _ONE_PROCESS) and strategy.num_replicas_in_sync == 1
    if tf.distribute.has_strategy() and not is_local:
        raise ValueError(
            f"[optimizer] under {type(strategy).__name__}, each worker would train its own copy of "
            "a table, and the copies would drift apart. Train in one process, or split the tables "
            "between the workers with keyrow.tf"
        )
