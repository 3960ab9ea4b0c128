import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import callbacks as cb
from keras import optimizers as stock
from keras_twins import (
    KEYS,
    ROWS,
    fit,
    keyrow_model,
    samples,
    stock_model,
    train_twins,
    weights_of,
)

import keyrow as kr
import keyrow.keras as kk

pytestmark = pytest.mark.cpu_engine


def sgd(rate=0.1, **options):
    return kk.Combined(kk.SGD(rate), stock.SGD(rate), **options)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {}),
        ("SGD", {"weight_decay": 0.5}),
        ("Adagrad", {}),
        ("Adagrad", {"initial_accumulator_value": 0.5, "weight_decay": 0.5}),
        ("Adam", {}),
        ("Adam", {"beta_1": 0.5, "beta_2": 0.6, "amsgrad": True, "weight_decay": 0.5}),
        ("AdamW", {}),
        ("FTRL", {}),
        (
            "FTRL",
            {
                "initial_accumulator_value": 0.3,
                "l1_regularization_strength": 0.1,
                "l2_regularization_strength": 2.0,
                "beta": 1.0,
                "weight_decay": 0.5,
            },
        ),
    ],
)
def test_a_rule_is_that_of_keras(name, options):
    ours, theirs = getattr(kk, name), getattr(stock, name.replace("FTRL", "Ftrl"))
    optimizer = kk.Combined(ours(0.05, **options), theirs(0.05, **options))
    # Keras adds Adam's epsilon before the bias correction.
    atol = 2e-4 if "Adam" in name else 2e-5
    train_twins(optimizer, theirs(0.05, **options), samples(), atol=atol)
    ignored = {"name": None, "layers": None}
    assert ours().get_config() | ignored == theirs().get_config() | ignored


def test_rowwise_adagrad_has_one_accumulator_for_a_row():
    layer, optimizer = kk.Embedding(2), kk.RowwiseAdagrad(0.5)
    layer.table.set([9], [[1, 1]])
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(layer(np.array([9, 9]), training=True) * [1, 2])
    optimizer.apply(tape.gradient(loss, layer.trainable_weights), layer.trainable_weights)
    expected = 1 - 0.5 * np.array([[2, 4]]) / np.sqrt(0.1 + 10)
    np.testing.assert_allclose(layer.table.get([9]), expected, rtol=1e-6)


