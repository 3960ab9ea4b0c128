"""`kr.export` of tables on arrays, and `kr.serving.Tables`, with no framework."""

import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import keyrow as kr
from keyrow._serve import vectors
from keyrow._serve.writing import TableSource, write_export

pytestmark = pytest.mark.cpu_engine

KEYS = np.arange(-50, 250) * 1_000_003


def table_of(name="item", dim=5, **options):
    table = kr.arrays.Table(kr.TableConfig(name, dim, seed=1, **options))
    table.lookup(KEYS)
    return table


def exported(path, model, **options):
    kr.export(path, model, **options)
    return kr.serving.Tables(path)


@pytest.mark.parametrize("pooling", ["sum", "mean"])
def test_lookups_are_those_of_the_table(tmp_path, pooling):
    table = table_of(pooling=pooling, padding_idx=0)
    item = exported(tmp_path, table)["item"]
    random = np.random.default_rng(0)
    keys = random.choice([*KEYS[40:70], 1, 2], 6000)
    offsets = np.sort(np.r_[0, 0, random.integers(0, 6000, 4000), 6000])
    weights = random.normal(size=6000)
    for arguments in [(keys.reshape(2, -1, 3).T,), (keys, offsets), (keys, offsets, weights)]:
        expected = table.lookup(*arguments, insert=False)
        np.testing.assert_allclose(item.lookup(*arguments), expected, atol=1e-8)
    np.testing.assert_allclose(
        item.lookup(KEYS[:4], [0, 4], pooling="mean")[0], table.get(KEYS[:4]).mean(0), atol=1e-8
    )
    np.testing.assert_array_equal(item.keys(), table.keys())
    np.testing.assert_array_equal(item.contains(keys), table.contains(keys))
    assert (item.name, item.dim, item.dtype, len(item)) == ("item", 5, "float32", 299)
    assert item.lookup([]).shape == (0, 5)
    assert item.lookup(7).shape == (5,)
    assert not item.lookup([], [0, 0]).any()


def test_keys_are_integers_or_text_of_any_kind(tmp_path):
    table = kr.arrays.Table(kr.TableConfig("item", 2))
    rows = table.lookup(kr.arrays.hash_keys(["7", "ann", "", "8"]))
    item = exported(tmp_path, table)["item"]
    for keys in (["7", "ann", None, b"8"], [7, "ann", "", np.int8(8)], pa.array(["7", "ann"])):
        np.testing.assert_array_equal(item.lookup(keys), rows[: len(keys)])
    for keys in (np.array([7, 8], ">i8"), np.uint64([7, 8]), np.array(["7", "8"]), range(7, 9)):
        np.testing.assert_array_equal(item.lookup(keys), rows[[0, 3]])
    np.testing.assert_array_equal(item.lookup([["ann"], ["7"]]), rows[[1, 0], None])
    assert "ann" in item
    assert "bob" not in item
    for keys in ([1.5], [True], np.ones(2), [[1], [1, 2]], {1: 2}):
        with pytest.raises(TypeError, match="integer"):
            item.lookup(keys)
    for keys in ([2**63], np.uint64([2**63])):
        with pytest.raises(ValueError, match="does not fit"):
            item.lookup(keys)


