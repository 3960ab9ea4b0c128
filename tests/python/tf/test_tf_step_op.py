"""Steps, their order in graphs, and what is saved of them."""

import gc
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from keyrow._tensorflow import ops, snapshots
from keyrow._tensorflow.gradients import row_gradient
from keyrow._tensorflow.lookup import lookup
from keyrow._tensorflow.optimizer import SparseOptimizer

pytestmark = pytest.mark.cpu_engine

v1 = tf.compat.v1


def ones(*keys):
    return row_gradient(tf.constant(keys, tf.int64), tf.ones((len(keys), 4)))


def train(table, optimizer, ids, mode="insert", **values):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(lookup(table, ids, mode) ** 2)
    return optimizer.step([(tape.gradient(loss, table.anchor), table)], **values)


def contents(table):
    return {name: array.tobytes() for name, array in snapshots.snapshot(table).items()}


def test_adamw_has_the_golden_values(new_table):
    table, optimizer = new_table(), SparseOptimizer("adamw")
    table.set([3], np.ones((1, 4)))
    for scale, expected in [(0.25, 0.9899600002), (-0.125, 0.9872570315), (0, 0.9851587482)]:
        optimizer.step([(ones(3), table), (None, table), (ones(3), table)], [scale, 9, scale])
        np.testing.assert_allclose(table.get(3), expected, rtol=3e-7)


def test_a_function_keeps_its_lookups_and_steps_in_order(new_table):
    table, optimizer = new_table(), SparseOptimizer("sgd", maximize=True)
    table.set([1], np.zeros((1, 4)))
    read = tf.function(lambda: lookup(table, 1, "find")[0], autograph=False)

    @tf.function(autograph=False)
    def step():
        optimizer.step([(ones(1), table)], lr=1.0)

    @tf.function(autograph=False)
    def run():
        lookup(table, 99, "insert")
        seen = [read(), lookup(table, 1, "find")[0]]
        for _ in range(2):
            step()
            seen.append(lookup(table, 1, "find")[0])
            optimizer.step([(ones(1), table)], lr=tf.constant(1.0))
            seen.append(read())
        tf.cond(seen[-1] > 0, step, lambda: None)
        tf.while_loop(lambda i: i < 3, lambda i: (step(), [i + 1])[1], [0])
        return tf.stack([*seen, read()])

    for call in range(20):
        np.testing.assert_array_equal(run(), np.array([0, 0, 1, 2, 3, 4, 8]) + 8 * call)
    assert 99 in table


def test_a_session_reads_before_it_steps(new_table):
    with tf.Graph().as_default(), v1.Session() as session:
        table = new_table()
        table.set([1], np.zeros((1, 4)))
        ids, rate = v1.placeholder(tf.int64, [None]), v1.placeholder(tf.float32, [])
        loss = tf.reduce_sum(lookup(table, ids, "preview"))
        # It has no part in the gradient, and its ids take long to arrive.
        late = ids + tf.cast(0 * tf.reduce_sum(tf.sort(tf.range(5e3) + rate)), tf.int64)
        metric = tf.reduce_sum(lookup(table, late, "find"))
        lookup(table, v1.placeholder(tf.int64), "find")  # This one is never fed.
        gradient = tf.gradients(loss, table.anchor)[0]
        step = SparseOptimizer("sgd").step([(gradient, table)], lr=rate)
        session.run(loss, {ids: [2]})
        assert 2 not in table
        assert not v1.global_variables()
        for steps in range(30):
            assert session.run([loss, metric, step], {ids: [1], rate: 1})[:2] == [-4 * steps] * 2
        session.run(step, {ids: [2], rate: 1})
        assert 2 in table


@pytest.mark.parametrize(
    ("count", "shape", "join"),
    [
        (17, (5,), lambda rows: tf.concat(rows, 1)),
        (3, (5, 1), lambda rows: tf.concat([tf.ones_like(rows[0])[..., :3], *rows], -1)),
        (3, (5, 2), lambda rows: tf.concat(rows, 1)),
        (2, (5,), lambda rows: tf.concat(rows, 0)),
        (3, (5,), lambda rows: tf.stack(rows, -2)),
        (3, (5,), lambda rows: tf.stack(rows, -1)),
    ],
)
def test_a_step_reads_joined_gradients_in_place(new_table, rng, count, shape, join):
    def run(wrap):
        tables, optimizer = [new_table(name=f"t{n}") for n in range(count)], SparseOptimizer("sgd")

        def step(ids):
            with tf.GradientTape() as tape:
                loss = join([lookup(table, ids, "insert") for table in tables]) ** 2
            gradients = tape.gradient(loss, [table.anchor for table in tables])
            optimizer.step(list(zip(gradients, tables, strict=True)), lr=0.1)

        function = wrap(step)
        function(tf.constant(ids))
        function(tf.constant(ids[:0]))
        return function, [contents(table) for table in tables]

    ids, spec = rng.integers(6, size=shape), tf.TensorSpec([None, *shape[1:]], tf.int64)
    function, result = run(
        lambda step: tf.function(step, autograph=False).get_concrete_function(spec)
    )
    assert result == run(lambda step: step)[1]
    (op,) = (op for op in function.graph.get_operations() if op.type == "KeyrowStep")
    assert len({tensor.name for tensor in op.inputs[2 * count : 3 * count]}) == 1