SCHEDULE = stock.schedules.ExponentialDecay(0.2, 1, 0.7)
OPTIONS = [
    {"clipnorm": 0.3},
    {"global_clipnorm": 0.3},
    {"global_clipnorm": 1e3},
    {"loss_scale_factor": 64.0, "global_clipnorm": 0.3},
    {"gradient_accumulation_steps": 3},
    {"gradient_accumulation_steps": 2, "clipnorm": 0.3},
    {"gradient_accumulation_steps": 2, "global_clipnorm": 0.3},
    {"use_ema": True, "ema_momentum": 0.7},
    {"use_ema": True, "ema_momentum": 0.7, "ema_overwrite_frequency": 3},
    {"use_ema": True, "ema_overwrite_frequency": 2, "gradient_accumulation_steps": 2},
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_an_option_acts_as_in_keras(options):
    optimizer, data = sgd(SCHEDULE, **options), samples(7, every_key=False)
    _, twin = train_twins(optimizer, stock.SGD(SCHEDULE, **options), data)
    assert int(optimizer.iterations) == int(twin.optimizer.iterations)


@pytest.mark.parametrize("given_to", ["tables", "dense", "both"])
def test_the_norm_is_global_whichever_optimizer_is_told(given_to):
    options = {"global_clipnorm": 0.3, "gradient_accumulation_steps": 2, "loss_scale_factor": 8.0}
    optimizer = kk.Combined(
        kk.SGD(0.1, **({} if given_to == "dense" else options)),
        stock.SGD(0.1, **({} if given_to == "tables" else options)),
    )
    train_twins(optimizer, stock.SGD(0.1, **options), samples())


def test_all_options_at_once_in_a_graph():
    options = {"global_clipnorm": 0.5, "gradient_accumulation_steps": 2, "use_ema": True}
    options |= {"ema_momentum": 0.5, "ema_overwrite_frequency": 3}
    ours, theirs = (
        stock.LossScaleOptimizer(inner, 2.0**10, 2)
        for inner in (sgd(SCHEDULE, **options), stock.SGD(SCHEDULE, **options))
    )
    data = samples(9, every_key=False)
    train_twins(ours, theirs, data, run_eagerly=False, steps_per_execution=2)
    assert float(ours.dynamic_scale) == float(theirs.dynamic_scale) == 2**14


def test_mixed_float16_scales_the_loss_and_skips_overflows():
    keras.config.set_dtype_policy("mixed_float16")
    try:
        model, twin = train_twins(sgd(0.05), stock.SGD(0.05), samples(8), atol=3e-3)
    finally:
        keras.config.set_dtype_policy("float32")
    assert float(model.optimizer.dynamic_scale) == float(twin.optimizer.dynamic_scale) < 2**15
    items = model.get_layer("items")
    assert (items.output.dtype, items.table.config.dtype) == ("float16", "float32")
    assert items.table.stats()["skipped_updates"] == 0


@pytest.mark.parametrize(
    "callback",
    [
        lambda: cb.LearningRateScheduler(lambda epoch, _: [0.0, 0.2, 0.05][epoch]),
        lambda: cb.ReduceLROnPlateau(factor=0.5, patience=1, min_delta=1e3),
        lambda: cb.EarlyStopping(min_delta=1e3, patience=1, restore_best_weights=True),
    ],
    ids=["scheduler", "plateau", "early_stopping"],
)
def test_a_callback_acts_as_in_keras(callback):
    fitting = {"epochs": 3, "validate": True}
    train_twins(sgd(), stock.SGD(0.1), samples(1), callbacks=lambda: [callback()], fitting=fitting)


@pytest.mark.parametrize("on_epoch", [False, True])
def test_moving_averages_are_swapped_in(on_epoch):
    options = {"use_ema": True, "ema_momentum": 0.8}
    train_twins(
        sgd(**options),
        stock.SGD(0.1, **options),
        samples(2, every_key=False),
        callbacks=lambda: [cb.SwapEMAWeights(on_epoch)],
        fitting={"epochs": 2, "validate": True},
    )


def test_averages_go_with_evicted_rows():
    layer, optimizer = kk.Embedding(2, max_rows=2), kk.SGD(1.0, use_ema=True)
    for key in range(6):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(layer(np.array([key]), training=True))
        optimizer.apply(tape.gradient(loss, layer.trainable_weights), layer.trainable_weights)
    assert sorted(optimizer.keyed_state()[0].contents()[0].numpy()) == [4, 5]
    optimizer.finalize_variable_values(layer.trainable_weights)
    assert layer.table.keys().tolist() == [4, 5]


def test_a_nan_stops_the_fit_and_spares_the_rows():
    model, (indices, labels) = keyrow_model(), samples(3)
    model.compile(sgd(), "mse", run_eagerly=True)
    with pytest.warns(RuntimeWarning, match="skipped updates"):
        fit(model, indices, labels * np.nan, callbacks=[cb.TerminateOnNaN()])
    assert int(model.optimizer.iterations) == 1
    np.testing.assert_array_equal(model.get_layer("items").table.get(KEYS), ROWS)


def test_setting_the_rate_keeps_the_ratio():
    optimizer = kk.Combined(stock.SGD(0.25), tables := kk.SGD(1.0))
    for rate in (0.5, 0.0, 0.125):
        optimizer.learning_rate = rate
        assert (float(optimizer.learning_rate), float(tables.learning_rate)) == (rate, 4 * rate)
    with pytest.raises(TypeError, match="schedule"):
        kk.Combined(kk.SGD(SCHEDULE), stock.SGD()).learning_rate = 0.1


@pytest.mark.parametrize("wrap", [lambda step: step, tf.function], ids=["eager", "graph"])
def test_a_custom_loop(wrap):
    indices, labels = samples(1)
    model, twin = keyrow_model(), stock_model()
    for m, ids, optimizer in ((model, KEYS[indices], sgd()), (twin, indices, stock.SGD(0.1))):

        @wrap
        def step(m=m, ids=ids, optimizer=optimizer):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((m(ids, training=True) - m(ids[::-1]) - labels) ** 2)
            gradients = tape.gradient(loss, m.trainable_variables)
            optimizer.apply_gradients(zip(gradients, m.trainable_variables, strict=True))

        step()
        step()
    np.testing.assert_allclose(weights_of(model), weights_of(twin), atol=1e-5)


def test_autograph_has_no_complaint_about_apply(caplog):
    layer, optimizer = kk.Embedding(1, init=kr.Constant()), kk.Combined(kk.SGD(1.0), stock.SGD())

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            rows = layer(tf.constant([3]), training=True)
        optimizer.build(layer.weights)
        optimizer.apply(tape.gradient(rows, layer.weights), layer.weights)
        optimizer.finalize_variable_values(layer.weights)

    step()
    assert layer.table.get(3) == -1
    assert "AutoGraph" not in caplog.text


@pytest.mark.parametrize("wrap", [lambda step: step, tf.function], ids=["eager", "graph"])
def test_a_penalty_on_all_weights_is_refused(wrap):
    model = keyrow_model()

    def gradients(penalized):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(KEYS.reshape(2, 3), training=True))
            loss += sum(tf.nn.l2_loss(weight) for weight in model.trainable_weights[penalized])
        return tape.gradient(loss, model.trainable_weights)

    with pytest.raises(ValueError, match="penalty on all weights"):
        wrap(lambda: gradients(slice(None)))()
    assert wrap(lambda: gradients(slice(1, None)))()[0].indices.numpy().tolist() == KEYS.tolist()


