import gc
import importlib
import sys
import warnings
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras_twins import DIM, KEYS, ROWS, fit, keyrow_model, samples

import keyrow as kr
import keyrow.keras as kk

pytestmark = pytest.mark.cpu_engine

BAGS = [[0, 1, 1], [], [4, 2], [4], [5, 3, 0, 4]]  # Indices into KEYS. KEYS[4] is 0.
FACTORS = [[0.5, 2, -1], [], [3, 1], [2], [1, 1, 0.25, 7]]


def filled(layer):
    kept = np.not_equal(KEYS, layer.padding_idx)
    layer.table.set(KEYS[kept], ROWS[kept])
    return layer


def test_only_training_inserts():
    model, (indices, labels) = keyrow_model(), samples(1)
    table, ids = model.get_layer("items").table, np.array([[1, 2, 3]])
    model.compile(kk.Combined(kk.SGD(), keras.optimizers.SGD()), "mse")
    assert model.predict(ids, verbose=0) == model(ids) == model(ids, training=False) == 0
    assert model.evaluate(ids, np.ones((1, 1)), verbose=0) == 1
    assert len(table) == len(KEYS)
    model.fit(indices + 100, labels, verbose=0)
    assert table.keys().tolist() == sorted([*KEYS, *range(100, 106)])
    assert model.count_params() == 12 * DIM + 3 * DIM + 1


def test_a_call_without_training_learns():
    class Model(keras.Model):
        def __init__(self):
            super().__init__()
            self.bag = kk.EmbeddingBag(1, init=kr.Constant(0.25))

        def call(self, ids):
            return self.bag(ids)

    model, ids = Model(), np.array([[5], [6]])
    model.compile(kk.SGD(0.5), "mse")
    model.fit(ids[:1], np.ones((1, 1)), validation_data=(ids, np.ones((2, 1))), verbose=0)
    assert model.predict(ids, verbose=0).tolist() == [[1], [0]]
    with tf.GradientTape():
        assert model(ids, training=False)[1] == 0
    assert model.bag.table.keys().tolist() == [5]


def test_a_layer_that_cannot_learn_is_named():
    def step(training):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(layer(np.array([5]), training=training))
        optimizer.apply(tape.gradient(loss, layer.weights), layer.weights)

    layer, optimizer = kk.Embedding(1, name="items"), kk.SGD()
    with pytest.warns(UserWarning, match="'items' cannot learn.*training=True"):
        step(False)
    assert len(layer.table) == 0
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        layer.table.set([5], [[0]])
        step(False)
    assert layer.table.get(5) == pytest.approx(-0.01)


@pytest.mark.parametrize("form", ["ragged", "sparse"])
@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.parametrize("padding_idx", [None, 0])
def test_bags_and_their_gradients(form, mode, padding_idx):
    layer = filled(kk.EmbeddingBag(DIM, mode, padding_idx=padding_idx))
    ids = tf.gather(KEYS, tf.ragged.constant(BAGS))
    weights = tf.ragged.constant(FACTORS, tf.float32)
    matrix = np.zeros((len(BAGS), len(KEYS)))
    for row, bag, factors in zip(matrix, BAGS, FACTORS, strict=True):
        kept = [(i, f) for i, f in zip(bag, factors, strict=True) if KEYS[i] != padding_idx]
        for index, factor in kept:
            row[index] += factor / (len(kept) if mode == "mean" else 1)
    with tf.GradientTape() as tape:
        tape.watch(weights.values)
        given = [x.to_sparse() if form == "sparse" else x for x in (ids, weights)]
        pooled = layer(*given, training=True)
    np.testing.assert_allclose(pooled, matrix @ ROWS, atol=1e-6)
    gradient, of_weights = tape.gradient(pooled, [layer.anchor, weights.values])
    of_weights = tf.convert_to_tensor(of_weights)
    np.testing.assert_allclose(np.dot(of_weights, weights.values), np.sum(pooled), rtol=1e-5)
    before = layer.table.get(KEYS)
    kk.SGD(1.0).apply([gradient], layer.weights)
    np.testing.assert_allclose((before - layer.table.get(KEYS))[:, 0], matrix.sum(0), atol=1e-6)


def test_the_last_axis_is_the_bag():
    layer, indices = filled(kk.EmbeddingBag(DIM, "sum")), np.arange(12).reshape(2, 3, 2) % 4
    dense = tf.constant(KEYS[indices])
    ragged = [tf.RaggedTensor.from_tensor(dense, ragged_rank=rank) for rank in (1, 2)]
    for pooled in (
        layer(dense),
        layer(tf.sparse.from_dense(dense)),
        *(layer(ids).to_tensor() for ids in ragged),
    ):
        np.testing.assert_allclose(pooled, ROWS[indices].sum(-2), atol=1e-6)


