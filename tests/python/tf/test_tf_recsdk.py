"""`keyrow.tf` in one process."""

import gc
import time
import weakref

import numpy as np
import pytest
import tensorflow as tf2
import tensorflow.compat.v1 as tf
from recsdk_models import Model, adamw

import keyrow as kr
import keyrow.tf as mxrec

pytestmark = pytest.mark.cpu_engine

GOLDEN = {0.5: 0.9899600002, -0.25: 0.9872570315, 0.0: 0.9851587482}


@pytest.fixture
def session():
    with tf.Graph().as_default(), tf.Session() as opened:
        yield opened


@pytest.fixture
def eager():
    yield
    tf.reset_default_graph()


def ones(name="item", **options):
    return mxrec.get_embedding_table(name, 2, 1, tf.ones_initializer(), **options)


class Trainer:
    """The gradient of each id is the fed number."""

    def __init__(self, session, table, **values):
        self.ids, self.gradient = tf.placeholder(tf.int64), tf.placeholder_with_default(1.0, [])
        self.rows = mxrec.embedding_lookup(table, self.ids)
        self.step = mxrec.AdamWOptimizer(**values).minimize(
            tf.reduce_sum(self.rows * self.gradient)
        )
        self.session = session

    def __call__(self, ids, gradient=1.0):
        self.session.run(self.step, {self.ids: ids, self.gradient: gradient})


def test_golden_values_beside_a_dense_optimizer_and_its_saver(session, tmp_path):
    table, dense = ones(), tf.get_variable("dense", initializer=1.0)
    train = Trainer(session, table)
    dense_step = tf.train.AdamOptimizer().minimize(tf.reduce_sum(train.rows) * dense)
    saver = tf.train.Saver()
    session.run([tf.global_variables_initializer(), mxrec.get_init_hashtable_op()])
    session.run([train.rows, dense_step], {train.ids: [1, 2]})
    assert len(table) == 0
    for gradient, value in GOLDEN.items():
        train([[-1]], gradient)
        np.testing.assert_allclose(table.get(-1), value, atol=2e-7)
    saver.restore(session, saver.save(session, str(tmp_path / "dense")))
    with tf.Session() as second:
        second.run(mxrec.get_init_hashtable_op())
        assert (second.run(train.rows, {train.ids: -1}) == table.get(-1)).all()
    assert train.step.name == "AdamWOptimizer"


@pytest.mark.parametrize("wrap", [lambda step: step, tf2.function])
def test_golden_values_in_tensorflow_2(eager, wrap, tmp_path):
    optimizer, steps = mxrec.AdamWOptimizer(lambda: 0.01), tf2.Variable(0)

    @wrap
    def step(gradient):
        def loss():
            return tf.reduce_sum(mxrec.embedding_lookup(ones(max_cold_secs=99), ["a"])) * gradient

        optimizer.minimize(loss, steps)
        return mxrec.embedding_lookup(ones(max_cold_secs=99), ["a", "b"], training=False)

    for gradient, value in GOLDEN.items():
        np.testing.assert_allclose(step(tf.constant(gradient))[:, 0], [value, 0], atol=2e-7)
    path = mxrec.EmbeddingTableSaver(mxrec.get_existing_tables()).save(None, tmp_path, steps)
    assert path == str(tmp_path / "3")
    assert kr.arrays.load(path).tables["item"].keys() == mxrec.hash_keys(["a"]).numpy()


@pytest.mark.parametrize(
    ("change", "factor"),
    [
        (lambda g: g, 1),
        (lambda g: g * 0.5, 0.5),
        (lambda g: 0.5 * g, 0.5),
        (lambda g: tf.constant(0.5) * g, 0.5),
        (lambda g: tf.clip_by_value(g, -1, 1) / tf.constant(2), 0.25),
        (lambda g: tf.clip_by_norm(g, 1), 24**-0.5),
        (lambda g: tf.clip_by_global_norm([g, None], 1)[0][0], 24**-0.5),
    ],
)
def test_changed_gradients_of_several_lookups_give_one_update(session, change, factor):
    table, unused, _never_read = ones(), ones("unused"), ones("never read")
    mxrec.embedding_lookup(unused, [1])
    loss = 2 * sum(tf.reduce_sum(mxrec.embedding_lookup(table, ids)) for ids in ([5, 5], 5))
    sparse = mxrec.get_sparse_embedding()
    gradient, none = tf.gradients(loss, sparse)
    pairs = zip([change(gradient), none], sparse, strict=True)
    session.run(mxrec.AdamWOptimizer(0.5, epsilon=0.9).apply_gradients(pairs))
    np.testing.assert_allclose(table.get(5), adamw(1, [6 * factor], 0.5, eps=0.9), atol=1e-6)
    assert len(unused) == 0


def test_other_slices_get_no_operators():
    with pytest.raises(TypeError):
        tf.IndexedSlices(tf.ones((1, 2)), tf.constant([0]), tf.constant([3, 2])) * 0.5


