"""Lookups and their gradients, against TensorFlow's own ops on a dense matrix."""

import numpy as np
import pytest
import tensorflow as tf

import keyrow as kr
from keyrow._tensorflow.gradients import gradient_norms, row_gradient
from keyrow._tensorflow.lookup import hash_keys, lookup, pooled_lookup

pytestmark = pytest.mark.cpu_engine

KEYS = np.array([-(2**63), -1, 0, 5, 7, 2**40, 2**62, 2**63 - 1])
PADDING = 2  # The place of key 0.


def dense(gradient):
    """As a matrix with a row for each of KEYS."""
    places = np.searchsorted(KEYS, gradient.indices)
    return tf.math.unsorted_segment_sum(gradient.values, places, len(KEYS)).numpy()


@pytest.mark.parametrize("shape", [(), (0,), (5,), (3, 0), (2, 3, 2)])
def test_modes_and_shapes(new_table, rng, shape):
    table, twin = new_table(), kr.arrays.Table(new_table().config)
    ids = np.asarray(rng.choice(KEYS, shape))
    assert not lookup(table, ids, "find").numpy().any()
    np.testing.assert_array_equal(lookup(table, ids, "preview"), twin.lookup(ids))
    assert len(table) == 0
    with tf.GradientTape() as tape:
        rows = lookup(table, ids, "insert")
    np.testing.assert_array_equal(rows, twin.lookup(ids))
    np.testing.assert_array_equal(table.keys(), np.unique(ids))
    gradient = tape.gradient(rows, table.anchor)
    np.testing.assert_array_equal(gradient.indices, ids.reshape(-1))
    np.testing.assert_array_equal(gradient.values, np.ones((ids.size, 4)))


