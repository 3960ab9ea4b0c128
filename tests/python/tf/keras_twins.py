"""A model with a Keyrow table, and its twin with a Keras `Embedding`."""

import keras
import numpy as np
import tensorflow as tf

import keyrow.keras as kk

DIM = 4
# Neighbours that a float would merge, and both ends of int64.
KEYS = np.array([2**62, 2**62 + 1, -(2**63), 2**63 - 1, 0, -7])
ROWS = np.random.default_rng(0).normal(size=(len(KEYS), DIM)).astype(np.float32)
KERNEL = np.random.default_rng(1).normal(size=(3 * DIM, 1)).astype(np.float32) / 3
BATCH = 4


@keras.saving.register_keras_serializable("tests")
class DenseEmbedding(keras.layers.Embedding):
    """Its gradient is dense. On slices, Keras squares a repeated id's gradients one by one."""

    def call(self, inputs):
        return tf.gather(tf.cast(self.embeddings, self.compute_dtype) * 1, inputs)


def samples(batches=4, *, every_key=True):
    """Indices into KEYS, and labels. With `every_key`, lazy and dense updates are the same."""
    random = np.random.default_rng(batches)
    known = np.arange(3 * BATCH) % len(KEYS)
    if every_key:
        parts = [random.permutation(known) for _ in range(batches)]
    else:
        parts = [random.choice(random.choice(known, 3), 3 * BATCH) for _ in range(batches)]
    indices = np.concatenate(parts).reshape(-1, 3)
    return indices, random.normal(size=(len(indices), 1)).astype(np.float32)


def model_around(layer):
    ids = keras.Input((3,), dtype="int64")
    top = keras.layers.Dense(1, name="top")
    model = keras.Model(ids, top(keras.layers.Flatten()(layer(ids))))
    top.kernel.assign(KERNEL)
    return model


def keyrow_model(**options):
    layer = kk.Embedding(DIM, name="items", **options)
    layer.table.set(KEYS, ROWS)
    return model_around(layer)


def stock_model():
    model = model_around(DenseEmbedding(len(KEYS), DIM, name="items"))
    model.get_layer("items").embeddings.assign(ROWS)
    return model


def fit(model, indices, labels, **options):
    ids = KEYS[indices] if isinstance(model.get_layer("items"), kk.Embedding) else indices
    if options.pop("validate", False):
        options["validation_data"] = ids, -labels
    return model.fit(ids, labels, BATCH, verbose=0, shuffle=False, **options).history


def weights_of(model):
    items = model.get_layer("items")
    rows = items.table.get(KEYS) if isinstance(items, kk.Embedding) else items.embeddings.numpy()
    return np.concatenate([x.reshape(-1) for x in (rows, *model.get_layer("top").get_weights())])


def train_twins(ours, theirs, data, *, callbacks=list, fitting=None, atol=2e-5, **compiling):
    """Fits both with these optimizers, and compares their weights and histories."""
    results = []
    for model, optimizer in ((keyrow_model(), ours), (stock_model(), theirs)):
        before = weights_of(model)
        model.compile(optimizer, "mse", **{"run_eagerly": True} | compiling)
        history = fit(model, *data, callbacks=callbacks(), **(fitting or {}))
        assert np.abs(weights_of(model) - before)[: ROWS.size].max() > 10 * atol
        results.append((model, history))
    (model, history), (twin, expected) = results
    np.testing.assert_allclose(weights_of(model), weights_of(twin), atol=atol)
    assert history.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(history[name], values, rtol=10 * atol, atol=atol)
    return model, twin
