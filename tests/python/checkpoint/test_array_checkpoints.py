"""`kr.arrays.save` and `load`, against safetensors and against the PyTorch front end."""

import json

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import keyrow as kr
import stored
from helpers import FIXTURES, contents
from keyrow._checkpoint import stored_arrays

pytestmark = pytest.mark.cpu_engine


def filled(name, keys, **options):
    table = kr.arrays.Table(kr.TableConfig(name, 3, **options))
    table.lookup(keys)
    return table


def test_tables_come_back_with_their_configs(tmp_path):
    tables = {
        "user": filled("user", [1, 2], dtype="float16", init=kr.Normal(1, 2), padding_idx=-1),
        "top.a.b": filled(
            "a.b",
            range(9),
            pooling="mean",
            features=["x", "y"],
            max_rows=50,
            eviction="lfu",
            seed=2**64 - 1,
        ),
    }
    kr.arrays.save(tmp_path, tables, extra={"day": 3})
    tables["user"].erase(1)
    tables["user"].lookup(5)
    kr.arrays.save(tmp_path, tables, incremental=True)
    loaded = kr.arrays.load(tmp_path)
    assert (loaded.extra, loaded.arrays, list(loaded.tables)) == ({"day": 3}, {}, list(tables))
    for path, table in tables.items():
        assert loaded.tables[path].config == table.config
        assert contents(loaded.tables[path]) == contents(table)
        assert loaded.tables[path].lookup(77).tolist() == table.lookup(77).tolist()


def test_given_tables_must_match_unless_told_otherwise(tmp_path):
    kr.arrays.save(tmp_path, [saved := filled("a", [1]), filled("b", [2])])
    a, c = filled("a", [9]), filled("c", [9])
    with pytest.raises(ValueError, match="'c'"):
        kr.arrays.load(tmp_path, [a, c])
    assert a.keys().tolist() == [9]
    result = kr.arrays.load(tmp_path, [a, c], strict=False)
    assert (result.missing, result.unexpected, result.tables["a"]) == (["c"], ["b"], a)
    assert (contents(a), a.config.seed) == (contents(saved), saved.config.seed)


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", ">u4", "i8", "f2", ">f4", "f8", "c8", "c16"])
def test_arrays_keep_their_type_and_values(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr(stored_arrays, "_PIECE_BYTES", 40)
    whole = (np.arange(84) * (1 + 2j if "c" in dtype else 1)).astype(dtype).reshape(7, 4, 3)
    arrays = {"turned": whole.T, "scalar": whole[1, 1, 1, ...], "empty": whole[:, :0]}
    kr.arrays.save(tmp_path, [], arrays, extra=arrays)
    loaded = kr.arrays.load(tmp_path)
    file = json.loads((tmp_path / "keyrow.json").read_text())["files"]["model"]["name"]
    copies = [loaded.arrays, loaded.extra, *([] if "c" in dtype else [load_file(tmp_path / file)])]
    for copy in copies:
        for name, array in arrays.items():
            native = array.astype(array.dtype.newbyteorder("="))
            np.testing.assert_array_equal(copy[name], native, strict=True)


def test_pytorch_loads_what_arrays_saved(tmp_path):
    kr.arrays.save(tmp_path, {"0": (table := filled("a", [4, 5]))}, {"1.weight": [np.float32(1.5)]})
    sparse = kr.nn.EmbeddingBagCollection([kr.TableConfig("a", 3)])
    kr.load(tmp_path, model := torch.nn.ModuleList([sparse, torch.nn.PReLU()]))
    assert (contents(sparse.tables["a"]), model[1].weight.item()) == (contents(table), 1.5)


def test_arrays_loads_what_pytorch_saved(tmp_path):
    model, _ = stored.build("deepfm")
    kr.load(FIXTURES / "release-370e650/deepfm-checkpoint", model)
    kr.save(tmp_path, model.bfloat16(), extra=[torch.tensor(2.5, dtype=torch.bfloat16)])
    loaded = kr.arrays.load(tmp_path)
    assert contents(loaded.tables["sparse.b"]) == contents(model.sparse.tables["b"])
    assert loaded.tables["sparse.b"].config.pooling == "mean"
    assert loaded.arrays["output.weight"].tolist() == model.output.weight.tolist()
    assert loaded.extra[0].tolist() == 2.5


def test_pooling_is_checked_after_a_round_trip_through_arrays(tmp_path):
    def module(pooling):
        config = kr.TableConfig("a", 3, features=["x", "y"], pooling=pooling)
        return kr.nn.EmbeddingBagCollection([config], is_weighted=True)

    kr.save(tmp_path, module("mean"))
    kr.arrays.save(tmp_path, kr.arrays.load(tmp_path).tables)
    kr.load(tmp_path, module("mean"))
    with pytest.raises(ValueError, match="mean of 'x'"):
        kr.load(tmp_path, module("sum"))
    with pytest.raises(ValueError, match="mean of 'x'"):
        kr.arrays.load(tmp_path, filled("a", []))
    assert kr.arrays.load(tmp_path, filled("a", []), strict=False).missing == ["outputs:"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([{"w": np.ones(2)}], "arrays="),
        (["table"], "kr.arrays.Table"),
        ([[], [np.ones(2)]], "dict of arrays"),
        ([[], {"w": np.array(["text"])}], "cannot be"),
    ],
)
def test_a_refused_save_keeps_the_checkpoint(tmp_path, arguments, message):
    kr.arrays.save(tmp_path, filled("a", [1]))
    with pytest.raises(TypeError, match=message):
        kr.arrays.save(tmp_path, *arguments)
    assert kr.arrays.load(tmp_path).tables["a"].keys().tolist() == [1]
