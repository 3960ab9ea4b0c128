"""`kr.export` of a Keras model."""

import keras
import numpy as np
import pytest

import keyrow as kr
from keyrow.keras import Embedding, EmbeddingBag

pytestmark = pytest.mark.cpu_engine


def test_tables_take_their_layers_names_and_pooling(tmp_path):
    user, tags = Embedding(3, name="user"), EmbeddingBag(2, name="tags")
    inputs = [keras.Input((), dtype="int64"), keras.Input((2,), dtype="int64")]
    model = keras.Model(inputs, [user(inputs[0]), tags(inputs[1])])
    keys = np.array([[2**40, -7], [5, 2**40]])
    expected = model([keys[:, 0], keys], training=True)
    kr.export(tmp_path, model)
    tables = kr.serving.Tables(tmp_path)
    assert sorted(tables) == ["tags", "user"]
    np.testing.assert_allclose(tables["user"].lookup(keys[:, 0]), expected[0])
    np.testing.assert_allclose(tables["tags"].lookup(keys.ravel(), [0, 2, 4]), expected[1])
    assert len(tables["tags"]) == 3
