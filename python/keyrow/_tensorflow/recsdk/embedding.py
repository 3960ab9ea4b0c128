"""A graph's tables by their names, and lookups in them."""

import secrets
from contextlib import nullcontext
from typing import Any

import tensorflow as tf

from keyrow._base import _core
from keyrow._base.arguments import count, real
from keyrow._base.escaping import shortened
from keyrow._base.public import public
from keyrow._tables.config import TableConfig
from keyrow._tables.initializers import Normal
from keyrow._tensorflow import lookup, ops
from keyrow._tensorflow.ordering import as_lookup
from keyrow._tensorflow.recsdk import initializers
from keyrow._tensorflow.recsdk.dense import warn_if_unsynchronized
from keyrow._tensorflow.recsdk.table import EmbeddingTable, Settings
from keyrow._tensorflow.workers import sharded
from keyrow._tensorflow.workers.group import WorkerGroup, worker_group

_TABLES = ("keyrow", "tables")  # A graph collection. One whose key is no string is not exported.
_STANDARD_NORMAL = Normal()


@public("keyrow.tf")
@ops.unconverted
def get_embedding_table(
    name: str,
    dimension: int,
    device_vocabulary_size: int,
    initializer: Any = _STANDARD_NORMAL,
    key_dtype: Any = tf.int64,
    value_dtype: Any = tf.float32,
    distribution_strategy: str = "MP",
    min_used_times: int | None = None,
    max_cold_secs: float | None = None,
) -> EmbeddingTable:
    """The default graph's table of this name, which the first call makes. Among several workers,
    all make that call, in the same order. Any bad argument is a `ValueError`.

    Args:
        device_vocabulary_size: Sets no limit: the table grows as keys arrive.
        initializer: A normal, truncated normal, uniform or constant one. Without a seed of its
            own it takes TensorFlow's global seed.
        distribution_strategy: `"MP"` splits the rows between the workers of `TF_CONFIG`.
        min_used_times: A key reads as zeros, and gets its row in the step in which its count over
            all workers reaches this.
        max_cold_secs: A save removes the keys that were not looked up for longer than this.
    """
    try:
        for argument, given, only in (
            ("key_dtype", tf.as_dtype(key_dtype).name, "int64"),
            ("value_dtype", tf.as_dtype(value_dtype).name, "float32"),
            ("distribution_strategy", distribution_strategy, "MP"),
        ):
            if given != only:
                raise ValueError(f"[table] {argument} = {given!r} must be {only!r}")
        init, seed = initializers.converted(initializer)
        min_count = (
            0 if min_used_times is None else count("table", "min_used_times", min_used_times)
        )
        seconds = 0.0 if max_cold_secs is None else real("table", "max_cold_secs", max_cold_secs)
        if not 0 <= seconds < 2**64 or min_count >= 2**31:
            raise ValueError(
                "[table] max_cold_secs must lie in [0, 2^64), and min_used_times in [0, 2^31)"
            )
        settings = Settings(
            TableConfig(name, dimension, init=init, seed=seed, min_count=min_count or 1),
            count("table", "device_vocabulary_size", device_vocabulary_size, 1),
            seconds or None,
        )
    except TypeError as error:
        raise ValueError(str(error)) from None
    for table in get_existing_tables():
        if table.name == name:
            _check_repeat(table._settings, settings)
            return table
    with tf.init_scope(), tf.device(None):  # A device setter must not move it to a ps task.
        table = _new_table(settings, worker_group())
        _tables().append(table)
        if not tf.executing_eagerly():
            for op in _initializers_of(table):  # A MonitoredSession runs these by itself.
                tf.compat.v1.add_to_collection(tf.compat.v1.GraphKeys.TABLE_INITIALIZERS, op)
    return table


