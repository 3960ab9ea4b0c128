"""`kr.arrays.Table`, against a dict and against the PyTorch modules."""

import copy
import pickle

import numpy as np
import pytest
import torch
import xxhash
from hypothesis import given
from hypothesis import strategies as st

import keyrow as kr

pytestmark = pytest.mark.cpu_engine

KEYS = st.lists(st.sampled_from([-(2**63), -1, 0, 1, 7, 2**40, 2**63 - 1]), max_size=6)


def table_of(dim=3, **options):
    return kr.arrays.Table(kr.TableConfig("t", dim, **options))


@given(st.lists(st.tuples(st.sampled_from(["set", "erase", "lookup", "copy"]), KEYS), max_size=12))
def test_it_behaves_as_a_dict(calls):
    table, model = table_of(2, init=kr.Constant(0.5)), {}
    for number, (call, keys) in enumerate(calls):
        if call == "set":
            rows = np.arange(2 * len(keys)).reshape(-1, 2) + number
            table.set(keys, rows)
            model |= dict(zip(keys, rows.tolist(), strict=True))
        elif call == "erase":
            assert table.erase(keys) == sum(model.pop(key, None) is not None for key in keys)
        elif call == "lookup":
            assert table.lookup(keys).tolist() == [model.setdefault(k, [0.5, 0.5]) for k in keys]
        else:
            table = pickle.loads(pickle.dumps(table))
        assert table.keys().tolist() == sorted(model)
        assert len(table) == len(model)
        assert table.contains(keys).tolist() == [key in model for key in keys]
        assert table.get(keys).tolist() == [model.get(key, [0, 0]) for key in keys]


@pytest.mark.parametrize("pooling", ["sum", "mean"])
@pytest.mark.parametrize("dtype", ["float32", np.float16, torch.bfloat16])
def test_lookups_give_the_bits_of_the_pytorch_modules(pooling, dtype):
    config = kr.TableConfig("t", 5, seed=3, pooling=pooling, dtype=dtype, padding_idx=4)
    random = np.random.default_rng(0)
    keys, weights = random.integers(0, 9, 30), random.random(30, np.float32)
    offsets = np.array([0, 0, 7, 8, 30])
    batch = kr.KeyedJaggedTensor(
        ["t"], *map(torch.from_numpy, (keys, weights)), offsets=torch.from_numpy(offsets)
    )
    module, table = (
        kr.nn.EmbeddingBagCollection([config], is_weighted=True),
        kr.arrays.Table(config),
    )
    assert table.lookup(keys, offsets, weights).tolist() == module(batch).values().tolist()
    assert table.config == module.tables["t"].config == config
    assert isinstance(module.tables["t"].config.dtype, torch.dtype)
    assert table.lookup([[1, 99]], insert=False).tolist() == [[table.get(1).tolist(), [0] * 5]]
    assert (99 in table, 4 in table, table.stats()["misses"]) == (False, False, 1)


def test_arrays_of_any_layout_are_read_and_left_alone():
    table, keys = table_of(), np.arange(12, dtype=">i4").reshape(3, 4).T[::2]
    rows = np.random.default_rng(0).random((3, 3, 2)).T
    keys.flags.writeable = rows.flags.writeable = False
    table.set(keys, rows)
    assert table.get(keys.astype(np.int64)).tolist() == rows.astype(np.float32).tolist()
    assert table.get(np.int64(2)).shape == (3,)


def test_the_seed_follows_numpys_generator_and_survives_a_copy():
    np.random.seed(5)
    first, second = table_of(), table_of()
    np.random.seed(5)
    assert table_of().config.seed == first.config.seed != second.config.seed
    assert copy.deepcopy(first).lookup([8]).tolist() == first.lookup([8]).tolist()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda t: t.get(["ann"]), TypeError, "must be an integer"),
        (lambda t: t.get(np.array(["ann"])), TypeError, "hash_keys"),
        (lambda t: t.get(np.array([1.0])), TypeError, "int32 or int64"),
        (lambda t: t.get(np.array([1], np.int16)), TypeError, "int32 or int64"),
        (lambda t: t.get([2**63]), ValueError, "does not fit"),
        (lambda t: t.set([1, 2], np.ones((2, 4))), ValueError, r"must be \[2, 3\]"),
        (lambda t: t.set([1], [[1, 2, 1e300]]), ValueError, "finite"),
        (lambda t: t.set([1], [["1", "2", "3"]]), TypeError, "numbers"),
        (lambda t: t.lookup([1, 2], [0, 3]), ValueError, "offsets"),
        (lambda t: t.lookup([1, 2], []), ValueError, "offsets"),
        (lambda t: t.lookup([1, 2], [0, 2], [1.0]), ValueError, "weights"),
        (lambda t: t.lookup([1, 2], weights=[1.0, 1.0]), ValueError, "need offsets"),
        (lambda t: table_of(dtype=np.float64), TypeError, "dtype must be"),
        (lambda t: kr.arrays.Table("t"), TypeError, "kr.TableConfig"),
    ],
)
def test_a_refused_call_changes_nothing(call, error, message):
    table = table_of()
    with pytest.raises(error, match=message):
        call(table)
    assert len(table) == 0


def test_text_becomes_keys():
    keys = kr.arrays.hash_keys(["-7", "ann"])
    assert keys.dtype == np.int64
    assert (keys[0], keys.view(np.uint64)[1]) == (-7, xxhash.xxh64_intdigest(b"ann"))
