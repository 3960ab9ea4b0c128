"""A served model's refusals, and how it follows its directory among threads and processes."""

import json
import os
import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import keyrow as kr
from helpers import run_python
from keyrow._base import _core
from keyrow._readers.frames import as_table
from keyrow._serve.writing import write_export
from keyrow.serving import Column, InputError, Model

pytestmark = pytest.mark.cpu_engine

RECORD = {"User Name": "ann", "item": 7, "price": 9.5, "tags": ["a"], "taste": [0.5, 0, 1]}


@pytest.fixture(scope="module")
def model(shop):
    return Model(shop.export)


@pytest.fixture(scope="module")
def other(shop, exported_run):
    """A regression on fewer columns."""
    flags = ["--label", "click", "--task", "regression", "--ignore", "User Name,taste,tags"]
    return exported_run(shop.log, *flags, "--sparse", "item", "--dense", "price")


def test_it_describes_itself(model, shop):
    assert set(model.columns) == {
        Column("price", "number"),
        Column("taste", "numbers", 3),
        Column("User Name", "id"),
        Column("item", "id"),
        Column("tags", "bag"),
    }
    assert (model.output, model.version) == ("probability", _core.Export(shop.export).id)
    assert type(model.predict(RECORD)) is float


def test_unknown_shares_are_those_of_the_command(model, shop, command, tmp_path):
    frame = pd.DataFrame(shop.rows[:40]).astype(str)
    frame.loc[:9, "item"], frame.loc[5:, "tags"] = "007", "a|new"
    frame.to_csv(log := tmp_path / "new.csv", index=False)
    report = json.loads(command("predict", shop.run, log, "-o", tmp_path / "scores.csv", "--json"))
    assert report["unknown"]["item"] == 0.25
    for x in (frame, frame.to_dict("records")):
        assert model.unknown_shares(x) == pytest.approx(report["unknown"])
    shares = model.unknown_shares(RECORD | {"item": "007", "tags": ["a", "new"]})
    assert shares == {"User Name": 0, "item": 1, "tags": 0.5}


def test_named_tuples_are_records(model, shop):
    frame = pd.DataFrame(shop.rows[:9]).rename(columns={"User Name": "user_name"})
    rows, expected = list(frame.itertuples()), model.predict(frame).tolist()
    assert model.predict(rows).tolist() == [model.predict(row) for row in rows] == expected


def test_polars_types_that_arrow_lacks_are_read_by_value(model):
    records = [
        RECORD | {"User Name": 2**63 + 5, "item": item, "tags": [5], "extra": {"id": 1}}
        for item in (7, 0, None)
    ]
    types = {"User Name": pl.Int128, "tags": pl.List(pl.Int128), "taste": pl.List(pl.Float64)}
    wide = pl.DataFrame(records, schema_overrides=types, strict=False)
    wide = wide.cast({"extra": pl.Struct({"id": pl.Int128})})
    objects = wide.with_columns(pl.Series("item", [7, "0", None], pl.Object))
    expected = model.predict(records).tolist()
    assert len(set(expected)) == 3
    narrow = objects.drop("extra").cast({"User Name": pl.String, "tags": pl.List(pl.Int64)})
    for frame in (wide, objects, narrow, objects.to_dict()):
        assert model.predict(frame).tolist() == expected
        assert model.predict(as_table(frame)).tolist() == expected  # What an estimator reads.


def test_a_thread_does_not_keep_the_memory_of_a_huge_bag(shop):
    code = """
        import re, sys
        import keyrow as kr
        def megabytes():
            return int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
        model, tags = kr.serving.Model(sys.argv[1]), "a|" * 5_000_000
        record = {"User Name": "ann", "item": 7, "price": 9.5, "tags": "a", "taste": None}
        model.predict(record)
        before = megabytes()
        model.predict(record | {"tags": tags})
        print(megabytes() - before)
    """
    assert float(run_python(code, shop.export)) < 30  # Its keys alone take 38.


@pytest.mark.parametrize(
    ("field", "value", "problem"),
    [
        ("price", "cheap", "'cheap' is neither a finite number nor empty"),
        ("price", float("inf"), "inf is neither"),
        ("price", "\x1b[2J" + "é" * 10**6, r"'\\x1b\[2Jé+\.\.\.' is neither"),
        ("price", b"\xff", r"'\\xff' is neither"),
        ("price", [1, 2], "a list of 2 is neither"),
        ("taste", [1, 2], "a list of 2 is not a list of 3 finite numbers"),
        ("taste", [1, "x", 2], "is not a list of 3 finite numbers"),
        ("item", 2.0**60, "lost digits"),
        ("item", np.float32(2**24), "lost digits"),
        ("tags", ["a", 2.0**60], "lost digits"),
        ("tags", [["a"]], "a list cannot hold lists"),
        ("tags", np.ones((2, 2)), "a list cannot hold lists"),
        ("item", {"a": 1}, "not dict"),
        ("item", object(), "not object"),
    ],
    ids=lambda value: ascii(value)[:20].partition(" at ")[0],
)
def test_a_bad_value_is_refused_with_its_field_and_record(model, field, value, problem):
    records = [RECORD] * 600 + [RECORD | {field: value}] * 300
    columns = {name: [record[name] for record in records] for name in RECORD}
    for x, index in ((records[-1], None), (records, 600), (columns, 600)):
        with pytest.raises(InputError, match=problem) as refusal:
            model.predict(x)
        error = pickle.loads(pickle.dumps(refusal.value))
        assert (error.field, error.record) == (field, index)
        place = "" if index is None else " of the record at index 600"
        assert str(error).startswith(f"field '{field}'{place}: ")
        assert len(str(error)) < 250


