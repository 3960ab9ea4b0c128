"""A served model reads a value as `keyrow predict` reads it in a file."""

import csv
import datetime
import json
import random
import uuid
from collections import OrderedDict
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

import keyrow as kr
from helpers import FIXTURES
from keyrow._readers.logs import conventions_v1
from logs import write_log

pytestmark = pytest.mark.cpu_engine

NULLS = [None, "", float("nan"), np.float32("nan"), pd.NA, pd.NaT, np.ma.masked, Decimal("NaN")]
MISSING = [*NULLS, -999, "NONE", -999.0]

# For each column, cells of a CSV file and the values that mean the same.
SPELLINGS = {
    "User Name": {
        "ann": [
            "ann",
            b"ann",
            " ann ",
            np.str_("ann"),
            bytearray(b"ann"),
            ["ann"],
            pa.scalar("ann"),
        ],
        "Zoë": ["Zoë", "Zoë".encode()],
        "True": [True, np.True_],
        "0.1": [0.1, np.float32(0.1), Decimal("0.1"), np.array(0.1, np.float32)],
        str(2**63 + 5): [2**63 + 5, np.uint64(2**63 + 5)],
        "stranger": ["stranger", "\ud800", 10**30],
        "": [*MISSING, []],
    },
    "item": {
        "7": [7, 7.0, "7", "7.0", np.int8(7), np.float16(7), Decimal("7.00"), np.array(7)],
        "0": [0, -0.0, Decimal("0E-9")],
        "-3": [-3, np.int64(-3), np.longdouble(-3)],
        str(2**53 + 1): [2**53 + 1, str(2**53 + 1)],
        "": MISSING,
    },
    "price": {
        "9.5": [9.5, "9.5", "$9.50", "9,5", "950%", Decimal("9.5"), np.float32(9.5), [9.5]],
        "1200": [1200, "1,200.00", "1.2e3", np.uint16(1200)],
        "1": [True, "true"],
        "-2.25": [-2.25, "(2.25)"],
        "1e30": [10**30],
        "": [*MISSING, "NA", "?"],
    },
    "tags": {
        "a|c d|5": ["a|c d|5", ["a", "c d", 5], ("a", None, b"c d", 5.0), '["a", "c d", 5]'],
        "a|b": [{"b", "a"}, np.array(["a", "b"]), pd.Series(["a", "b"]), ["a", "NONE", "b"]],
        "5": [5, np.array([5]), range(5, 6)],
        "": [*MISSING, [], np.array([])],
    },
    "taste": {
        "[0.5, 0, -1]": [
            [0.5, 0, -1],
            (0.5, None, "-1"),
            "[0.5, 0, -1]",
            np.array([0.5, 0, -1], np.float32),
        ],
        "": [*MISSING, []],
    },
}


def close_to(scores):
    return pytest.approx(np.asarray(scores), abs=2e-6)


def records_in(path, **dialect):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, **dialect))


def check_records(model, records, expected):
    """One by one, as a list, as a dict of columns and as a frame of objects."""
    scores = model.predict(records)
    assert scores.dtype == np.float32
    assert scores == close_to(expected)
    assert [model.predict(record) for record in records] == scores.tolist()
    columns = {name: [record[name] for record in records] for name in records[0]}
    assert model.predict(columns).tolist() == scores.tolist()
    objects = {name: np.empty(len(records), object) for name in columns}
    for name, cells in columns.items():
        for row, cell in enumerate(cells):
            objects[name][row] = cell
    assert model.predict(pd.DataFrame(objects, dtype=object)).tolist() == scores.tolist()


def test_every_spelling_of_a_value_gets_the_score_of_its_cell(shop, tmp_path):
    draw = random.Random(1)
    cells = {name: draw.choices(list(texts), k=600) for name, texts in SPELLINGS.items()}
    write_log(tmp_path / "rows.csv", cells)
    expected = shop.scores_of(tmp_path / "rows.csv")
    assert len(set(expected)) > 200  # So a cell that is misread changes the score.
    records = [
        {name: draw.choice(SPELLINGS[name][cells[name][row]]) for name in cells}
        for row in range(600)
    ]
    check_records(kr.serving.Model(shop.export), records, expected)


def test_names_are_matched_as_in_files_and_other_fields_are_ignored(shop):
    model = kr.serving.Model(shop.export)
    names = {"User Name": " user-NAME", "item": "Item"}
    extra = {"other": object(), 5: {"a": []}, None: None}
    records = [{names.get(k, k): v for k, v in reversed(row.items())} | extra for row in shop.rows]
    expected = shop.scores_of(shop.log)
    check_records(model, records, expected)
    assert model.predict(tuple(map(OrderedDict, records))) == close_to(expected)
    assert model.predict(pd.Series(records[3])) == close_to(expected[3])