@pytest.mark.parametrize("change", ["erase", "restore", "lookup", "thaw"])
def test_a_step_finds_its_keys_whatever_happened_since_their_lookup(new_table, change):
    table = new_table()
    empty, first = snapshots.snapshot(table), new_table().lookup([1, 2, 3])
    table.frozen = change == "thaw"
    lookup(table, [1, 2], "insert")
    table.frozen = False
    if change == "erase":
        table.erase([1])
    elif change == "restore":
        snapshots.restore(table, empty)
    elif change == "lookup":
        lookup(table, [3, 2], "insert")
    table.lookup([3])
    SparseOptimizer("sgd", lr=1.0).step([(ones(1, 2), table)])
    np.testing.assert_array_equal(table.get([1, 2, 3]), first - np.float32([[1], [1], [0]]))


def test_a_refused_step_changes_nothing(new_table):
    table, other, optimizer = new_table(), new_table(5), SparseOptimizer("adam")
    optimizer.step([(ones(1), table), (None, other)])
    before = contents(table)
    with pytest.raises(tf.errors.InvalidArgumentError, match="lr"):
        optimizer.step([(ones(2), table)], lr=tf.constant(np.nan))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"\[n, 5\]"):
        optimizer.step([(ones(2), table), (ones(2), other)])
    with pytest.raises(TypeError, match="IndexedSlices"):
        optimizer.step([(tf.ones((1, 4)), table)])
    SparseOptimizer("sgd").add([other])
    with pytest.raises(tf.errors.FailedPreconditionError, match="newer optimizer"):
        optimizer.step([(ones(2), table), (None, other)])
    assert contents(table) == before


def test_a_non_finite_gradient_skips_its_row_and_warns(new_table, caplog):
    table, optimizer = new_table(name="item"), SparseOptimizer("sgd", lr=1.0)
    table.set([1, 2], np.zeros((2, 4)))
    gradient = row_gradient(ones(1, 2).indices, tf.constant([[np.nan] * 4, [1.0] * 4]))

    @tf.function
    def step():
        optimizer.step([(gradient, table)])

    with pytest.warns(RuntimeWarning, match="table 'item' skipped updates"):
        step()
    assert "AutoGraph" not in caplog.text
    assert table.get([1, 2])[:, 0].tolist() == [0, -1]
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        with pytest.raises(tf.errors.UnknownError, match="skipped updates"):
            step()


def test_threads_change_no_bit_and_do_not_multiply(new_table, rng, monkeypatch):
    ids = rng.zipf(1.1, (3, 60_000))

    def result(_):
        table, optimizer = new_table(16), SparseOptimizer("adam")
        for batch in ids:
            train(table, optimizer, batch, "preview")
        return contents(table)

    def helpers():
        with suppress(FileNotFoundError, ProcessLookupError):  # A thread has ended meanwhile.
            names = Path("/proc/self/task").glob("*/comm")
            return sum(name.read_text() == "keyrow-helper\n" for name in names)
        return helpers()

    monkeypatch.setattr(ops, "threads", lambda: 1)
    expected, before = result(0), helpers()
    monkeypatch.setattr(ops, "threads", lambda: 3)
    with ThreadPoolExecutor(3) as pool:
        assert all(other == expected for other in pool.map(result, range(3)))
    assert 1 <= helpers() <= max(before, 2)


def test_steps_from_several_threads_all_count(new_table):
    table, optimizer = new_table(), SparseOptimizer("sgd")
    table.set([1], np.zeros((1, 4)))
    optimizer.step([(None, table)])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: optimizer.step([(ones(1), table)], lr=float(n)), range(100)))
    assert table.get(1)[0] == -sum(range(100))


def test_a_table_lives_as_long_as_a_function_that_uses_it(new_table):
    kept, tables = new_table(), [new_table()]
    optimizer = SparseOptimizer("adam")
    optimizer.step([(ones(1), tables[0]), (ones(1), kept)])
    expected, number = tables[0].get(1), tables[0]._shared.id
    function = tf.function(lambda: lookup(tables[0], 1, "find")).get_concrete_function()
    tables.clear()
    gc.collect()
    np.testing.assert_array_equal(function(), expected)
    del function
    gc.collect()
    with pytest.raises(tf.errors.NotFoundError, match="freed, or belongs to another process"):
        ops.raw.keyrow_contains(np.int64(1), table=number)


def test_a_saved_model_refuses_a_table(new_table, tmp_path):
    module = tf.Module()
    module.anchor = new_table().anchor
    with pytest.raises(ValueError, match="freeze"):
        tf.saved_model.save(module, str(tmp_path))