def test_a_column_must_be_there_once(model):
    lacking = {name: value for name, value in RECORD.items() if name != "item"}
    for x, message in [
        (lacking, "field 'item': is absent"),
        ([RECORD, lacking], "field 'item' of the record at index 1: is absent"),
        (pd.DataFrame([lacking]), "field 'item': is absent"),
        (RECORD | {"ITEM": 7}, "field 'item': is given twice"),
        (lacking | {"PRICE": 7}, "field 'price': is given twice"),
        ([RECORD, 5], "the record at index 1 must map names to values"),
        ({name: [cell] for name, cell in RECORD.items()} | {"item": [1, 2]}, "'item': has 2 cells"),
        (pa.Table.from_pylist([RECORD | {"tags": [["a"]]}]), "field 'tags'"),
    ]:
        with pytest.raises(InputError, match=message):
            model.predict(x)
    for x in (None, "text", 5):
        with pytest.raises(TypeError):
            model.predict(x)


def test_a_record_needs_neither_a_framework_nor_arrow(shop, model):
    code = """
import json, sys, keyrow as kr
model, record = kr.serving.Model(sys.argv[1]), json.loads(sys.argv[2])
print(model.predict(record), float(model.predict([record])[0]))
assert not {"torch", "tensorflow", "pyarrow", "pandas"} & set(sys.modules)
"""
    output = run_python(code, shop.export, json.dumps(RECORD))
    assert list(map(float, output.split())) == [model.predict(RECORD)] * 2


def test_a_pickle_opens_the_directory_from_anywhere(shop, monkeypatch):
    monkeypatch.chdir(shop.export.parent)
    model = Model(shop.export.name)
    monkeypatch.chdir("/")
    assert not model.refresh()
    assert pickle.loads(pickle.dumps(model)).predict(RECORD) == model.predict(RECORD)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_scores_and_refreshes(model, shop):
    scores = model.predict(shop.rows * 2)  # This starts the parent's threads.
    if (child := os.fork()) == 0:
        is_same = False
        try:
            is_same = not model.refresh() and (model.predict(shop.rows * 2) == scores).all()
        finally:
            os._exit(not is_same)
    assert os.waitpid(child, 0)[1] == 0


def test_each_call_sees_one_model_while_exports_replace_it(shop, other, command, tmp_path):
    path = shutil.copytree(shop.export, tmp_path / "export")
    model, stop, rows = Model(path), threading.Event(), shop.rows[:300]
    answers = [Model(run.export).predict(rows).tolist() for run in (shop, other)]

    def client():
        while not stop.wait(0.001):
            assert model.predict(rows).tolist() in answers
            assert model.predict(rows[0]) in (answers[0][0], answers[1][0])

    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(client) for _ in range(3)]
        try:
            for turn in (1, 0, 1, 0, 1):
                command("export", (shop, other)[turn].run, "--out", path)
                assert model.predict(rows).tolist() == answers[1 - turn]
                assert [model.refresh(), model.refresh()] == [True, False]
                assert model.predict(rows[0]) == answers[turn][0]
        finally:
            stop.set()
        for done in clients:
            done.result()
    assert ([column.name for column in model.columns], model.output) == (
        ["price", "item"],
        "prediction",
    )


def test_a_failed_refresh_keeps_the_old_model(shop, other, command, tmp_path):
    path = shutil.copytree(shop.export, tmp_path / "export")
    model, old_files = Model(path), set(path.iterdir())
    score, version = model.predict(RECORD), model.version

    command("export", other.run, "--out", path)
    file = max(set(path.iterdir()) - old_files, key=lambda file: file.stat().st_size)
    file.write_bytes(bytes(byte ^ 1 for byte in file.read_bytes()))
    with pytest.raises(ValueError, match=file.name):
        model.refresh()
    assert (model.predict(RECORD), model.version) == (score, version)

    shutil.rmtree(path)
    write_export(path, [])
    with pytest.raises(ValueError, match="model"):
        model.refresh()
    assert (model.predict(RECORD), model.version) == (score, version)

    shutil.rmtree(path)
    with pytest.raises(FileNotFoundError):
        kr.serving.Model(path)
    command("export", other.run, "--out", path)
    assert model.refresh()
    assert model.predict(RECORD) == Model(other.export).predict(RECORD)