def test_a_monitored_session_with_a_schedule(tmp_path):
    with tf.Graph().as_default():
        table, steps = ones(), tf.train.get_or_create_global_step()
        rate = tf.train.piecewise_constant(steps, [0], [0.0, 0.5])
        loss = tf.reduce_sum(mxrec.embedding_lookup(table, [3]))
        step = mxrec.AdamWOptimizer(rate, weight_decay=0, name="my optimizer").minimize(loss, steps)
        with tf.train.MonitoredTrainingSession(checkpoint_dir=str(tmp_path)) as session:
            session.run(step)
            session.run(step)
            path = mxrec.EmbeddingTableSaver([table]).save(session, tmp_path, steps)
    assert path == str(tmp_path / "2")
    np.testing.assert_allclose(table.get(3), 0.5, atol=1e-6)


@pytest.mark.parametrize(
    "values",
    [
        {"learning_rate": 10.1},
        {"learning_rate": "fast"},
        {"learning_rate": float("nan")},
        {"weight_decay": -0.1},
        {"beta_1": 1},
        {"beta_2": tf.constant(1.0)},
        {"epsilon": tf.constant([0.1, 0.1])},
        {"name": ""},
        {"name": "n" * 129},
        {"name": 1},
    ],
)
def test_bad_optimizer_values(values):
    with pytest.raises(ValueError, match=next(iter(values))):
        mxrec.AdamWOptimizer(**values)


def test_bad_steps_change_nothing(session):
    table, beta, dense = ones(), tf.placeholder(tf.float32, []), tf.Variable([1.0])
    train = Trainer(session, table, beta_1=beta)
    with pytest.raises(tf.errors.InvalidArgumentError, match="beta_1"):
        session.run(train.step, {train.ids: [1], beta: 1})
    with pytest.raises(ValueError, match="learning_rate"):
        Trainer(session, table, learning_rate=lambda: 11)
    optimizer = mxrec.AdamWOptimizer()
    for pair in [(tf.ones(1), dense), (tf.ones((1, 2)), table.anchor)]:
        with pytest.raises(NotImplementedError):
            optimizer.apply_gradients([pair])
    with pytest.raises(ValueError, match="no table has a gradient"):
        optimizer.apply_gradients([(None, table.anchor)])
    assert len(table) == 0


def test_a_graph_has_its_own_tables_and_frees_them():
    with tf.Graph().as_default():
        first = ones()
        assert ones() is first
        with pytest.raises(ValueError, match="min_used_times = 1, and is now asked for with 2"):
            ones(min_used_times=2)
        with tf.Graph().as_default():
            assert mxrec.get_existing_tables() == []
            assert ones() is not first
        assert mxrec.get_existing_tables() == [first]
    first = weakref.ref(first)
    gc.collect()
    assert first() is None


@pytest.mark.parametrize(
    "arguments",
    [
        {"name": 1},
        {"dimension": 0},
        {"device_vocabulary_size": 0},
        {"device_vocabulary_size": "100"},
        {"key_dtype": tf.int32},
        {"value_dtype": tf.float16},
        {"distribution_strategy": "DP"},
        {"min_used_times": -1},
        {"max_cold_secs": -1},
        {"initializer": "zeros"},
        {"initializer": tf.glorot_uniform_initializer()},
        {"initializer": tf.constant_initializer([1, 2])},
        {"initializer": type("Ones", (tf.ones_initializer,), {"__module__": "mine"})()},
    ],
)
def test_bad_table_arguments(session, arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))[:3]):
        mxrec.get_embedding_table(
            **{"name": "t", "dimension": 2, "device_vocabulary_size": 1, **arguments}
        )
    assert mxrec.get_existing_tables() == []


@pytest.mark.parametrize(
    "initializer",
    [
        tf.random_normal_initializer(seed=0),
        tf.truncated_normal_initializer(1, 0.5, seed=0),
        tf.random_uniform_initializer(seed=0),
        tf.constant_initializer(2),
        tf2.random_normal_initializer(seed=0),
        tf2.random_uniform_initializer(-1, 3, seed=0),
        tf2.zeros_initializer(),
        tf2.keras.initializers.TruncatedNormal(seed=0),
        tf2.keras.initializers.Constant(0.5),
    ],
)
def test_first_values_are_distributed_as_tensorflows(eager, initializer):
    table = mxrec.get_embedding_table("t", 50, 1, initializer)
    ours, theirs = mxrec.embedding_lookup(table, range(1000)), initializer((1000, 50))
    quantiles = [np.quantile(values, [0.03, 0.3, 0.5, 0.97]) for values in (ours, theirs)]
    np.testing.assert_allclose(*quantiles, atol=0.07 * np.std(theirs))


def test_the_global_seed_decides_first_values():
    def seed_of(global_seed):
        with tf.Graph().as_default():
            tf.set_random_seed(global_seed)
            make = tf2.keras.initializers.RandomNormal
            [table] = {mxrec.get_embedding_table("t", 2, 1, make()) for _ in range(2)}
            return table.config.seed

    assert seed_of(1) == seed_of(1) != seed_of(2)
    assert seed_of(None) != seed_of(None)


