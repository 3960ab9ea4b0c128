import copy
import pickle
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras_twins import BATCH, DIM, KEYS, ROWS, fit, keyrow_model, model_around, samples

import keyrow as kr
import keyrow.keras as kk

pytestmark = pytest.mark.cpu_engine

INDICES, LABELS = samples(6, every_key=False)
FIRST, SECOND = ((INDICES[s], LABELS[s]) for s in (slice(3 * BATCH), slice(3 * BATCH, None)))


def compiled(**options):
    """Saved after three batches, it is between two updates, with keys that wait for a row."""
    model = model_around(kk.Embedding(DIM, name="items", min_count=3, max_rows=4, dtype="bfloat16"))
    options = {"gradient_accumulation_steps": 2, "use_ema": True, "ema_momentum": 0.5} | options
    model.compile(
        kk.Combined(kk.Adam(0.1), keras.optimizers.Adam(), **options), "mse", run_eagerly=True
    )
    return model


def train(model, data):
    for first in range(0, len(data[0]), BATCH):
        model.train_on_batch(KEYS[data[0][first : first + BATCH]], data[1][first : first + BATCH])


def final_bits(model):
    train(model, SECOND)
    model.optimizer.finalize_variable_values(model.trainable_weights)
    table = model.get_layer("items").table
    arrays = (table.keys(), table.get(KEYS), *model.get_layer("top").get_weights())
    return [array.tolist() for array in arrays]


def built():
    model = compiled()
    model.optimizer.build(model.trainable_variables)
    return model