def test_a_frozen_layer_neither_changes_nor_grows():
    model, twin, (indices, labels) = keyrow_model(), stock_model(), samples(2)
    for trainable in (False, True):
        for m in (model, twin):
            m.get_layer("items").trainable = trainable
            # A frozen table needs no optimizer of ours.
            m.compile(
                sgd() if trainable and m is model else stock.SGD(0.1), "mse", run_eagerly=True
            )
            fit(m, indices, labels)
        np.testing.assert_allclose(weights_of(model), weights_of(twin), atol=1e-5)
        model(np.array([[1, 2, 3]]), training=True)
        assert len(model.get_layer("items").table) == len(KEYS) + 3 * trainable


def test_layers_choose_their_optimizer_and_their_decay():
    layers = [kk.Embedding(1, name=name) for name in ("wide", "deep", "plain")]
    weights = [layer.anchor for layer in layers]
    optimizer = kk.Combined(kk.SGD(0.5, weight_decay=0.5), kk.SGD(0.25, layers=layers[:1]))
    optimizer.exclude_from_weight_decay(layers[2].weights)
    with tf.GradientTape() as tape:
        for layer in layers:
            layer.table.set([3], [[8]])
        loss = sum(layer(np.array([3]), training=True) for layer in layers)
    optimizer.apply(tape.gradient(loss, weights), weights)
    assert [layer.table.get(3).item() for layer in layers] == [7.75, 5.5, 7.5]
    copy = stock.deserialize(stock.serialize(optimizer))
    assert [part.layers for part in copy.table_optimizers()] == [None, ["wide"]]
    with pytest.raises(ValueError, match="has 2 optimizers"):
        kk.Combined(kk.SGD(), kk.Adam()).build(weights)
    with pytest.warns(UserWarning, match="no trainable table is named.*wild"):
        kk.Combined(kk.SGD(), kk.Adam(layers="wild")).build(weights)


@keras.saving.register_keras_serializable("tests")
class TwoBags(keras.Model):
    def __init__(self, bag_name=None, **options):
        super().__init__(**options)
        self.bag_name = bag_name
        self.bags = [kk.EmbeddingBag(1, init=kr.Constant(), name=bag_name) for _ in range(2)]

    def get_config(self):
        return {"bag_name": self.bag_name}

    def call(self, ids, training=None):
        return sum(bag(ids, training=training) for bag in self.bags)


@pytest.mark.parametrize("bag_name", [None, "items"], ids=["automatic", "duplicate"])
def test_a_layer_keeps_its_optimizer_whatever_its_name(bag_name, tmp_path):
    def rows_after_a_step(model, key):
        model.train_on_batch(np.array([[key]]), np.ones((1, 1)))
        return [bag.table.get(key).item() for bag in model.bags]

    model = TwoBags(bag_name=bag_name)
    optimizer = kk.Combined(kk.SGD(0.5), kk.SGD(0.25, layers=model.bags[1]))
    model.compile(optimizer, "mse", run_eagerly=True)
    assert rows_after_a_step(model, 1) == [1, 0.5]
    model.save(tmp_path / "model.keras")
    assert rows_after_a_step(keras.saving.load_model(tmp_path / "model.keras"), 2) == [1, 0.5]