def typed_table(rows, seed):
    draw = random.Random(seed)
    day = datetime.datetime(2026, 1, 2, 3, 4, 5)

    def column(kind, *values):
        return pa.array(draw.choices([*values, None], k=rows), kind)

    return pa.table(
        {
            "label": pa.array(draw.choices([0, 1], k=rows)),
            "text": column(pa.string(), "a", "b", "ü"),
            "coded": column(pa.string(), "a", "b").dictionary_encode(),
            "small": column(pa.int16(), 1, -2),
            "huge": column(pa.uint64(), 1, 2**64 - 1),
            "real": column(pa.float64(), 0.1, 2.0),
            "flag": column(pa.bool_(), True, False),
            "money": column(pa.decimal128(9, 2), Decimal("1.50"), Decimal(0), Decimal(3)),
            "uuid": column(pa.uuid(), uuid.UUID(int=5).bytes, uuid.UUID(int=2**127).bytes),
            "day": column(pa.date32(), day.date(), datetime.date(1999, 1, 1)),
            "moment": column(pa.timestamp("us"), day, day.replace(microsecond=5)),
            "nanos": column(pa.timestamp("ns", "UTC"), day, day.replace(hour=9)),
            "clock": column(pa.time64("us"), day.time(), datetime.time(1)),
            "span": column(pa.duration("us"), datetime.timedelta(1), datetime.timedelta(0, 5)),
            "bag": column(pa.list_(pa.int32()), [1, 2], [], [3, None]),
            "amount": column(pa.float32(), 0.25, 300.0),
            "cost": column(pa.decimal128(9, 3), Decimal("1.234"), Decimal(9)),
            "vector": column(pa.list_(pa.float32()), [0.5, 1.5], [-0.25, 0.125]),
        }
    )


def test_frames_and_their_records_get_the_scores_of_parquet(exported_run, tmp_path):
    table = typed_table(700, 0)
    parquet.write_table(table, path := tmp_path / "log.parquet")
    ids = ",".join(table.column_names[1:-4])
    trained = exported_run(path, "--sparse", ids, "--bags", "bag", "--dense", "amount,cost,vector")
    model, expected = kr.serving.Model(trained.export), trained.scores_of(path)
    check_records(model, table.to_pylist(), expected)
    with pytest.raises(kr.serving.InputError, match="'1,234' is ambiguous"):
        model.predict(table.to_pylist()[0] | {"amount": "1,234"})

    text = table.set_column(8, "uuid", pa.array(x and str(x) for x in table["uuid"].to_pylist()))
    frames = {
        "arrow": table,
        "chunks": pa.concat_tables([table.slice(0, 3), table.slice(3)]),
        "batch": table.to_batches()[0],
        "dict of arrays": dict(zip(table.column_names, table.columns, strict=True)),
        "pandas": text.to_pandas(integer_object_nulls=True),
        "pandas on arrow": text.to_pandas(types_mapper=pd.ArrowDtype),
        # Polars has only nanoseconds for a time of day.
        "polars": pl.from_arrow(text.set_column(12, "clock", text["clock"].cast(pa.string()))),
    }
    for name, frame in frames.items():
        assert model.predict(frame) == close_to(expected), name
    for name in ("arrow", "pandas", "polars"):
        assert model.predict(frames[name][299:]) == close_to(expected[299:]), name
        assert model.predict(frames[name][:0]).shape == (0,), name


def test_numpy_columns_of_any_layout(shop):
    model, draw = kr.serving.Model(shop.export), np.random.default_rng(0)
    columns = {
        "User Name": draw.choice(["ann", "bob"], 20),
        "item": draw.choice([7, 0, -3], 40)[::2],
        "price": np.ma.masked_less(draw.choice([1, 9.5], 20), 2),
        "tags": draw.choice(np.array([5, 6], np.int32), (20, 2)),
        "taste": np.asfortranarray(draw.random((20, 3), np.float32)),
    }
    for change in (
        {},
        {"price": np.arange(20, dtype=">f8"), "taste": np.ones((20, 3), np.float16)},
    ):
        columns |= change
        records = [{name: cells[row] for name, cells in columns.items()} for row in range(20)]
        assert model.predict(columns).tolist() == model.predict(records).tolist()
    assert model.predict([]).shape == (0,)

    class Tensor:
        dtype = "its own"
        __array__, __len__, __iter__ = (
            getattr(columns["item"], name) for name in ("__array__", "__len__", "__iter__")
        )

    assert model.predict(columns | {"item": Tensor()}).tolist() == model.predict(columns).tolist()