def test_min_used_times(session):
    table = ones(min_used_times=3)
    train = Trainer(session, table)
    train([1, 1, 2])
    assert not session.run(train.rows, {train.ids: [1, 2, 2]}).any()
    train([1, 2])
    assert table.keys().tolist() == [1]


def test_a_save_removes_cold_keys_by_the_clock(session, tmp_path):
    def seconds_later(table, seconds):
        times = table._times
        times.set(times.keys(), times.get(times.keys()) - [0, seconds])

    table = ones(max_cold_secs=1000, min_used_times=2)
    train, saver = Trainer(session, table), mxrec.EmbeddingTableSaver([table])
    train([1, 1, 2, 2, 3, 3, 4])
    table.set([5], [[1, 1]])
    noted = table._times.get(1).astype(float) @ [4096, 1]
    assert time.time() - 300 < noted <= time.time() + 0.01
    seconds_later(table, 600)
    train([1])
    session.run(train.rows, {train.ids: [2, 9]})
    saver.save(session, tmp_path, 1)
    assert table.keys().tolist() == [1, 2, 3, 5]
    with tf.Graph().as_default(), tf.Session() as later:
        table = ones(max_cold_secs=1000, min_used_times=2)
        saver = mxrec.EmbeddingTableSaver([table])
        saver.load(later, tmp_path, 1)
        seconds_later(table, 600)
        saved = kr.arrays.load(saver.save(later, tmp_path, 2)).tables["item"]
        Trainer(later, table)([4])  # Its count has gone too.
        assert table.keys().tolist() == saved.keys().tolist() == [1, 2, 5]


@pytest.mark.parametrize("loads_first", [False, True])
def test_a_load_keeps_the_optimizers_state(session, tmp_path, loads_first):
    Trainer(session, ones())([7], 0.5)
    mxrec.EmbeddingTableSaver([ones(), ones("other")]).save(session, tmp_path, 1)
    with tf.Graph().as_default(), tf.Session() as later:
        train = None if loads_first else Trainer(later, ones())
        mxrec.EmbeddingTableSaver([ones()]).load(later, tmp_path, 1)
        (train or Trainer(later, ones()))([7], -0.25)
        np.testing.assert_allclose(ones().get(7), GOLDEN[-0.25], atol=2e-7)


def test_checkpoints_cross_to_pytorch_and_back(session, tmp_path):
    torch = pytest.importorskip("torch")
    train, saver = Trainer(session, ones()), mxrec.EmbeddingTableSaver([ones()])
    train([7], 0.5)
    tables = kr.nn.EmbeddingBagCollection([kr.TableConfig("item", 2)])
    optimizer = kr.optim.AdamW(tables)
    kr.load(saver.save(session, tmp_path, 1), tables, optimizer)
    ids = kr.KeyedJaggedTensor(["item"], torch.tensor([7]), lengths=torch.tensor([1]))
    (tables(ids).values().sum() * -0.25).backward()
    optimizer.step()
    kr.save(tmp_path / "torch", torch.nn.ModuleDict({"sparse": tables}), optimizer)
    saver.load(session, tmp_path / "torch")
    train([7], 0.0)
    np.testing.assert_allclose(ones().get(7), GOLDEN[0.0], atol=2e-7)


def test_bad_saves_and_loads_lose_nothing(session, tmp_path):
    model = Model()
    session.run(model.initializers)
    model.train(session, [1], [0])
    model.saver.save(session, tmp_path, 1)
    keys, other = model.tables[0].keys(), mxrec.EmbeddingTableSaver([model.tables[0], ones("new")])
    with pytest.raises(ValueError, match="'rare', which this save would delete"):
        other.save(session, tmp_path, 1)
    model.train(session, [2], [0])
    later = model.tables[0].keys()
    with pytest.raises(ValueError, match="no tables named 'new'"):
        other.load(session, tmp_path, 1)
    with pytest.raises(FileNotFoundError):
        model.saver.load(session, tmp_path, 2)
    with pytest.raises(TypeError, match="session"):
        model.saver.save(tmp_path, 1)
    with pytest.raises(ValueError, match="one or more tables"):
        mxrec.EmbeddingTableSaver([])
    assert model.tables[0].keys().tolist() == later.tolist() != keys.tolist()
    model.saver.load(session, tmp_path, 1)
    assert model.tables[0].keys().tolist() == keys.tolist()


def test_init_names_what_it_ignores(tmp_path):
    path = tmp_path / "job.toml"
    path.write_text('[mxrec]\nlog_level = "INFO"\n[mxrec.node]\nport = 1')
    with pytest.warns(UserWarning, match=r"mxrec\.log_level, mxrec\.node\.port"):
        mxrec.init(path)
    path.write_text("[")
    with pytest.raises(ValueError, match="not valid TOML"):
        mxrec.init(path)
    with pytest.raises(ValueError, match="timeout"):
        mxrec.init(timeout=0)