def test_a_config_finds_its_layers_by_name_in_any_order():
    def rules_after_build(optimizer, names):
        layers = [kk.Embedding(1, name=name) for name in names]
        optimizer.build([layer.anchor for layer in layers])
        return [layer.table.rule for layer in layers]

    optimizer = kk.Combined(kk.SGD(), kk.FTRL(layers="field_1"))
    assert rules_after_build(optimizer, ["field_1", "field_2"]) == ["ftrl", "sgd"]
    copy = stock.deserialize(stock.serialize(optimizer))
    assert rules_after_build(copy, ["field_2", "field_1"]) == ["sgd", "ftrl"]


@pytest.mark.parametrize("eagerly", [False, True])
@pytest.mark.parametrize(
    "make", [lambda: "adam", kk.Adam, lambda: stock.LossScaleOptimizer(stock.SGD(), 1.0)]
)
def test_without_combined_the_first_step_says_what_to_write(make, eagerly):
    model = keyrow_model()
    before = weights_of(model)
    model.compile(make(), "mse", run_eagerly=eagerly)
    with pytest.raises(ValueError, match=r"model.compile\(kk.Combined\(kk.Adam\(\), keras.optim"):
        fit(model, *samples(1))
    np.testing.assert_array_equal(weights_of(model), before)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: kk.Adam(clipvalue=1.0), ValueError, "clipped by value"),
        (lambda: sgd(clipvalue=1.0), ValueError, "clipped by value"),
        (lambda: sgd(weight_decay=1.0), TypeError, "give weight_decay to"),
        (lambda: kk.Adam(lr=1.0), ValueError, "not recognized"),
        (lambda: kk.Adam(beta_1=1.0), ValueError, r"must lie in \[0, 1\)"),
        (lambda: kk.SGD(-1.0), ValueError, "not negative"),
        (lambda: kk.SGD(momentum=0.9), ValueError, "momentum must be 0"),
        (lambda: kk.FTRL(learning_rate_power=-1), ValueError, "must be -0.5"),
        (lambda: kk.Combined(stock.SGD(), stock.SGD()), ValueError, "optimizers for tables"),
        (lambda: kk.Combined(kk.SGD(), sgd()), TypeError, "plain optimizers"),
        (
            lambda: kk.Combined(kk.SGD(global_clipnorm=1), stock.SGD(global_clipnorm=2)),
            ValueError,
            "must agree on global_clipnorm",
        ),
    ],
)
def test_no_argument_is_ignored(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_workers_that_would_drift_apart_are_refused():
    with tf.distribute.MultiWorkerMirroredStrategy().scope():
        layer = kk.Embedding(2)
        with pytest.raises(ValueError, match="drift apart"):
            layer(np.array([1]), training=True)
    assert len(layer.table) == 0


@pytest.mark.parametrize(
    ("name", "ours", "theirs"),
    [
        ("SGD", {}, {}),
        ("Adagrad", {}, {"initial_accumulator_value": 0.1, "eps": 1e-7}),
        ("RowwiseAdagrad", {}, {"initial_accumulator_value": 0.1, "eps": 1e-7}),
        ("Adam", {}, {"eps": 1e-7}),
        ("AdamW", {}, {"eps": 1e-7}),
        ("FTRL", {"initial_accumulator_value": 0.0, "beta": 1.0}, {}),
    ],
)
def test_pytorch_agrees_with_admission_eviction_and_accumulation(name, ours, theirs):
    torch = pytest.importorskip("torch")
    options = {"seed": 5, "min_count": 2, "max_rows": 6, "eviction": "lfu", "padding_idx": 0}
    layer, module = kk.EmbeddingBag(3, **options), kr.nn.EmbeddingBag(3, **options)
    optimizer = getattr(kk, name)(0.125, gradient_accumulation_steps=2, **ours)
    peer, random = getattr(kr.optim, name)(module, 0.125, **theirs), np.random.default_rng(0)
    for step in range(12):
        ids, slope = random.integers(0, 14, (3, 2)), random.normal(size=(3, 3)).astype("f4")
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(layer(ids, training=True) * slope)
        optimizer.apply(tape.gradient(loss, layer.weights), layer.weights)
        (module(torch.tensor(ids)) * torch.tensor(slope) / 2).sum().backward()
        if step % 2:
            peer.step()
    keys = layer.table.keys()
    assert keys.tolist() == module.table.keys().tolist()
    assert layer.table.stats()["evictions"] > 0
    np.testing.assert_allclose(layer.table.get(keys), module.table.get(keys), atol=1e-6)
