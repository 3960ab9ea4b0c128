import gc
import os
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras_twins import BATCH, DIM, KEYS, model_around, samples

import keyrow as kr
import keyrow.keras as kk

pytestmark = pytest.mark.cpu_engine

NAMES = ["user", "item", "a/b"]


def separate_layers(**options):
    """The oracle: an Embedding for each column, and a stack of their results."""
    layers = [kk.Embedding(DIM, table_name=name, **options) for name in NAMES]
    return layers, lambda ids: keras.ops.stack([f(ids[:, c]) for c, f in enumerate(layers)], 1)


def fitted(model, **compiling):
    indices, labels = samples(6, every_key=False)
    model.compile(kk.Combined(kk.Adam(0.1), keras.optimizers.SGD()), "mse", **compiling)
    model.fit(KEYS[indices], labels, BATCH, verbose=0, shuffle=False)
    return model.predict(KEYS[indices], verbose=0)


@pytest.mark.parametrize(
    ("options", "eager", "one_is_frozen"),
    [
        ({}, False, False),
        ({"min_count": 2, "max_rows": 3, "padding_idx": 0}, True, False),
        ({}, True, True),
    ],
)
def test_it_trains_as_a_layer_for_each_column_does(options, eager, one_is_frozen):
    joint = kk.ColumnEmbeddings(NAMES, DIM, seed=3, **options)
    layers, stack = separate_layers(seed=3, **options)
    joint.columns[1].trainable = layers[1].trainable = not one_is_frozen
    ours, theirs = (fitted(model_around(x), run_eagerly=eager) for x in (joint, stack))
    np.testing.assert_array_equal(ours, theirs)
    for table, layer in zip(joint.tables.values(), layers, strict=True):
        assert bool(len(table)) == layer.trainable
        assert table.keys().tolist() == layer.table.keys().tolist()
        np.testing.assert_array_equal(table.get(KEYS), layer.table.get(KEYS))


def test_long_empty_and_text_batches(rng):
    layer = kk.ColumnEmbeddings(5, 3)
    for ids in (rng.integers(-999, 999, (9000, 5)), np.zeros((0, 5), np.int32)):
        rows = layer(ids, training=True).numpy()
        expected = [layer.tables[str(c)].get(ids[:, c]) for c in range(5)]
        np.testing.assert_array_equal(rows, np.stack(expected, 1))
    layer(tf.constant([list("abcde")]), training=True)
    assert kr.arrays.hash_keys(["c"])[0] in layer.tables["2"]


@pytest.mark.filterwarnings("ignore:.*the next step evicts")
def test_a_step_gives_the_same_whatever_happened_since_its_lookup(rng):
    """The oracle's steps follow an empty lookup, and so search for their keys again."""

    def run(is_oracle):
        layer = kk.ColumnEmbeddings(2, DIM, seed=3, max_rows=9, ttl_steps=6)
        optimizer, random, held, seen = kk.Adam(0.1), np.random.default_rng(seed), [], []
        saved = layer.get_weights()
        for action in random.integers(9, size=150):
            ids, table = random.integers(12, size=(3, 2)), layer.tables[str(random.integers(2))]
            if action < 3 or not held:
                with tf.GradientTape() as tape:
                    loss = tf.reduce_sum(layer(ids, training=True) ** 2)
                held = [*held[-1:], tape.gradient(loss, layer.weights)]
            elif action < 6:
                if is_oracle:
                    for column in layer.columns:
                        column(np.zeros(0, np.int64), training=True)
                optimizer.apply(held[-1 if action < 5 else 0], layer.weights)
            elif action == 6:
                table.erase(ids[0])
            elif action == 7:
                table.set(ids[0, :1], np.ones((1, DIM)))
            else:
                saved, older = layer.get_weights(), saved
                layer.set_weights(older)
            seen.append(
                [(t.keys().tolist(), t.get(t.keys()).tolist()) for t in layer.tables.values()]
            )
        assert all(table.stats()["evictions"] for table in layer.tables.values())
        return seen

    seed = rng.integers(99)
    assert run(False) == run(True)


