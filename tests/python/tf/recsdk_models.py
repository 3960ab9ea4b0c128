"""A model in RecSDK's style, its batches, and AdamW in NumPy."""

import numpy as np
import tensorflow.compat.v1 as tf

import keyrow.tf as mxrec

KEYS = np.r_[np.arange(-3, 40), 2**62, -(2**63), 2**63 - 1]


def batch(step, rank):
    """Of different sizes, and empty for one rank of three in every step."""
    size = 0 if (step + rank) % 3 == 0 else 5 + 4 * rank
    return np.random.default_rng([step, rank]).choice(KEYS, (size, 3))


class Model:
    """Three tables under two optimizers, and a dense variable, in the default graph."""

    def __init__(self):
        normal = tf.truncated_normal_initializer(seed=3)
        self.tables = item, user, rare = [
            mxrec.get_embedding_table("item", 5, 10, normal),
            mxrec.get_embedding_table("user", 24, 10, normal, max_cold_secs=3600),
            mxrec.get_embedding_table("rare", 1, 10, normal, min_used_times=3),
        ]
        self.ids = ids = tf.placeholder(tf.int64, [None, 3])
        self.dense = tf.get_variable("dense", initializer=np.linspace(1, 2, 5, dtype="f"))
        loss = (
            tf.reduce_sum((mxrec.embedding_lookup(item, ids) * self.dense - 1) ** 2)
            + tf.reduce_sum(mxrec.embedding_lookup(item, ids[:, 0]) ** 2)
            + tf.reduce_sum((mxrec.embedding_lookup(user, ids[:, 1]) - 3) ** 2)
            + tf.reduce_sum((mxrec.embedding_lookup(rare, ids) - 3) ** 2)
        )
        self.read = [mxrec.embedding_lookup(table, KEYS, training=False) for table in self.tables]
        sparse = mxrec.get_sparse_embedding()
        pairs = list(zip(tf.gradients(loss, sparse), sparse, strict=True))
        self.rate = tf.placeholder_with_default(0.05, [])
        [gradient] = mxrec.all_reduce(tf.gradients(loss, [self.dense]))
        self.sparse_step = mxrec.AdamWOptimizer(self.rate).apply_gradients(pairs[:2])
        self.step = [
            self.sparse_step,
            mxrec.AdamWOptimizer(0.1, epsilon=1e-3).apply_gradients(pairs[2:]),
        ]
        with tf.control_dependencies(self.step):
            dense = tf.train.GradientDescentOptimizer(1e-3)
            self.step.append(dense.apply_gradients([(gradient, self.dense)]))
        self.initializers = [tf.global_variables_initializer(), mxrec.get_init_hashtable_op()]
        self.saver = mxrec.EmbeddingTableSaver(mxrec.get_existing_tables())

    def train(self, session, steps, ranks):
        for step in steps:
            session.run(self.step, {self.ids: np.concatenate([batch(step, r) for r in ranks])})


def adamw(row, gradients, lr=0.01, decay=0.004, beta1=0.9, beta2=0.999, eps=1e-8):
    first = second = 0
    for step, gradient in enumerate(gradients, 1):
        first = beta1 * first + (1 - beta1) * gradient
        second = beta2 * second + (1 - beta2) * gradient**2
        scale = np.sqrt(second / (1 - beta2**step)) + eps
        row = row * (1 - lr * decay) - lr * first / (1 - beta1**step) / scale
    return row
