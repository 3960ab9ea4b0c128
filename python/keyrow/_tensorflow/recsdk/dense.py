"""Dense variables among several workers, of which each has a copy."""

import warnings
from typing import Any

import tensorflow as tf

from keyrow._base.public import public
from keyrow._tensorflow import ops
from keyrow._tensorflow.workers.group import worker_group
from keyrow._tensorflow.workers.sharded import summed

_REDUCED = ("keyrow", "reduced")  # A graph collection, not empty once all_reduce is in the graph.


@public("keyrow.tf")
@ops.unconverted
def all_reduce(tensors: Any) -> Any:
    """The sum over all workers of a tensor, or of each in a list or another nest. None stays None.
    All workers call it, with tensors of the same shapes. It is for dense gradients, and has no
    gradient itself."""
    flat = tf.nest.flatten(tensors)
    given = [tf.convert_to_tensor(tensor) for tensor in flat if tensor is not None]
    if given and (group := worker_group()) is not None:
        channel = "all_reduce"
        if not tf.executing_eagerly():  # A graph's calls may run in any order.
            channel = tf.compat.v1.get_default_graph().unique_name(channel)
        with tf.device("CPU:0"):
            given = summed(group, channel, [tf.stop_gradient(tensor) for tensor in given])
        with tf.init_scope():
            tf.compat.v1.get_collection_ref(_REDUCED)[:] = [True]
    sums = iter(given)
    return tf.nest.pack_sequence_as(tensors, [None if t is None else next(sums) for t in flat])


def warn_if_unsynchronized() -> None:
    """For the default graph, in which every dense optimizer lists its step."""
    collection = tf.compat.v1.get_collection
    if collection(tf.compat.v1.GraphKeys.TRAIN_OP) and not collection(_REDUCED):
        warnings.warn(
            "[workers] the workers share their tables, but each trains its own dense variables. To "
            "keep those equal, give all workers one seed, and apply "
            "keyrow.tf.all_reduce(tf.gradients(loss, variables))",
            stacklevel=3,
        )
