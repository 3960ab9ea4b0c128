"""A run reads later files as it read its own, and each row gets its own score."""

import bz2
import csv
import gzip
import json
import lzma
import random

import pyarrow as pa
import pytest
import torch
from pyarrow import parquet

import keyrow as kr
from helpers import figures
from keyrow._api.runs import open_model
from keyrow._readers.logs import reader
from keyrow._readers.logs.formats import text_stream
from keyrow._runs.settings import Place
from logs import drawn, planted, write_log

pytestmark = pytest.mark.cpu_engine

SMALL = ("--dim", 4, "--bottom", 4, "--top", 8, "--batch-size", 32)


@pytest.fixture
def train(keyrow, tmp_path):
    def train(path, *flags, out="run"):
        return figures(keyrow("train", path, *SMALL, "--out", tmp_path / out, "--json", *flags))

    return train


@pytest.fixture
def scores(keyrow, tmp_path):
    def scores(path, *flags, run="run"):
        status, output, errors = keyrow("predict", tmp_path / run, path, "-o", "-", *flags)
        assert status == 0, errors
        return [float(cell) if cell else None for [cell] in csv.reader(output.splitlines()[1:])]

    return scores


def without(columns, *names):
    return {name: cells for name, cells in columns.items() if name not in names}


def ordered(columns, key):
    order = sorted(range(len(columns["click"])), key=key)
    return {name: [cells[i] for i in order] for name, cells in columns.items()}


@pytest.mark.parametrize(
    "order", [["click", "user", "city", "day"], ["user", "click", "city", "day"]]
)
@pytest.mark.parametrize("last", ["day", "flag"])
def test_rows_without_a_header_get_their_own_scores(train, scores, keyrow, tmp_path, order, last):
    columns = planted(200) | without(
        drawn(200, city=lambda draw: draw.choice(["x", "y", ""])), "click"
    )
    columns["day"] = ["2024-01-02" if last == "day" else "z"] * 200
    columns = {name: columns[name] for name in order}
    columns["city"][0] = ""
    log = write_log(tmp_path / "log", columns, header=False)
    train(
        log,
        "--label",
        f"column{order.index('click') + 1}",
        *["--ignore", "column4"] * (last != "day"),
    )
    expected = scores(log)
    assert len(expected) == 200
    for lacking in (["click"], ["day"], ["click", "day"]):
        assert (
            scores(write_log(tmp_path / "new", without(columns, *lacking), header=False))
            == expected
        )
    write_log(tmp_path / "new", {"user": columns["user"]}, header=False)
    status, _, errors = keyrow("predict", tmp_path / "run", tmp_path / "new", "-o", "-")
    assert (status, "its 1 columns do not fit the 4" in errors) == (2, True)


