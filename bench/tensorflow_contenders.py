"""An Adam step in `tf.function`, with Keyrow or with TFRA.

Usage: python -m bench.tensorflow_contenders CONTENDER WORKLOAD.npz THREADS. It answers each method
named on its standard input. TFRA has an environment of its own, so this imports nothing of bench/.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

LR = 0.01
EPSILON = 1e-8


class Step:
    """A batch is `[tables, samples]` keys, and its output `[samples, tables * dim]`."""

    layer: Any
    optimizer: Any

    def __init__(self, workload: Mapping[str, Any]) -> None:
        self.gradient = tf.constant(workload["gradient"])
        self.batches = [self.inputs(keys) for keys in workload["batches"]]
        self.run = tf.function(self.train)

    def inputs(self, keys: Any) -> Any:
        return tf.constant(keys.T)

    def train(self, batch: Any) -> Any:
        with tf.GradientTape() as tape:
            output = tf.reshape(self.layer(batch, training=True), self.gradient.shape)
        variables = self.layer.trainable_variables
        gradients = tape.gradient(output, variables, self.gradient)
        self.optimizer.apply_gradients(zip(gradients, variables, strict=True))
        return output

    def sample(self) -> Any:
        result = self.run(self.batches[0]).numpy().reshape(-1)
        return result[:: len(result) // 50_000 | 1].tolist()

    def steady_seconds(self) -> float:
        """The mean time of a batch, over at least a quarter of a second."""
        time.sleep(0.02)  # The threads of the contender before this one may still spin.
        passes: list[float] = []
        while sum(passes) < 0.25:
            start = time.perf_counter()
            for batch in self.batches:
                self.run(batch)
            passes.append(time.perf_counter() - start)
        return statistics.mean(passes) / len(self.batches)


def first_rows(workload: Mapping[str, Any]) -> Iterator[tuple[int, Any, Any]]:
    """A table's number, some of its keys and their rows."""
    block = workload["block"]
    for table, keys in enumerate(np.split(workload["keys"], np.cumsum(workload["sizes"])[:-1])):
        for start in range(0, len(keys), len(block)):
            part = keys[start : start + len(block)]
            yield table, part, block[: len(part)]


class Keyrow(Step):
    """One layer with all tables, like the collection of our PyTorch step."""

    def __init__(self, workload: Mapping[str, Any]) -> None:
        import keyrow.keras as kk

        self.layer = kk.ColumnEmbeddings(len(workload["sizes"]), workload["block"].shape[1])
        for table, keys, rows in first_rows(workload):
            self.layer.tables[str(table)].set(keys, rows)
        self.optimizer = kk.Adam(LR, epsilon=EPSILON)
        super().__init__(workload)


class SeparateLayers(Step):
    """A layer for each table, whose outputs TensorFlow concatenates."""

    def __init__(self, workload: Mapping[str, Any]) -> None:
        import keyrow.keras as kk

        self.layers = [kk.Embedding(workload["block"].shape[1]) for _ in workload["sizes"]]
        for table, keys, rows in first_rows(workload):
            self.layers[table].table.set(keys, rows)
        self.optimizer = kk.Adam(LR, epsilon=EPSILON)
        super().__init__(workload)

    def inputs(self, keys: Any) -> Any:
        return tf.constant(keys)

    def train(self, batch: Any) -> Any:
        with tf.GradientTape() as tape:
            features = zip(self.layers, tf.unstack(batch), strict=True)
            output = tf.concat([layer(ids, training=True) for layer, ids in features], 1)
        variables = [weight for layer in self.layers for weight in layer.trainable_weights]
        gradients = tape.gradient(output, variables, self.gradient)
        self.optimizer.apply_gradients(zip(gradients, variables, strict=True))
        return output


class Tfra(Step):
    """One table and one lookup for all ids, as TFRA's maintainers advise."""

    def __init__(self, workload: Mapping[str, Any]) -> None:
        from tensorflow_recommenders_addons import dynamic_embedding as de

        self.layer = de.keras.layers.Embedding(
            workload["block"].shape[1], init_capacity=len(workload["keys"]), name="all"
        )
        for _, keys, rows in first_rows(workload):
            self.layer.params.upsert(keys, rows)
        adam = tf.keras.optimizers.legacy.Adam(LR, epsilon=EPSILON)
        self.optimizer = de.DynamicEmbeddingOptimizer(adam)
        super().__init__(workload)


def main(name: str, path: str, threads: str) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What the libraries print must not mix with the answers.
    tf.config.threading.set_intra_op_parallelism_threads(int(threads))
    tf.config.threading.set_inter_op_parallelism_threads(int(threads))
    kinds = {"Keyrow": Keyrow, "Separate layers": SeparateLayers, "TFRA": Tfra}
    contender = kinds[name](dict(np.load(path)))
    for method in sys.stdin:
        print(json.dumps(getattr(contender, method.strip())()), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