def test_text_follows_the_logs_decimal_mark_and_numbers_do_not(exported_run, tmp_path):
    draw = random.Random(2)
    prices = {"1,234": 1.234, "1.234": 1234, "0,5": 0.5, "2.000,25": 2000.25}
    cells = {
        "label": draw.choices("01", k=200),
        "price": draw.choices(list(prices), k=200),
        "shop": draw.choices(["5,0", "6,0", ""], k=200),
    }
    write_log(log := tmp_path / "log.csv", cells, delimiter=";")
    trained = exported_run(log, "--dense", "price", "--sparse", "shop")
    model, expected = kr.serving.Model(trained.export), trained.scores_of(log)
    records = records_in(log, delimiter=";")
    check_records(model, records, expected)
    for number in (float, lambda x: Decimal(str(x))):
        numbers = [record | {"price": number(prices[record["price"]])} for record in records]
        check_records(model, numbers, expected)
        assert model.predict(pa.Table.from_pylist(numbers)) == close_to(expected)
    assert model.predict({"price": "0.5", "shop": 5}) == model.predict(
        {"price": 0.5, "shop": "5,0"}
    )


def test_nested_records_are_read_as_json_lines(exported_run, tmp_path):
    draw = random.Random(3)
    records = [
        {
            "label": draw.randrange(2),
            "user": draw.choice([None, *({"id": i, "home": {"city": f"c{i}"}} for i in range(3))]),
            "item": {"$numberLong": draw.choice("789")},
        }
        for _ in range(200)
    ]
    (log := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, records)))
    trained = exported_run(log, "--sparse", "user.id,user.home.city,item")
    model, expected = kr.serving.Model(trained.export), trained.scores_of(log)
    assert model.predict(records) == close_to(expected)
    assert model.predict(records[5]) == close_to(expected[5])
    plain = [record | {"item": record["item"]["$numberLong"]} for record in records]
    assert model.predict(pa.Table.from_pylist(plain)) == close_to(expected)
    with pytest.raises(kr.serving.InputError, match=r"'user\.home\.city': is absent"):
        model.predict({"user": {"id": 1}, "item": 7})


def test_a_partition_is_a_column_and_a_record_may_hold_only_lists(exported_run, tmp_path):
    draw, records = random.Random(4), []
    for site in ("x", "y"):
        (tmp_path / f"site={site}").mkdir()
        cells = {"label": draw.choices("01", k=60), "tags": draw.choices(["a|b", "c", "a"], k=60)}
        write_log(tmp_path / f"site={site}" / "part.csv", cells)
        records += [{"site": [site], "tags": tags.split("|")} for tags in cells["tags"]]
    trained = exported_run(tmp_path, "--bags", "site,tags")
    check_records(kr.serving.Model(trained.export), records, trained.scores_of(tmp_path))


def test_a_run_of_a_split_binary_data_set(command, exported_run, tmp_path):
    command("generate", log := tmp_path / "log.tsv", "--rows", 300)
    command("convert", log, "--out", tmp_path / "binary")
    trained = exported_run(tmp_path / "binary")
    model = kr.serving.Model(trained.export)
    names = ["label", *(column.name for column in model.columns)]
    check_records(model, records_in(log, fieldnames=names, delimiter="\t"), trained.scores_of(log))


@pytest.mark.parametrize(
    ("run", "log"), [("dlrm", "later.csv"), ("bare", "bare.csv"), ("parquet", "log.parquet")]
)
def test_a_run_of_format_1_gives_the_scores_that_it_gave(command, tmp_path, run, log):
    release = FIXTURES / "release-370e650"
    expected = json.loads((release / "expected.json").read_text())["runs"][run]["scores"][log]
    command("export", release / f"run-{run}", "--out", tmp_path / "export")
    model = kr.serving.Model(tmp_path / "export")
    if run == "parquet":
        table = parquet.read_table(release / log)
        assert model.predict(table) == close_to(expected)
        records = table.to_pylist()
    elif run == "bare":
        names = ["column1", "column2", "column3", "column4"]
        records = records_in(release / log, fieldnames=names, delimiter=";")
    else:
        records = records_in(release / log)
    check_records(model, records, expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_format_1_writes_a_fraction_as_arrow_does(dtype):
    draw = np.random.default_rng(5)
    edges = [1e-6, 9.99e-7, 1e-7, 9999999999.5, 1e10 + 0.5, 2.0**63, -(2.0**63), 1e30, np.inf]
    values = np.append(draw.normal(size=5000) * 10.0 ** draw.integers(-30, 30, 5000), edges)
    column = pa.array(values.astype(dtype))
    expected = [
        str(int(x)) if x.is_integer() and abs(x) < 2**63 else text
        for x, text in zip(column.to_pylist(), column.cast(pa.string()).to_pylist(), strict=True)
    ]
    assert conventions_v1.as_text(column).cast(pa.string()).to_pylist() == expected