def test_a_log_sorted_by_label_trains_as_well_as_any(keyrow, tmp_path, monkeypatch):
    monkeypatch.setattr(text_stream, "BLOCK_BYTES", 3000)
    monkeypatch.setattr(reader, "ROWS_BETWEEN_SEEK_POINTS", 300)
    columns = planted(4000)
    labels = columns["click"]
    orders = {
        "as drawn": lambda i: i,
        "rising": labels.__getitem__,
        "falling": lambda i: -labels[i],
        "day by day": lambda i: (i // 1000, labels[i]),
        "clicks appended": lambda i: i > 3200 and labels[i],
    }
    first, *others = (
        figures(
            keyrow("train", write_log(tmp_path / name, ordered(columns, key)), *SMALL, "--json")
        )
        for name, key in orders.items()
    )
    assert others == [others[0]] * 4
    assert others[0]["auc"] == pytest.approx(first["auc"], abs=0.03)
    assert first["auc"] > 0.75
    keyrow("convert", tmp_path / "rising", "--out", tmp_path / "set")
    assert figures(keyrow("train", tmp_path / "set", *SMALL, "--json"))["auc"] > 0.75


@pytest.mark.parametrize("clicks", [30, 1500, 2990])
def test_a_sorted_logs_loaders_have_each_row_once_and_resume(tmp_path, monkeypatch, clicks):
    monkeypatch.setattr(text_stream, "BLOCK_BYTES", 999)
    monkeypatch.setattr(reader, "ROWS_BETWEEN_SEEK_POINTS", 200)
    columns = {"click": [int(i < clicks) for i in range(3000)], "user": range(3000)}
    train, test = kr.data.make_loaders(write_log(tmp_path / "log", columns), 100)

    def users(batches):
        return [user for batch in batches for user in batch.sparse_features.values().tolist()]

    whole = users(train)
    assert sorted(whole + users(test)) == list(range(3000))
    assert all(abs(batch.labels.sum() - clicks / 30) <= 1 for batch in [*train, *test])
    train.load_state_dict({"epoch": 0, "batches": 17, "batch_size": 100})
    assert users(train) == whole[1700:]


def test_a_run_on_a_sorted_log_resumes(train, tmp_path):
    columns = planted(600)
    log = write_log(tmp_path / "log", ordered(columns, columns["click"].__getitem__))
    train(log)
    assert train(log, "--resume", "--epochs", 2) == train(log, "--epochs", 2, out="other")


def test_a_skipped_line_gets_an_empty_score(train, scores, keyrow, tmp_path):
    train(log := write_log(tmp_path / "log", planted(4200)))
    expected, lines = scores(log), log.read_text().splitlines()
    for row in (0, 1, 2049, 2050, 3000, 4199):
        lines[row + 1], expected[row] = "1,u1,cheap" if row % 2 else "1,u1", None
    log.write_text("\n".join(lines))
    assert scores(log, "--skip-bad-lines") == [pytest.approx(score, abs=1e-6) for score in expected]
    output = tmp_path / "scores.parquet"
    result = keyrow("predict", tmp_path / "run", log, "--skip-bad-lines", "-o", output, "--json")
    assert (figures(result)["rows"], figures(result)["skipped"]) == (4200, 6)
    assert parquet.read_table(output)[0].is_null().to_pylist() == [s is None for s in expected]


def test_each_columns_share_of_unknown_ids_is_shown(train, keyrow, tmp_path):
    columns = planted(400) | {"zip": [f"{i % 4 * 33:03}" for i in range(400)]}
    columns["tags"] = ["a|b|c", "a"] * 200
    train(write_log(tmp_path / "log", columns))
    changed = {
        "zip": [*columns["zip"][:100], *map(int, columns["zip"][100:])],
        "tags": ["a|z|c", "a"] * 200,
    }
    new, run = write_log(tmp_path / "new", columns | changed), tmp_path / "run"
    for command, zip_share in (
        (["eval", run, new], 300 / 400),
        (["predict", run, new, "-o", tmp_path / "scores"], 300 / 400),
        (["train", new, "--init-from", run], 220 / 320),
    ):
        result = keyrow(*command, "--json")
        assert figures(result)["unknown"] == {"tags": 0.25, "user": 0, "zip": zip_share}
        assert f"Unknown ids: zip {zip_share:.1%}, tags 25.0%, user 0.0%" in result[2]


@pytest.mark.parametrize("is_sorted", [False, True])
def test_ratings_need_a_threshold_which_the_run_keeps(train, keyrow, tmp_path, is_sorted):
    columns, draw = planted(1500), random.Random(0)
    ratings = [draw.choice([4, 4.5, 5] if click else [1, 2, 3]) for click in columns["click"]]
    both = columns | {"rating": ratings}
    both = ordered(both, ratings.__getitem__) if is_sorted else both
    log = write_log(tmp_path / "log", without(both, "click"))
    for flags in ([], ["--skip-bad-lines"]):
        status, _, errors = keyrow("train", log, "--label", "rating", *flags)
        assert (status, "--threshold X" in errors, "--skip-bad-lines" in errors) == (2, True, False)
    clicks = write_log(tmp_path / "clicks", without(both, "rating"))
    assert train(log, "--label", "rating", "--threshold", 4) == train(clicks, out="other")
    results = [
        figures(keyrow("eval", tmp_path / "run", *arguments, "--json"))
        for arguments in ([log], [clicks, "--label", "click"])
    ]
    assert results[0] == results[1]
    assert results[0]["auc"] > 0.7


@pytest.mark.parametrize("label", [0, 1])
def test_a_new_run_needs_both_labels(keyrow, tmp_path, label):
    log = write_log(tmp_path / "log", planted(50) | {"click": [label] * 49 + [1 - label]})
    assert keyrow("convert", log, "--out", tmp_path / "set")[0] == 0
    for data in (log, tmp_path / "set"):
        status, _, errors = keyrow("train", data)
        assert (status, "every training row is" in errors) == (2, True)


def test_scores_have_the_format_that_the_name_says(train, scores, keyrow, tmp_path):
    train(log := write_log(tmp_path / "log", planted(50)))
    expected = scores(log)

    def from_csv(content):
        return [float(row["probability"]) for row in csv.DictReader(content.decode().splitlines())]

    readers = {
        "s.parquet": lambda content: parquet.read_table(pa.BufferReader(content))[0].to_pylist(),
        "s.CSV.GZ": lambda content: from_csv(gzip.decompress(content)),
        "s.tsv.bz2": lambda content: from_csv(bz2.decompress(content)),
        "s.xz": lambda content: from_csv(lzma.decompress(content)),
        "s.csv.zst": lambda content: from_csv(
            pa.input_stream(pa.py_buffer(content), "zstd").read()
        ),
        "s.jsonl": lambda content: [json.loads(own)["probability"] for own in content.splitlines()],
        "s.txt": from_csv,
    }
    for name, read in readers.items():
        assert keyrow("predict", tmp_path / "run", log, "-o", tmp_path / name)[0] == 0
        assert read((tmp_path / name).read_bytes()) == expected, name
    status, _, errors = keyrow("predict", tmp_path / "run", log, "-o", tmp_path / "s.xlsx")
    assert (status, ".parquet" in errors, (tmp_path / "s.xlsx").exists()) == (2, True, False)


def test_scores_never_replace_a_file_of_the_data_set(train, keyrow, tmp_path):
    keyrow("convert", write_log(tmp_path / "log", planted(50)), "--out", tmp_path / "set")
    train(tmp_path / "set")
    for file in [path for path in (tmp_path / "set").rglob("*") if path.is_file()]:
        before = file.read_bytes()
        result = keyrow("predict", tmp_path / "run", tmp_path / "set/feature_spec.yaml", "-o", file)
        assert (result[0], file.read_bytes()) == (2, before)


def test_a_ruined_model_gives_no_scores(train, keyrow, tmp_path):
    train(log := write_log(tmp_path / "log", planted(50)))
    model, record = open_model(run := tmp_path / "run", Place(), print)
    with torch.no_grad():
        model.network.output.bias.fill_(torch.nan)
    kr.save(run, model.network, extra=record.to_json())
    (output := tmp_path / "scores.csv").write_text("old")
    for command in (["eval", run, log, "--json"], ["predict", run, log, "-o", output]):
        status, printed, errors = keyrow(*command)
        assert (status, printed, "gives nan for row 1" in errors) == (2, "", True)
    assert output.read_text() == "old"


@pytest.mark.parametrize("flags", [["--decimal", ","], []])
def test_a_run_keeps_its_decimal_mark(train, scores, tmp_path, flags):
    columns = planted(300) | {"price": ["1.500", "2.250"] * 149 + ["3.000", "0,5"]}
    train(log := write_log(tmp_path / "log", columns, delimiter="\t"), *flags)
    head = {name: cells[:2] for name, cells in columns.items()}
    clean = write_log(tmp_path / "clean", head | {"price": [1500, 2250]})
    assert scores(write_log(tmp_path / "head", head, delimiter="\t")) == scores(clean)
    assert scores(log)[:2] == pytest.approx(scores(clean), abs=1e-6)


def test_a_run_keeps_how_its_cells_were_read(train, scores, keyrow, tmp_path):
    columns = planted(200) | {
        "city": ["北京", "NA", "", "上海"] * 50,
        "seen": ["1>2", "3"] * 100,
        "v": ["[0.5, 1]", "[2, 1.5]"] * 100,
    }
    log = write_log(tmp_path / "log", columns, "gbk", delimiter="~")
    flags = ["--encoding", "gbk", "--separator", "~", "--missing", "NA", "--bag-separator", ">"]
    train(log, *flags, "--bags", "seen")
    typed = {
        "city": ["北京", None, None, "上海"] * 50,
        "seen": [[1, 2], [3]] * 100,
        "v": [[0.5, 1], [2, 1.5]] * 100,
    }
    parquet.write_table(pa.table(columns | typed), tmp_path / "typed")
    expected = scores(tmp_path / "typed")
    assert scores(log) == scores(write_log(tmp_path / "utf-8", columns)) == expected
    train(log, "--init-from", tmp_path / "run", "--lr", 0, "--dense-lr", 0, out="child")
    assert scores(log, run="child") == expected
    assert train(log, "--resume", "--epochs", 2)["steps"] == 10
    status, _, errors = keyrow(
        "train", log, "--out", tmp_path / "run", "--resume", "--missing", "u1"
    )
    assert (status, "trained on other rows or columns" in errors) == (2, True)


def test_a_run_on_a_converted_log_reads_logs_as_the_conversion_did(train, scores, keyrow, tmp_path):
    columns = planted(60) | {"user": ["NA", "a", "b"] * 20}
    log = write_log(tmp_path / "log", columns)
    keyrow("convert", log, "--out", tmp_path / "set", "--missing", "NA")
    train(tmp_path / "set")
    assert scores(log) == scores(
        write_log(tmp_path / "empty", columns | {"user": ["", "a", "b"] * 20})
    )


def test_a_renamed_column_does_not_lose_its_table_in_silence(train, keyrow, tmp_path):
    columns = planted(100) | {"item": [1, 2] * 50}
    train(write_log(tmp_path / "log", columns))
    renamed = write_log(tmp_path / "new", without(columns, "user") | {"user_id": columns["user"]})
    command = ["train", renamed, "--init-from", tmp_path / "run", "--out", tmp_path / "child"]
    status, _, errors = keyrow(*command)
    assert status == 2
    assert "trained on user," in errors
    assert "has user_id instead" in errors
    assert "--drop-features" in errors
    assert keyrow("train", tmp_path / "log", *command[2:], "--dense", "item")[0] == 2
    status, _, errors = keyrow(*command, "--drop-features")
    assert (status, "Features left out: user." in errors) == (0, True)


def test_a_later_log_may_have_another_bag_separator(train, tmp_path):
    columns = planted(100) | {"seen": ["1|2", "3"] * 50, "tags": ["a|b", "a"] * 50}
    train(write_log(tmp_path / "log", columns))
    later = write_log(tmp_path / "later", columns | {"seen": ["1>2", "3"] * 50})
    result = train(later, "--init-from", tmp_path / "run", "--bag-separator", ">", out="child")
    assert result["unknown"] == {"seen": 0, "tags": 0, "user": 0}


def test_few_rows_without_a_header_are_not_guessed_at(train, keyrow, tmp_path):
    columns = without(planted(100), "price") | {"day": ["2024-01-02"] * 100}
    train(write_log(tmp_path / "log", columns, header=False), "--label", "column1")
    (tmp_path / "new").write_text("1,u3\n0,u4\n")
    status, _, errors = keyrow("predict", tmp_path / "run", tmp_path / "new", "-o", "-")
    assert (status, "too few rows to tell" in errors) == (2, True)
