import os

import numpy as np
import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")


@pytest.fixture
def new_table():
    """Makes tables of the TensorFlow core, whose rows depend only on their keys and `name`."""
    import keyrow as kr
    from keyrow._tensorflow.table import Table

    def make(dim=4, name="t", **options):
        return Table(kr.TableConfig(name, dim, **{"seed": 1, "init": kr.Normal(0, 1), **options}))

    return make


@pytest.fixture
def rng():
    return np.random.default_rng(0)
