import os
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.cpu_engine, pytest.mark.slow]

# Devices can be made only before TensorFlow's first op.
SCRIPT = """
import tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)

import keras, numpy as np
import keyrow.keras as kk
from keras_twins import fit, keyrow_model, samples, weights_of

results = []
for strategy in (tf.distribute.get_strategy(), tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])):
    with strategy.scope():
        model = keyrow_model()
        parts = kk.Adagrad(0.5, use_ema=True, ema_momentum=0.5), keras.optimizers.SGD(0.1)
        model.compile(kk.Combined(*parts, global_clipnorm=0.5), "mse")
    fit(model, *samples(every_key=False))
    assert model.optimizer.iterations.numpy() == 4
    results.append(weights_of(model))

    with strategy.scope():
        layer = kk.EmbeddingBag(1, seed=0)
        model = keras.Sequential([keras.Input((3,), dtype="int64"), layer])
        model.compile(kk.SGD(0.5, gradient_accumulation_steps=2), "mse")
    model.fit(*samples(), batch_size=4, shuffle=False, verbose=0)
    results[-1] = np.append(results[-1], layer.table.get(range(6)))
np.testing.assert_allclose(*results, atol=1e-5)
"""


def test_the_replicas_of_one_process_share_their_tables():
    paths = os.pathsep.join([os.path.dirname(__file__), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": paths}
    subprocess.run([sys.executable, "-c", SCRIPT], env=environment, check=True, timeout=300)
