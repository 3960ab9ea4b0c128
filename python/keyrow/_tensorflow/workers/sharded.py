"""Lookups, steps and sums over all workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from keyrow._tensorflow import ops
from keyrow._tensorflow.gradients import row_gradient
from keyrow._tensorflow.ordering import earlier_lookups
from keyrow._tensorflow.table import Table
from keyrow._tensorflow.workers.group import WorkerGroup


@dataclass(frozen=True)
class Shard:
    group: WorkerGroup
    number: int  # By which all workers know the table.

    def attributes(self) -> dict[str, int]:
        return {"rank": self.group.rank, "table": self.number, "threads": ops.threads()}


def lookup(table: Table, shard: Shard, keys: Any, mode: str) -> Any:
    """Asks each key's worker for its row. The others need not look anything up meanwhile."""
    requests, places = ops.raw.keyrow_request_rows(keys, mode=mode, **shard.attributes())
    answers = shard.group.peers.send(requests, shard.group.deadline)
    joined = tf.strings.reduce_join(tf.transpose(answers))
    distinct = tf.reshape(tf.io.decode_raw(joined, tf.float32), [-1, table.dim])
    rows = tf.gather(distinct, tf.ensure_shape(places, keys.shape))

    @tf.custom_gradient
    def with_gradient(_anchor: Any) -> tuple[Any, Callable[[Any], Any]]:
        def gradient(upstream: Any) -> Any:
            return row_gradient(tf.reshape(keys, [-1]), tf.reshape(upstream, [-1, table.dim]))

        return tf.identity(rows), gradient

    return with_gradient(table.handle())


def step(
    gradients: Sequence[tuple[Shard, Sequence[Any]]],
    anchors: Sequence[Any],
    apply: Callable[[], Any],
) -> Any:
    """Sends each table's gradients to the workers that hold their keys, and runs `apply` when
    those of all workers are pending. It ends when all have, so that no later lookup is stale."""
    gradients = sorted(gradients, key=lambda entry: entry[0].number)
    group = gradients[0][0].group
    channel = f"step {[shard.number for shard, _ in gradients]}"
    parts = tf.concat([_messages(shard, given) for shard, given in gradients], 0)
    with tf.control_dependencies(earlier_lookups(anchors, [parts, *group.peers.clients()])):
        received = group.peers.exchange(channel, "is in a step", parts, group.deadline)
    added = [
        ops.raw.keyrow_add_gradients(messages, **shard.attributes())
        for (shard, _), messages in zip(
            gradients, tf.unstack(received, len(gradients)), strict=True
        )
    ]
    with tf.control_dependencies(added):
        applied = apply()
    with tf.control_dependencies([applied]):
        nothing = tf.zeros([0, group.size], tf.string)
        return group.peers.exchange(channel, "is ending a step", nothing, group.deadline)


def _messages(shard: Shard, gradients: Sequence[Any]) -> Any:
    if not gradients:
        return tf.zeros([1, shard.group.size], tf.string)
    keys = tf.concat([tf.cast(gradient.indices, tf.int64) for gradient in gradients], 0)
    values = tf.concat([tf.cast(gradient.values, tf.float32) for gradient in gradients], 0)
    return ops.raw.keyrow_split_gradient(keys, values, **shard.attributes())


def summed(group: WorkerGroup, channel: str, tensors: Sequence[Any]) -> list[Any]:
    """Each worker adds up one slice of every tensor and hands it to all, so all get equal bits."""
    dtypes = [tensor.dtype for tensor in tensors]
    activity = f"is in an all_reduce of {len(tensors)} tensors"

    def exchange(rows: list[list[Any]]) -> list[list[Any]]:
        parts = tf.stack([tf.stack([tf.io.serialize_tensor(t) for t in row]) for row in rows])
        received = group.peers.exchange(channel, activity, parts, group.deadline)
        return [
            [tf.io.parse_tensor(text, dtype) for text in tf.unstack(row, group.size)]
            for row, dtype in zip(tf.unstack(received, len(rows)), dtypes, strict=True)
        ]

    def sliced(tensor: Any) -> Any:
        bounds = tf.range(group.size + 1, dtype=tf.int64) * tf.size(tensor, tf.int64) // group.size
        return tf.split(tf.reshape(tensor, [-1]), bounds[1:] - bounds[:-1], num=group.size)

    sums = [tf.add_n(row) for row in exchange(list(map(sliced, tensors)))]
    return [
        tf.ensure_shape(tf.reshape(tf.concat(row, 0), tf.shape(tensor)), tensor.shape)
        for row, tensor in zip(exchange([[s] * group.size for s in sums]), tensors, strict=True)
    ]