def test_it_is_saved_frozen_and_cloned(tmp_path):
    top = [keras.layers.Flatten(), keras.layers.Dense(1)]
    model = keras.Sequential([kk.ColumnEmbeddings(NAMES, DIM, min_count=2, name="sparse"), *top])
    scores, ids = fitted(model), KEYS[samples(6, every_key=False)[0]]
    model.save(tmp_path / "model.keras")
    for copy in (keras.models.load_model(tmp_path / "model.keras"), kk.freeze(model)):
        np.testing.assert_allclose(copy(ids), scores, atol=1e-6)
    kk.save(tmp_path / "run", model)
    assert list(kr.arrays.load(tmp_path / "run").tables) == [f"sparse.{name}" for name in NAMES]
    clone = keras.models.clone_model(model)
    assert [(len(t), t.config.min_count) for t in clone.layers[0].tables.values()] == [(0, 2)] * 3
    kk.load(tmp_path / "run", clone)
    np.testing.assert_allclose(clone(ids), scores, atol=1e-6)


def test_training_goes_on_from_a_tensorflow_checkpoint(tmp_path):
    def make():
        model = model_around(kk.ColumnEmbeddings(NAMES, DIM, min_count=2))
        optimizer = kk.Combined(kk.Adam(0.1), keras.optimizers.SGD())
        model.compile(optimizer, "mse", run_eagerly=True)
        return model, tf.train.Checkpoint(model=model)

    (model, saving), (other, loading), (indices, labels) = make(), make(), samples(1)
    model.train_on_batch(KEYS[indices], labels)
    loading.restore(saving.save(tmp_path / "run")).expect_partial()
    for each in (model, other):
        each.train_on_batch(KEYS[indices], labels)
    assert np.any(model(KEYS[indices]) != model(np.ones_like(indices)))
    np.testing.assert_array_equal(other(KEYS[indices]), model(KEYS[indices]))


def test_two_layers_have_their_own_paths_in_a_state_tree():
    def make():
        ids = keras.Input((3,), dtype="int64")
        model = keras.Model(ids, [kk.ColumnEmbeddings(3, DIM, name=name)(ids) for name in "ab"])
        model.compile(kk.SGD(name="sgd"))
        return model

    model, other, ids = make(), make(), KEYS.reshape(2, 3)
    rows = model(ids, training=True)
    other.set_state_tree(model.get_state_tree(value_format="numpy_array"))
    np.testing.assert_array_equal(other(ids), rows)


def test_bad_columns_and_shapes_change_nothing():
    for columns in (0, [], "user", ["a", "a"]):
        with pytest.raises(ValueError, match="different names"):
            kk.ColumnEmbeddings(columns, DIM)
    for columns, message in ((set(NAMES), "in order"), (2.0, "columns must be an int")):
        with pytest.raises(TypeError, match=message):
            kk.ColumnEmbeddings(columns, DIM)
    with pytest.raises(TypeError, match="takes no table_name"):
        kk.ColumnEmbeddings(NAMES, DIM, table_name="items")
    layer = kk.ColumnEmbeddings(np.int64(3), DIM, name="sparse")
    with pytest.raises(ValueError, match=r"\[samples, 3\]"):
        layer(np.ones((2, 4), np.int64), training=True)
    with pytest.raises(TypeError, match="'sparse' must be int32, int64 or strings"):
        layer(np.ones((2, 3), np.float32), training=True)
    signature = [tf.TensorSpec([None, None], tf.int64)]
    with pytest.raises(tf.errors.InvalidArgumentError, match="a column for each of 3"):
        tf.function(lambda ids: layer(ids, training=True), input_signature=signature)([[1, 2]])
    assert not any(map(len, layer.tables.values()))


@pytest.mark.parametrize("then_alone", [False, True])
def test_a_table_that_is_kept_keeps_no_other(then_alone):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    layer = kk.ColumnEmbeddings(2, 1024)
    layer.tables["1"].set(np.arange(30_000), np.ones((30_000, 1024), np.float32))
    layer(np.array([[1, 2]]), training=True)
    if then_alone:
        layer.columns[0].trainable = False
        layer(np.array([[1, 2]]), training=True)
    kept, before = layer.tables["0"], resident()
    del layer
    gc.collect()
    assert before - resident() > 100e6
    assert kept.keys().tolist() == [1]