def test_several_tables_are_looked_up_at_once(tmp_path):
    a, b = table_of("a", 2), table_of("b", 3, pooling="mean")
    tables = exported(tmp_path, [a, b])
    np.testing.assert_array_equal(
        tables.lookup(["b", "a"], KEYS[:6].reshape(2, 3)),
        np.hstack([b.get(KEYS[:3]), a.get(KEYS[3:6])]),
    )
    np.testing.assert_allclose(
        tables.lookup(["a", "b"], KEYS[:7], [0, 2, 3, 3, 7]),
        np.hstack([a.lookup(KEYS[:3], [0, 2, 3]), b.lookup(KEYS[3:7], [0, 0, 4])]),
    )
    for message, call in {
        r"must be \[2, samples\]": lambda: tables.lookup(["a", "b"], KEYS),
        "offsets": lambda: tables.lookup(["a", "b"], KEYS[:3], [0, 1, 2, 3]),
        "offset": lambda: tables["a"].lookup(KEYS[:3], [0, 9]),
        "'sum' or 'mean'": lambda: tables["a"].lookup(KEYS, pooling="max"),
        "one or more": lambda: tables.lookup("a", KEYS),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(KeyError, match="no table 'c'; there are 'a', 'b'"):
        tables["c"]
    assert list(pickle.loads(pickle.dumps(tables))) == ["a", "b"]
    assert 3 not in tables


def test_a_table_follows_refreshes(tmp_path):
    table = table_of()
    tables = exported(tmp_path, table)
    item, version = tables["item"], tables.version
    times = {file: file.stat().st_mtime_ns for file in tmp_path.iterdir()}
    kr.export(tmp_path, pickle.loads(pickle.dumps(table)))
    assert times == {file: file.stat().st_mtime_ns for file in tmp_path.iterdir()}
    assert not tables.refresh()

    table.erase(KEYS[0])
    table.set(5, np.ones(5))
    kr.export(tmp_path, table)
    assert sum(f.stat().st_size for f in tmp_path.iterdir() if f not in times) < 200
    assert item.contains([KEYS[0], 5]).tolist() == [True, False]
    assert tables.refresh()
    assert tables.version != version
    assert item.contains([KEYS[0], 5]).tolist() == [False, True]

    wider = table_of(dim=8)
    kr.export(tmp_path, [wider, table_of("user")], dtype=np.float16)
    assert tables.refresh()
    assert list(tables) == ["item", "user"]
    np.testing.assert_array_equal(item.lookup(KEYS), wider.get(KEYS).astype(np.float16))


def test_names_come_from_dicts_and_must_differ(tmp_path):
    a, b = table_of(), table_of(dim=2)
    assert list(exported(tmp_path, {"old": a, "new": b, "same": a})) == ["old", "new"]
    assert kr.serving.Tables(tmp_path)["same"].dim == 5
    assert list(exported(tmp_path, {"x.item": a, "y.item": b})) == ["x.item", "y.item"]
    assert list(exported(tmp_path, {"x.item": a})) == ["item"]
    with pytest.raises(ValueError, match="2 tables are named 'item'"):
        kr.export(tmp_path, [a, b])


def test_bad_arguments_make_no_directory(tmp_path):
    with pytest.raises(ValueError, match="float32, float16, int8, int4"):
        kr.export(tmp_path / "a", table_of(), dtype="int2")
    with pytest.raises(ValueError, match="no Keyrow table"):
        kr.export(tmp_path / "a", [])
    with pytest.raises(TypeError, match="keyrow export"):
        kr.export(tmp_path / "a", "run")
    with pytest.raises(TypeError, match="first argument is the path"):
        kr.export(table_of(), tmp_path / "a")
    with pytest.raises(FileNotFoundError, match="is not an export"):
        kr.serving.Tables(tmp_path)
    assert not any(tmp_path.iterdir())


def test_vectors_are_the_exported_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(vectors, "_GROUP_BYTES", 4000)
    rows = np.random.default_rng(0).normal(size=(len(KEYS), 6))
    sources = [
        TableSource(name, (KEYS[::-1], rows[::-1]), dtype, exact_columns=exact)
        for name, dtype, exact in [("é", "int4", 0), ("b", "float32", 2), ("c", "int8", 6)]
    ]
    write_export(tmp_path, sources)
    vectors.write_vectors(tmp_path, tmp_path / "all.parquet")
    assert pq.read_table(tmp_path / "all.parquet").to_pydict() == {
        "table": ["é"] * 300 + ["b"] * 300,
        "key": KEYS.tolist() * 2,
        "vector": kr.serving.Tables(tmp_path)["é"].lookup(KEYS).tolist()
        + rows[:, 2:].astype(np.float32).tolist(),
    }
    assert pq.ParquetFile(tmp_path / "all.parquet").num_row_groups > 2
    vectors.write_vectors(tmp_path, tmp_path / "b.parquet", ["b"])
    assert pq.read_metadata(tmp_path / "b.parquet").num_rows == 300