@pytest.mark.parametrize("optimizer_first", [False, True])
def test_training_goes_on_from_a_checkpoint(new_table, rng, tmp_path, optimizer_first):
    options = {"min_count": 2, "max_rows": 12, "dtype": "bfloat16"}
    tables = new_table(**options), new_table(**options, seed=2)
    optimizers = [SparseOptimizer("adam", amsgrad=True, lr=0.1) for _ in tables]
    for ids in rng.integers(30, size=(4, 20)):
        train(tables[0], optimizers[0], ids)
    path = tf.train.Checkpoint(table=tables[0]).save(str(tmp_path / "run"))
    if optimizer_first:
        train(tables[1], optimizers[1], [77, 77])
    tf.train.Checkpoint(table=tables[1]).restore(path).assert_consumed()
    for ids in rng.integers(30, size=(3, 20)):
        for table, optimizer in zip(tables, optimizers, strict=True):
            train(table, optimizer, ids)
    assert contents(tables[0]) == contents(tables[1])


def test_a_checkpoint_works_in_a_session(new_table, tmp_path):
    with tf.Graph().as_default(), v1.Session().as_default():
        table, copy = new_table(), new_table()
        table.lookup([1, 2])
        path = tf.train.Checkpoint(table=table).write(str(tmp_path / "run"))
        tf.train.Checkpoint(table=copy).read(path).run_restore_ops()
    assert contents(copy) == contents(table)


def test_a_snapshot_that_does_not_fit_changes_nothing(new_table):
    source, table = new_table(dtype="float16"), new_table(dtype="float16")
    SparseOptimizer("adam").step([(ones(1, 2), source)])
    saved, before = snapshots.snapshot(source), contents(table)
    with pytest.raises(ValueError, match="bfloat16"):
        snapshots.restore(new_table(dtype="bfloat16"), saved)
    for name in ("header", "keys", "rows", "state_keys", "state"):
        with pytest.raises(ValueError, match=r"\[(load|restore)\]"):
            snapshots.restore(table, saved | {name: saved[name][:-1]})
    assert contents(table) == before
    SparseOptimizer("adagrad").add([table])
    with pytest.warns(UserWarning, match="another optimizer"):
        snapshots.restore(table, saved)
    np.testing.assert_array_equal(table.get([1, 2]), source.get([1, 2]))


def test_no_input_crashes_the_raw_ops(new_table, rng):
    table, raw = new_table(2, padding_idx=0, max_rows=5), ops.raw
    optimizer = SparseOptimizer("sgd")
    optimizer.add([table])

    def tensor(dtype, good):
        if rng.random() < 0.8:
            return np.array(good, dtype)
        shape = rng.integers(4, size=rng.integers(4))
        odd = [-(2**63), 2**63 - 1] if dtype == np.int64 else [np.nan, np.inf]
        return np.asarray(rng.choice(np.array([-1, 0, 1, 2, 3, *odd], dtype), shape))

    def pick(good, *others):
        return good if rng.random() < 0.9 else others[rng.integers(len(others))]

    def call(kind):
        number, ids = pick(table._shared.id, 0, -1), tensor(np.int64, [1, 0, 3])
        like, rows = tensor(np.float32, np.empty((0, 2))), tensor(np.float32, np.ones((3, 2)))
        common = {"mode": pick("insert", "find", "preview"), "threads": pick(0, -1, 2**62)}
        bags = [tensor(np.int64, [0, 0, 1, 3]), [tensor(np.float32, [1] * 3)] * pick(1, 0, 2)]
        pooled = {"table": number, "pooling": pick("mean", "sum"), **common}
        split = tensor(np.int64, [[], [0, -1], [-1, 2, 0]][rng.integers(3)])
        gradients = [[table.handle()] * pick(1, 2), [ids], [rows], [split]]
        targets = {"tables": pick([number], [], [number] * 2), "targets": pick([0], [], [1], [-1])}
        targets["parts"] = pick([0], [], [1], [-1], [2**62])
        if kind == 0:
            raw.keyrow_lookup(table.handle(), like, ids, table=number, **common)
        elif kind == 1:
            raw.keyrow_pooled_lookup(table.handle(), like, ids, *bags, **pooled)
        elif kind == 2:
            raw.keyrow_pooled_lookup_gradient(rows, like, ids, *bags, of_weights=1, **pooled)
        elif kind == 3:
            raw.keyrow_gradient_norms(*gradients, **targets)
        elif kind == 4:
            like, ids = tensor(np.float32, np.empty((0, 2, 2))), tensor(np.int64, [[1, 0], [3, 1]])
            tables = [number] * pick(2, 0, 1, 3)
            raw.keyrow_column_lookup([table.handle()] * 2, like, ids, tables=tables, **common)
        else:
            values = tensor(np.float32, 1), tensor(np.float64, [0.1, 0, 0])
            rule = pick("sgd", "", "ftrl")
            raw.keyrow_step(*gradients, *values, rule=rule, owner=optimizer._id, **targets)

    outcomes = set()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        for kind in list(range(6)) * 300:
            try:
                call(kind)
                outcomes.add((kind, "done"))
            except (tf.errors.InvalidArgumentError, tf.errors.NotFoundError):
                outcomes.add((kind, "refused"))
    assert len(outcomes) == 12
    assert np.isfinite(table.get(table.keys())).all()