@pytest.mark.parametrize("pooling", ["sum", "mean"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("lengths", [[3, 3, 3, 3], [1, 1], [0, 4, 1, 0, 7]])
def test_pooling_and_its_gradients(new_table, rng, pooling, weighted, lengths):
    table = new_table(padding_idx=0)
    matrix = tf.Variable(lookup(table, KEYS, "preview"))
    places = rng.integers(len(KEYS), size=sum(lengths))
    weights = tf.Variable(rng.normal(size=len(places)).astype(np.float32))
    upstream = tf.constant(rng.normal(size=(len(lengths), 4)), tf.float32)
    bags, used = np.repeat(np.arange(len(lengths)), lengths), np.float32(places != PADDING)
    with tf.GradientTape(persistent=True) as tape:
        rows = tf.gather(matrix, places) * (used * (weights if weighted else 1))[:, None]
        expected = tf.math.unsorted_segment_sum(rows, bags, len(lengths))
        if pooling == "mean":
            expected /= np.float32(np.bincount(bags, used, len(lengths)).clip(1))[:, None]
        uniform = len(set(lengths)) == 1
        shape = (len(lengths), -1) if uniform else (-1,)
        pooled = pooled_lookup(
            table,
            KEYS[places].reshape(shape),
            "preview",
            pooling,
            None if uniform else np.cumsum([0, *lengths], dtype=np.int32),
            tf.reshape(weights, shape) if weighted else None,
        )
    np.testing.assert_allclose(pooled, expected, atol=1e-5)
    ours = tape.gradient(pooled, [table.anchor, weights], upstream)
    theirs = tape.gradient(expected, [matrix, weights], upstream)
    summed = np.delete(dense(ours[0]), PADDING, 0)
    np.testing.assert_allclose(
        summed, np.delete(tf.convert_to_tensor(theirs[0]), PADDING, 0), atol=1e-5
    )
    np.testing.assert_allclose(gradient_norms([(ours[0], table)]), [np.linalg.norm(summed)], 1e-5)
    if weighted:
        np.testing.assert_allclose(ours[1], theirs[1], atol=1e-5)
    assert len(table) == 0


def test_static_shapes(new_table):
    table = new_table()

    def shapes(ids, flat, offsets, unknown):
        assert lookup(table, ids, "find").shape.as_list() == [None, 3, 4]
        assert pooled_lookup(table, ids, "find", "sum").shape.as_list() == [None, 4]
        assert pooled_lookup(table, flat, "find", "sum", offsets).shape.as_list() == [5, 4]
        assert hash_keys(tf.as_string(ids)).shape.as_list() == [None, 3]
        assert pooled_lookup(table, unknown, "find", "sum").shape.rank is None

    specs = [tf.TensorSpec(shape, tf.int32) for shape in ([None, 3], [None], [6], None)]
    tf.function(shapes, autograph=False).get_concrete_function(*specs)


def test_an_unknown_key_gets_no_gradient_from_a_lookup_that_only_finds(new_table):
    table = new_table()
    table.set([5], np.ones((1, 4)))
    with tf.GradientTape() as tape:
        loss = lookup(table, [7, 5], "find") + pooled_lookup(table, [[5, 9]], "find", "sum")
    gradient = tape.gradient(loss, table.anchor)
    assert gradient.indices.numpy().tolist() == [5, 5]
    assert gradient.values.numpy().sum() == 12


def test_norms_leave_out_keys_that_wait_for_admission(new_table):
    table, other = new_table(min_count=2), new_table()
    table.set([1], np.ones((1, 4)))
    gradient = row_gradient(tf.constant([1, 2, 1], tf.int64), tf.ones((3, 4)))
    norms = gradient_norms([(gradient, table), (None, table), (gradient, other)])
    np.testing.assert_allclose(norms, [4, 0, 20**0.5], 1e-6)
    infinite = row_gradient(gradient.indices, gradient.values * np.inf)
    assert not np.isfinite(gradient_norms([(infinite, table), (infinite, other)])).any()


def test_gradients_pass_through_functions_and_branches(new_table):
    table = new_table()

    @tf.function(autograph=False)
    def loss(ids, both):
        first = tf.reduce_sum(lookup(table, ids, "insert"))
        second = lambda: 2 * tf.reduce_sum(pooled_lookup(table, ids, "insert", "sum"))  # noqa: E731
        return first + tf.cond(both, second, lambda: 0.0)

    def gradient(ids, both):
        with tf.GradientTape() as tape:
            value = loss(ids, both)
        return tape.gradient(value, table.anchor)

    for run in (gradient, tf.function(gradient, autograph=False)):
        for both in (False, True):
            result = dense(run(tf.constant(KEYS[None]), tf.constant(both)))
            np.testing.assert_array_equal(result, np.full((8, 4), 3 if both else 1))


def test_a_gradient_is_never_made_dense_in_silence(new_table):
    table = new_table()
    with tf.GradientTape() as tape:
        rows = lookup(table, [-5], "insert")
    gradient = tape.gradient(rows, table.anchor)
    with pytest.raises(NotImplementedError, match="cannot be made dense"):
        tf.norm(gradient)
    with pytest.raises(tf.errors.InvalidArgumentError):
        tf.norm(tf.scalar_mul(2.0, gradient))

    @tf.function(autograph=False)
    def around_a_loop(ids):
        with tf.GradientTape() as tape:
            total = tf.map_fn(
                lambda key: lookup(table, key, "insert"), ids, fn_output_signature="float32"
            )
        return tape.gradient(total, table.anchor)

    with pytest.raises(NotImplementedError, match="while_loop"):
        around_a_loop(tf.constant([-5, -6]))

    block = tf.recompute_grad(lambda x: x * lookup(table, KEYS, "insert"))
    with tf.GradientTape() as tape:
        result = block(tf.constant(3.0))
    with pytest.raises(NotImplementedError, match="recompute_grad"):
        tape.gradient(result, table.anchor)


def test_hash_keys_follows_the_readers_rule_also_in_a_dataset(new_table):
    texts = [
        b"",
        b" 12 ",
        b"5.0",
        b"\\N",
        b"\xff\0x",
        "é".encode(),
        *(b"a" * n for n in (22, 23, 999)),
    ]
    expected = kr.arrays.hash_keys(texts)
    np.testing.assert_array_equal(hash_keys(texts), expected)
    ragged = hash_keys(tf.RaggedTensor.from_row_lengths(texts, [2, 7]))
    assert ragged.to_list() == [expected[:2].tolist(), expected[2:].tolist()]
    table = new_table()
    data = tf.data.Dataset.from_tensor_slices(texts).batch(2)
    rows = data.map(lambda batch: lookup(table, batch, "insert"), num_parallel_calls=3)
    np.testing.assert_array_equal(np.concatenate(list(rows)), table.get(expected))
    assert set(table.keys()) == set(expected)


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"ids": [1.5]}, TypeError, "int32, int64 or strings"),
        ({"ids": np.ones(2, np.uint64)}, TypeError, "int32, int64 or strings"),
        ({"ids": 3}, tf.errors.InvalidArgumentError, "last axis"),
        ({"ids": [1, 2], "offsets": [0, 3]}, tf.errors.InvalidArgumentError, "offset"),
        ({"ids": [1, 2], "offsets": [0, 2, 1, 2]}, tf.errors.InvalidArgumentError, "offset"),
        ({"ids": [1, 2], "offsets": [0.0, 2.0]}, TypeError, "offsets"),
        ({"ids": [[1, 2]], "weights": [1.0, 2.0]}, tf.errors.InvalidArgumentError, "weights"),
        ({"ids": tf.zeros((2**62, 0), tf.int64)}, tf.errors.InvalidArgumentError, "no tensor"),
    ],
)
def test_bad_input_changes_nothing(new_table, arguments, error, text):
    table = new_table()
    with pytest.raises(error, match=text):
        pooled_lookup(table, mode="insert", pooling="sum", **arguments)
    assert len(table) == 0