def through_a_keras_file(model, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras")


def through_a_weights_file(model, folder):
    model.save_weights(folder / "model.weights.h5")
    (other := built()).load_weights(folder / "model.weights.h5")
    return other


def through_a_manager(model, folder):
    other = built()
    saving, loading = (tf.train.Checkpoint(model=m, optimizer=m.optimizer) for m in (model, other))
    tf.train.CheckpointManager(saving, folder, 1).save()
    assert tf.train.CheckpointManager(loading, folder, 1).restore_or_initialize()
    return other


def through_a_deferred_restore(model, folder):
    path = tf.train.Checkpoint(model=model, optimizer=model.optimizer).save(folder / "saved")
    (root := tf.train.Checkpoint()).restore(path).expect_partial()
    root.model = other = compiled()
    root.optimizer = other.optimizer
    return other


def through_keyrow(model, folder):
    kk.save(folder, model, model.optimizer, extra={"epoch": 1})
    other = compiled()
    assert kk.load(folder, other, other.optimizer).extra == {"epoch": 1}
    return other


def half_trained():
    keras.utils.set_random_seed(0)
    train(model := compiled(), FIRST)
    return model


@pytest.fixture(scope="module")
def original():
    return half_trained()


@pytest.fixture(scope="module")
def expected():
    return final_bits(half_trained())


@pytest.mark.parametrize(
    "copy_of",
    [
        through_a_keras_file,
        through_a_weights_file,
        through_a_manager,
        through_a_deferred_restore,
        through_keyrow,
        pytest.param(lambda model, _: pickle.loads(pickle.dumps(model)), id="pickle"),
        pytest.param(lambda model, _: copy.deepcopy(model), id="deepcopy"),
    ],
)
def test_training_goes_on_with_the_same_bits(copy_of, original, expected, tmp_path):
    assert final_bits(copy_of(original, tmp_path)) == expected


def test_callbacks_back_up_and_save(tmp_path):
    class Crash(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == 1:
                raise InterruptedError

    def run(seed, *callbacks):
        keras.utils.set_random_seed(seed)
        fit(model := compiled(use_ema=False), *FIRST, epochs=2, callbacks=list(callbacks))
        return model

    whole = run(0, keras.callbacks.ModelCheckpoint(tmp_path / "last.keras"))
    with pytest.raises(InterruptedError):
        run(0, keras.callbacks.BackupAndRestore(tmp_path / "backup"), Crash())
    resumed = run(1, keras.callbacks.BackupAndRestore(tmp_path / "backup"))
    saved = keras.saving.load_model(tmp_path / "last.keras")
    assert final_bits(whole) == final_bits(resumed) == final_bits(saved)


def test_weights_carry_the_rows(tmp_path):
    model = keyrow_model()
    table = model.get_layer("items").table
    np.savez(tmp_path / "weights.npz", *model.get_weights())
    weights = list(np.load(tmp_path / "weights.npz").values())
    clone = keras.models.clone_model(model)
    assert len(clone.get_layer("items").table) == 0
    for ours, theirs in zip(clone.weights, model.weights, strict=True):
        ours.assign(theirs)
    table.set([1, KEYS[0]], np.ones((2, DIM)))
    for other in (weights[0] / 2, ROWS):
        with pytest.raises(ValueError, match=r"table\.set"):
            model.set_weights([other, *weights[1:]])
    model.set_weights(weights)
    for restored in (table, clone.get_layer("items").table):
        assert restored.keys().tolist() == sorted(KEYS)
        np.testing.assert_array_equal(restored.get(KEYS), ROWS)


def test_weights_of_another_kind_are_refused(tmp_path):
    keyrow_model().save_weights(tmp_path / "a.weights.h5")
    with pytest.raises(ValueError, match="4 x float32"):
        keyrow_model(dtype="float16").load_weights(tmp_path / "a.weights.h5")


@keras.saving.register_keras_serializable("tests")
class Scaled(kk.EmbeddingBag):
    def build(self, input_shape):
        self.scale = self.add_weight(shape=(), initializer="random_normal")

    def call(self, ids, training=None):
        return self.scale * super().call(ids, training=training)


@keras.saving.register_keras_serializable("tests")
class Subclassed(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.bags = [Scaled(DIM, init=kr.Normal(), padding_idx=0), kk.EmbeddingBag(DIM, "sum")]
        self.top = keras.Sequential([keras.layers.Dropout(0.5), keras.layers.Dense(1)])

    def call(self, ids):
        return self.top(self.bags[0](ids) + self.bags[1](ids))


@pytest.fixture(scope="module")
def subclassed():
    model = Subclassed()
    model.compile(kk.Combined(kk.Adagrad(0.5), keras.optimizers.SGD()), "mse")
    model.fit(KEYS[INDICES], LABELS, verbose=0)
    return model


def test_a_subclassed_model_loads(subclassed, tmp_path):
    ids, other = KEYS[INDICES], Subclassed()
    kk.save(tmp_path, subclassed)
    with pytest.raises(ValueError, match="not built"):
        kk.load(tmp_path, other)
    other(ids)
    kk.load(tmp_path, other)
    for model in (other, through_a_keras_file(subclassed, tmp_path)):
        np.testing.assert_array_equal(model(ids), subclassed(ids))
    saved = kr.arrays.load(tmp_path)
    assert list(saved.tables) == ["bags.0.table", "bags.1.table"]
    assert "top.dense.kernel" in saved.arrays


def test_automatic_names_match_and_differences_are_reported(tmp_path):
    def make(mode="sum", units=1):
        ids = keras.Input((3,), dtype="int64")
        bags = kk.EmbeddingBag(DIM, mode)(ids) + kk.EmbeddingBag(DIM)(ids)
        return keras.Model(ids, keras.layers.Dense(units)(bags))

    ids, model, other = KEYS[INDICES], make(), make()
    kk.save(tmp_path, model)
    model(ids, training=True)
    kk.save(tmp_path, model, incremental=True)
    kk.load(tmp_path, other)
    np.testing.assert_array_equal(other(ids), model(ids))
    for wrong, message in ((make("mean"), "pooling='mean'"), (make(units=2), "dense.kernel")):
        with pytest.raises(ValueError, match=message):
            kk.load(tmp_path, wrong)
        assert len(wrong.layers[1].table) == 0
    assert kk.load(tmp_path, wrong, strict=False).missing == ["dense.kernel", "dense.bias"]
    assert len(wrong.layers[1].table) > 0


@pytest.mark.parametrize("in_collection", [False, True])
def test_tables_cross_frameworks_with_their_state(in_collection, tmp_path):
    torch = pytest.importorskip("torch")
    random, name = np.random.default_rng(0), "user" if in_collection else "table"
    batches = [(random.integers(0, 3 + 2 * step, (4, 2)), step + 1.0) for step in range(6)]

    def in_torch():
        collection = kr.nn.EmbeddingBagCollection([kr.TableConfig(name, 3, pooling="mean")])
        model = torch.nn.ModuleDict(
            {"sparse": collection if in_collection else kr.nn.EmbeddingBag(3)}
        )
        return model, kr.optim.AdamW(model, 0.125, eps=1e-7)

    def torch_steps(model, optimizer, part):
        for ids, slope in part:
            ids = torch.tensor(ids)
            features = kr.KeyedJaggedTensor([name], ids.reshape(-1), lengths=torch.full((4,), 2))
            pooled = model.sparse(features).values() if in_collection else model.sparse(ids)
            (slope * pooled.sum()).backward()
            optimizer.step()

    whole, last = in_torch(), in_torch()
    torch_steps(*whole, batches[:2])
    kr.save(tmp_path / "torch", *whole)
    torch_steps(*whole, batches[2:])

    layer, optimizer = kk.EmbeddingBag(3, table_name=name), kk.AdamW(0.125)
    kk.load(tmp_path / "torch", {f"sparse.{name}": layer}, optimizer)
    for ids, slope in batches[2:4]:
        with tf.GradientTape() as tape:
            loss = slope * tf.reduce_sum(layer(ids, training=True))
        optimizer.apply(tape.gradient(loss, layer.weights), layer.weights)
    kk.save(tmp_path / "keras", {"sparse": layer}, optimizer)

    kr.load(tmp_path / "keras", *last)
    torch_steps(*last, batches[4:])
    for key, value in whole[0].state_dict().items():
        torch.testing.assert_close(last[0].state_dict()[key].clone(), value.clone())


SERVE = """
import sys
sys.modules["keyrow"] = sys.modules["keras"] = None
import numpy as np, tensorflow as tf
folder = sys.argv[1]
ids = np.load(folder + "/ids.npy")
inputs = {"ids": ids, "bags": tf.ragged.constant([ids[0, :2], [], *ids[2:]], tf.int64)}
inputs["word"] = tf.constant([["b"]] * len(ids))
for name, given in (("functional", inputs), ("subclassed", ids)):
    loaded = tf.saved_model.load(f"{folder}/{name}")
    np.save(f"{folder}/{name}.npy", loaded.serve(given))
"""


def test_a_frozen_model_runs_without_keyrow(subclassed, tmp_path):
    inputs = {
        "ids": keras.Input((3,), dtype="int64", name="ids"),
        "bags": keras.Input((None,), dtype="int64", ragged=True, name="bags"),
        "word": keras.Input((1,), dtype="string", name="word"),
    }
    items, bags = kk.Embedding(DIM, padding_idx=0), kk.EmbeddingBag(DIM, dtype="float16")
    word = keras.layers.StringLookup(vocabulary=["a", "b"])(inputs["word"])
    parts = [keras.layers.GlobalAveragePooling1D()(items(inputs["ids"])), bags(inputs["bags"])]
    parts += [bags(word), kk.EmbeddingBag(DIM, trainable=False)(inputs["ids"])]
    joined = keras.layers.Lambda(lambda x: tf.concat(x, 1), (4 * DIM,))(parts)
    model = keras.Model(inputs, keras.layers.Dense(1)(joined))
    items.table.set(KEYS[:4], ROWS[:4])
    bags.table.set([2, *KEYS[:2]], ROWS[:3])
    ids = np.array([[2**62, 2**63 - 1, 0], [5, -(2**63), 2**62 + 2], [2**62 + 1, 2**63 - 1, -7]])
    given = {"ids": ids, "bags": tf.ragged.constant([ids[0, :2], [], ids[2]], tf.int64)}
    given = {**given, "ids": tf.constant(ids), "word": tf.constant([["b"]] * 3)}
    expected = {"functional": model(given), "subclassed": subclassed(ids)}

    frozen = kk.freeze(model)
    items.table.erase(KEYS)
    model.layers[-1].bias.assign([9.0])
    np.testing.assert_allclose(frozen(given), expected["functional"], atol=1e-6)
    frozen.export(tmp_path / "functional", verbose=False)
    kk.freeze(subclassed).export(tmp_path / "subclassed", verbose=False)
    np.save(tmp_path / "ids.npy", ids)
    subprocess.run([sys.executable, "-c", SERVE, tmp_path], check=True, timeout=300)
    for name, values in expected.items():
        np.testing.assert_allclose(np.load(tmp_path / f"{name}.npy"), values, atol=1e-6)


def test_frozen_rows_are_not_in_the_graph(tmp_path):
    model = keyrow_model()
    model.get_layer("items").table.lookup(np.arange(100_000))
    kk.freeze(model).export(tmp_path, verbose=False)
    assert (tmp_path / "saved_model.pb").stat().st_size < 100_000


def test_what_cannot_be_exported_says_what_to_do(tmp_path):
    with pytest.raises(ValueError, match="freeze"):
        keyrow_model().export(tmp_path, verbose=False)
    with pytest.raises(ValueError, match="freeze"):
        tf.saved_model.save(keyrow_model(), tmp_path)
    assert not (tmp_path / "saved_model.pb").exists()
    with pytest.raises(ValueError, match="hash_keys"):
        kk.freeze(keras.Sequential([keras.Input((1,), dtype="string"), kk.Embedding(2)]))