@pytest.mark.parametrize("form", ["ragged", "sparse"])
def test_a_model_fits_on_weighted_bags_of_text(form):
    inputs = [keras.Input((None,), dtype=t, **{form: True}) for t in ("string", "float32")]
    layer = kk.EmbeddingBag(1, "sum", init=kr.Constant())
    model = keras.Model(inputs, layer(*inputs))
    model.compile(kk.SGD(0.5), "mse")
    data = tf.ragged.constant([["ann", "7"], ["bo"]]), tf.ragged.constant([[1.0, 2.0], [3.0]])
    data = tuple(x.to_sparse() if form == "sparse" else x for x in data)
    model.fit(tf.data.Dataset.from_tensors((data, tf.ones((2, 1)))), shuffle=False, verbose=0)
    assert layer.table.get(kr.arrays.hash_keys(["ann", "7", "bo"])).T.tolist() == [[0.5, 1, 1.5]]


def test_ragged_ids_give_ragged_rows():
    ids = keras.Input((None,), dtype="int64", ragged=True)
    model = keras.Model(ids, filled(kk.Embedding(DIM, padding_idx=1))(ids))
    rows = model(tf.gather(KEYS, tf.ragged.constant(BAGS)))
    assert rows.to_list() == [ROWS[bag].tolist() for bag in BAGS]


@pytest.mark.parametrize("dtype", ["int32", "string"])
def test_padding_is_masked_as_by_mask_zero(dtype):
    indices = np.array([[3, 1, 0], [2, 0, 0]], np.int32)
    texts = np.array(["", "a", "b", "c"], object)
    layer = kk.Embedding(DIM, padding_idx="" if dtype == "string" else 0)
    layer.table.set(kr.arrays.hash_keys(texts[1:]) if dtype == "string" else [1, 2, 3], ROWS[1:4])
    ids = keras.Input((3,), dtype=dtype)
    model = keras.Model(ids, keras.layers.GlobalAveragePooling1D()(layer(ids)))
    clone = keras.Model.from_config(model.get_config())
    clone.set_weights(model.get_weights())
    stock = keras.layers.Embedding(4, DIM, mask_zero=True, weights=ROWS[:4])
    expected = keras.layers.GlobalAveragePooling1D()(stock(indices))
    given = tf.constant(texts[indices] if dtype == "string" else indices)
    np.testing.assert_allclose([model(given), clone(given)], [expected] * 2, atol=1e-6)


def test_a_shared_layer_updates_a_key_once():
    inputs = [keras.Input((1,), dtype=dtype) for dtype in ("int32", "int64")]
    layer = kk.EmbeddingBag(1, init=kr.Constant())
    model = keras.Model(inputs, layer(inputs[0]) + layer(inputs[1]))
    model.compile(kk.Adam(0.5), "mse", run_eagerly=True)
    model.train_on_batch([np.array([[5]])] * 2, np.ones((1, 1)))
    assert layer.table.get(5) == pytest.approx(0.5)


def test_seeds():
    def first_rows(layer):
        return layer(np.arange(3), training=True).numpy().tolist()

    def two_layers():
        keras.utils.set_random_seed(3)
        return [first_rows(kk.Embedding(2)) for _ in range(2)]

    first, second = two_layers()
    assert first != second
    assert two_layers() == [first, second]
    for seed in (None, 4):
        layer = kk.Embedding(2, seed=seed)
        clone = kk.Embedding.from_config(layer.get_config())
        assert (first_rows(layer) == first_rows(clone)) == (seed is not None)


@pytest.mark.parametrize(
    ("dtype", "rows", "output"),
    [
        ("bfloat16", "bfloat16", "float32"),
        (tf.float16, "float16", "float32"),
        (np.float32, "float32", "float32"),
        ("mixed_bfloat16", "float32", "bfloat16"),
    ],
)
def test_dtype_is_the_rows_type_or_a_policy(dtype, rows, output):
    made = kk.EmbeddingBag(2, dtype=dtype)
    for layer in (made, kk.EmbeddingBag.from_config(made.get_config())):
        assert layer.table.config.dtype == rows
        assert layer(np.array([[1]]), np.array([[1e5]], np.float32)).dtype == output


def test_casts_keep_ids_exact():
    layer = filled(kk.Embedding(DIM))
    without_input = keras.Sequential([layer, keras.layers.Flatten()])
    for ids in (KEYS, KEYS.astype(np.uint64)):
        np.testing.assert_array_equal(without_input(ids[:, None]), ROWS)
    np.testing.assert_array_equal(without_input.predict(KEYS[:, None], verbose=0), ROWS)
    narrow = keras.Sequential([keras.Input((1,), dtype="int32"), layer])
    for model in (without_input, narrow):
        for ids in (np.array([[-7]]), np.array([[-7.0]])):
            np.testing.assert_array_equal(np.reshape(model(ids), -1), ROWS[5])