@public("keyrow.tf")
@ops.unconverted
def embedding_lookup(emb_table: EmbeddingTable, ids: Any, training: bool = True) -> Any:
    """Each id's row, as float32 of the shape `ids.shape + [dimension]`. A new key reads as its
    first value, and is stored by the step that applies its gradient.

    Args:
        ids: A dense tensor of int64, int32 or strings.
        training: If false, a key without a row reads as zeros, and no gradient is taken.
    """
    if not isinstance(emb_table, EmbeddingTable):
        raise ValueError(
            f"[lookup] emb_table must come from get_embedding_table, and is a "
            f"{type(emb_table).__name__}"
        )
    if tf.is_tensor(training):
        raise TypeError("[lookup] training must be a Python bool; build one lookup for each")
    keys, mode = lookup.as_keys(ids), "preview" if training else "find"
    with tf.device("CPU:0"), tf.control_dependencies(emb_table._note_times(keys, "lookup")):
        if emb_table._shard is None:
            rows = lookup.lookup(emb_table, keys, mode)
        else:
            # A step runs the lookups that it waits for, which would keep keys from going cold.
            with as_lookup() if emb_table._times is None else nullcontext():
                rows = sharded.lookup(emb_table, emb_table._shard, keys, mode)
    emb_table._is_trained |= bool(training)
    return rows if training else tf.stop_gradient(rows)


@public("keyrow.tf")
@ops.unconverted
def get_existing_tables() -> list[EmbeddingTable]:
    """The default graph's tables, in the order in which they were made."""
    return list(_tables())


@public("keyrow.tf")
@ops.unconverted
def get_sparse_embedding() -> list[Any]:
    """What to take gradients against: an empty variable for each table, or in a TF1 graph for each
    that has been looked up for training. Its gradient is `tf.IndexedSlices` of keys."""
    is_eager = tf.compat.v1.executing_eagerly_outside_functions()
    return [table.anchor for table in get_existing_tables() if is_eager or table._is_trained]


@public("keyrow.tf")
@ops.unconverted
def get_init_hashtable_op() -> list[Any]:
    """The ops that a session runs before its first lookup. They leave the rows as they are."""
    if tf.compat.v1.executing_eagerly_outside_functions():
        return []
    tables = get_existing_tables()
    if any(table._shard is not None for table in tables):
        warn_if_unsynchronized()
    return list(dict.fromkeys(op for table in tables for op in _initializers_of(table)))


def _tables() -> list[EmbeddingTable]:
    graph = tf.compat.v1.get_default_graph()
    while graph.building_function:
        graph = graph.outer_graph
    tables: list[EmbeddingTable] = graph.get_collection_ref(_TABLES)
    return tables


def _initializers_of(table: EmbeddingTable) -> list[Any]:
    connecting = [] if table._shard is None else table._shard.group.peers.initializers()
    return [table.anchor.initializer, *connecting]


def _new_table(settings: Settings, group: WorkerGroup | None) -> EmbeddingTable:
    seeds = settings.config.seed, tf.compat.v1.get_seed(None)[0], secrets.randbits(63)
    seed = next(seed for seed in seeds if seed is not None)
    if group is None:
        return EmbeddingTable(settings, seed)

    def make(seed: int) -> tuple[EmbeddingTable, _core.Table, _core.LookupTimes | None]:
        table = EmbeddingTable(settings, seed)
        if table._times is not None:
            _core.assign_shard(table._times._native, group.rank, group.size, None)
        return table, table._native, table._lookup_times

    arguments = ", ".join(f"{name}={value!r}" for name, value in settings.values().items())
    table, number = group.add_table(f"get_embedding_table({arguments})", seed, make)
    table._shard = sharded.Shard(group, number)
    return table


def _check_repeat(first: Settings, repeat: Settings) -> None:
    for (name, old), new in zip(first.values().items(), repeat.values().values(), strict=True):
        if old != new:
            raise ValueError(
                f"[table] table '{shortened(first.config.name)}' exists with {name} = {old}, and "
                f"is now asked for with {new}"
            )