def test_casts_that_would_change_ids_raise():
    layer = kk.Embedding(DIM)
    wide, narrow = (
        keras.Sequential([keras.Input((1,), dtype=t), layer]) for t in ("int64", "int32")
    )
    for model, ids in ((narrow, 2**31), (wide, np.float32(2**24 + 1)), (wide, 1.5), (wide, np.nan)):
        with pytest.raises(tf.errors.InvalidArgumentError, match="would not arrive exactly"):
            model(np.array([[ids]]), training=True)
    with pytest.raises(TypeError, match="sparse=True"):
        wide(tf.sparse.from_dense([[1], [0]]), training=True)
    with pytest.raises(TypeError, match='dtype="string"'):
        wide(tf.constant([["a"]]), training=True)
    for ids in (keras.Input((1,)), np.ones(2), np.ones(2, np.uint64)):
        with pytest.raises(TypeError, match='dtype="int64"'):
            layer(ids, training=True)
    assert len(layer.table) == 0
    stock = keras.Sequential([keras.Input((1,), dtype="int32"), keras.layers.Identity()])
    assert stock(np.array([[1.5]])) == 1


@pytest.mark.parametrize(
    "make",
    [lambda: kk.Embedding(DIM), lambda: kk.EmbeddingBag(DIM), lambda: kk.ColumnEmbeddings(2, DIM)],
)
def test_ids_pass_through_keras_layers(make):
    def joined(dtype):
        inputs = [keras.Input((1,), dtype=dtype) for _ in range(2)]
        return keras.Model(inputs, layer(keras.layers.Concatenate()(inputs)))

    layer, ids = make(), KEYS.reshape(3, 2)
    with pytest.raises(TypeError, match="int32, int64 or strings"):
        joined("float32")([np.ones((3, 1))] * 2, training=True)
    rows = joined("int64")([ids[:, :1], ids[:, 1:]], training=True)
    assert np.all(rows)
    np.testing.assert_array_equal(rows, layer(ids))


def test_casts_of_a_data_frame():
    pd = pytest.importorskip("pandas")
    model, frame = keyrow_model(), pd.DataFrame(KEYS.reshape(2, 3))
    np.testing.assert_allclose(model.predict(frame, verbose=0), model(frame.values), atol=1e-6)
    with pytest.raises(tf.errors.InvalidArgumentError, match="data frame"):
        model.predict(frame.astype({2: float}), verbose=0)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: kk.Embedding(100, 8), TypeError, "needs no size"),
        (lambda: kk.EmbeddingBag(100, 8), TypeError, "needs no size"),
        (lambda: kk.EmbeddingBag(8, "max"), ValueError, "'sum' or 'mean'"),
        (lambda: kk.Embedding(8, mask_zero=True), TypeError, "padding_idx=0"),
        (lambda: kk.Embedding(8, dtype="int8"), TypeError, "float32, float16 or bfloat16"),
        (lambda: kk.Embedding(8)(tf.sparse.from_dense([1])), TypeError, "dense or ragged"),
        (lambda: kk.Embedding(8)([np.array([1])]), TypeError, "one tensor, not a list"),
        (lambda: kk.EmbeddingBag(8)([keras.Input((1,))]), TypeError, "one tensor, not a list"),
        (lambda: kk.ColumnEmbeddings(["a"], 8)({"a": np.array([1])}), TypeError, "not a dict"),
        (lambda: kk.EmbeddingBag(8)(np.array([1])), ValueError, "axis of samples"),
        (
            lambda: kk.EmbeddingBag(8)(tf.ragged.constant([[1]]), np.ones((1, 1))),
            TypeError,
            "must be ragged",
        ),
        (
            lambda: kk.EmbeddingBag(8)(*map(tf.ragged.constant, ([[1], []], [[], [1.0]]))),
            tf.errors.InvalidArgumentError,
            "in the same places",
        ),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_xla_is_refused():
    model = keyrow_model()
    with pytest.raises(ValueError, match="XLA cannot compile"):
        tf.function(model, jit_compile=True)(KEYS.reshape(2, 3))
    with pytest.warns(UserWarning, match="jit_compile"):
        model.compile(jit_compile=True)
    assert not model.jit_compile


def test_a_table_goes_with_its_model():
    model = keyrow_model()
    model.compile(kk.Combined(kk.Adam(), keras.optimizers.SGD()), "mse")
    fit(model, *samples(1))
    table = weakref.ref(model.get_layer("items").table)
    del model
    gc.collect()
    assert table() is None


def test_another_back_end_is_named(monkeypatch):
    monkeypatch.setattr(keras.backend, "backend", lambda: "jax")
    with pytest.raises(ImportError, match="KERAS_BACKEND=tensorflow"):
        importlib.reload(sys.modules["keyrow._tensorflow.keras"])
