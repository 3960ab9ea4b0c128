"""Labels that are numbers or words, and the weights of rows."""

import json
import random
import sys

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import keyrow as kr
from helpers import figures
from keyrow._base import _core
from keyrow._base.errors import UserError
from keyrow._learn.training_data import open_training
from keyrow._readers.logs import ordering, reader
from keyrow._readers.logs.formats import text_stream
from keyrow._readers.logs.roles import row_sample
from keyrow._readers.options import ReadOptions, Task
from keyrow._readers.shards import InputShard
from keyrow._runs.record import read_record
from keyrow._runs.settings import Job, Place, Settings
from logs import drawn, planted, read, write_log

pytestmark = pytest.mark.cpu_engine

REGRESSION = {"task": Task.REGRESSION}


@pytest.fixture
def write(tmp_path):
    return lambda columns, name="log", **more: write_log(tmp_path / name, columns, **more)


def opened(path, notice=str, shuffle_buffer=0, **options):
    job = Job(
        [path], [], ReadOptions(**options), {}, Place(), None, None, False, None, False, None, 1
    )
    return open_training(job, Settings(shuffle_buffer=shuffle_buffer), None, False, notice)


def column(split, name):
    return np.concatenate([getattr(batch, name) for batch in split.batches(37)])


def rated(rows, seed=0):
    return drawn(
        rows,
        seed,
        rating=lambda draw: draw.randrange(-8, 40) / 4,
        user=lambda draw: f"u{draw.randrange(9)}",
        w=lambda draw: draw.randrange(8) / 2,
    )


def test_a_regression_reads_its_labels_as_numbers_and_does_not_scale_them(write):
    cells = {"Rating": ["-2,5", "1.234,5", " 7 ", "0", "-1", "3,25 €"], "user": list("abcabc")}
    log = kr.data.ClickLog(write(cells, delimiter=";"), 9, task="regression")
    assert next(iter(log)).labels.tolist() == [-2.5, 1234.5, 7, 0, -1, 3.25]
    assert str(log.columns).startswith("Label: Rating (regression)")


def test_a_late_cell_shows_the_decimal_mark_of_labels_and_weights(write):
    cells = ["1,250"] * 300 + ["0,5"]
    path = write({"y": cells, "w": cells, "user": ["a"] * 301}, delimiter=";")
    [batch] = kr.data.ClickLog(path, 999, task="regression", weight="w")
    assert batch.labels.tolist() == batch.weights.tolist() == [1.25] * 300 + [0.5]


@pytest.mark.parametrize("cell", ["", "NA", "yes", "inf", "1e39", "three"])
def test_a_regression_label_that_is_no_number_makes_a_bad_line(write, cell):
    path = write({"user": list("abc"), "y": [1.5, cell, 2]})
    with pytest.raises(UserError, match=rf"log, line 3, column 2 \(y\): '{cell}' is not a finite"):
        read(path, task="regression")
    assert read(path, task="regression", skip_bad_lines=True)["label"] == [1.5, 2]


@pytest.mark.parametrize("cell", ["", "NA", "-0.5", "inf", "1e39", "heavy"])
def test_a_weight_is_finite_and_not_negative(write, cell):
    path = write({"click": [0, 1, 1], "user": list("abc"), "w": [0, cell, 2]})
    with pytest.raises(UserError, match=rf"log, line 3, column 3 \(w\): '{cell}' is not a weight"):
        read(path, weight="w")
    [batch] = kr.data.ClickLog(path, 9, weight="w", skip_bad_lines=True)
    assert batch.to("cpu").weights.tolist() == [0, 2]
    assert batch.dense_features is None
    assert batch.sparse_features.keys() == ["user"]


@pytest.mark.parametrize(
    ("cells", "positive"),
    [
        (["<=50K", " >50k", "<=50k ", ">50K"], ">50K"),
        (["Not  spam", "SPAM", "not spam", "spam"], " Spam"),
        (["1", "2.0", "1.0", "2"], 2),
        (["1", "0", "1", "0"], 0),
        (["N", "F", "n", "f"], "f"),
        (["None", "Ärger", "none", "äRGER"], "ärger"),
    ],
)
def test_the_user_names_one_of_two_classes(write, cells, positive):
    path = write({"label": cells, "user": list("abcd")})
    assert read(path, positive=positive)["label"] == [0, 1, 0, 1]


def test_classes_hold_for_later_files_of_any_format(write, tmp_path, monkeypatch):
    monkeypatch.setattr(text_stream, "BLOCK_BYTES", 64)
    path = write({"label": [2] * 50 + [1] * 5, "user": ["a"] * 55})
    columns = kr.data.ClickLog(path, 1, positive="2").columns
    assert columns.conventions.classes == ("1", "2")
    parquet.write_table(pa.table({"label": [1.0, 2, 3], "user": list("abc")}), tmp_path / "next")
    with pytest.raises(UserError, match=r"row 3, column 1 \(label\): '3.0' is neither '2' nor '1'"):
        read(tmp_path / "next", columns=columns)
    assert read(tmp_path / "next", columns=columns, skip_bad_lines=True)["label"] == [0, 1]


@pytest.mark.parametrize(
    ("cells", "flags", "message"),
    [
        (["ham", "spam"], [], "'ham' and 'spam': name the one to predict, as in --positive 'spam'"),
        (["ham", "spam"], ["--skip-bad-lines"], "as in --positive 'spam'"),
        ([1, 2], [], "as in --positive '2'"),
        ([1, 2, 3, 4, 5], [], "--threshold X makes X and above a click, and --task regression"),
        (["ham", "spam"], ["--positive", "eggs"], "is 'eggs'. It holds 'ham', 'spam'."),
        (["a", "b", "c"], ["--positive", "a", "--skip-bad-lines"], "'c' is neither 'a' nor 'b'"),
        (["spam"], ["--positive", "spam"], "every training row is a click"),
        ([2.5], ["--task", "regression"], "every training row has the label 2.5"),
        ([0, 1], ["--weight", "none"], "every training row has the weight 0 in none"),
        ([0, 1], ["--weight", "odd"], "every training row is a click"),
        ([0, 1], ["--weight", "nowhere"], "has no column 'nowhere'"),
        ([0, 1], ["--weight", "odd", "--dense", "odd"], "is given two roles"),
        ([0, 1], ["--positive", "1", "--threshold", "1"], "cannot be combined with a threshold"),
        ([0, 1], ["--task", "regression", "--positive", "1"], "a regression does not have"),
    ],
)
def test_labels_that_cannot_be_learnt_get_their_remedy(keyrow, write, cells, flags, message):
    others = {"user": ["a"] * 30, "none": [0] * 24 + [1] * 6, "odd": [0, 1] * 15}
    status, _, errors = keyrow("train", write({"label": (cells * 30)[:30], **others}), *flags)
    assert status == 2
    assert message in errors


@pytest.mark.parametrize("buffer_bytes", [0, 1000, 2**20])
@pytest.mark.parametrize("weight", [None, "w"])
def test_the_mean_and_spread_are_those_of_the_training_rows(
    write, monkeypatch, weight, buffer_bytes
):
    columns = rated(500)
    columns["rating"] = [10**6 + x for x in columns["rating"][:400]] + [-1e9, 1e9] * 50
    whole = opened(write(columns), weight=weight, **REGRESSION)
    monkeypatch.setattr(text_stream, "BLOCK_BYTES", 300)
    monkeypatch.setattr(reader, "BUFFER_BYTES", buffer_bytes)
    monkeypatch.setattr(reader, "ROWS_BETWEEN_SEEK_POINTS", 30)
    data = opened(write(columns), weight=weight, **REGRESSION)
    labels, weights = np.array(columns["rating"][:400]), weight and columns["w"][:400]
    mean = np.average(labels, weights=weights)
    assert data.label_mean == pytest.approx(mean, abs=1e-8)
    assert data.label_std**2 == pytest.approx(np.average((labels - mean) ** 2, weights=weights))
    for name in ("label_mean", "label_std", "identity"):
        assert getattr(data, name) == getattr(whole, name)
    assert [*column(data.train, "labels"), *column(data.test, "labels")] == columns["rating"]


def test_the_click_rate_is_weighted_and_weights_of_one_change_nothing(write):
    columns = planted(1000)
    plain = opened(write(columns)).label_mean
    assert opened(write(columns | {"w": [1] * 1000}), weight="w").label_mean == plain
    tripled = columns | {"w": [1 + 2 * click for click in columns["click"]]}
    rate = opened(write(tripled), weight="w").label_mean
    assert rate == pytest.approx(3 * plain / (1 + 2 * plain), abs=1e-3)


@pytest.mark.parametrize("buffer_bytes", [1000, 2**20])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_a_weight_stays_with_its_row(write, monkeypatch, is_sorted, buffer_bytes):
    monkeypatch.setattr(text_stream, "BLOCK_BYTES", 300)
    monkeypatch.setattr(reader, "BUFFER_BYTES", buffer_bytes)
    monkeypatch.setattr(reader, "ROWS_BETWEEN_SEEK_POINTS", 30)
    clicks = (sorted if is_sorted else list)(planted(300)["click"])
    ids = random.Random(0).sample(range(1000), 300)
    path = write({"click": clicks, "user": ids, "w": ids})
    data = opened(path, shuffle_buffer=50, weight="w")
    assert data.train.is_interleaved == is_sorted
    data.train.reader.prepare_selections()
    seen = []
    for split in (data.train, data.test):
        for rank in range(3):
            local = InputShard(rank, 3).of(split)
            assert column(local, "weights").tolist() == column(local, "keys").tolist()
            of_all_ids = InputShard(rank, 3, ["user"]).of(split)
            assert column(of_all_ids, "weights").tolist() == column(local, "keys").tolist()
            seen += zip(column(local, "weights"), column(local, "labels"), strict=True)
    assert sorted(seen) == sorted(zip(ids, clicks, strict=True))


@pytest.mark.parametrize(
    "draw_label", [lambda d: d.randrange(5), lambda d: round(d.paretovariate(0.7), 2)]
)
@pytest.mark.parametrize("descends", [False, True])
def test_a_log_sorted_by_a_number_is_shuffled_or_refused(write, monkeypatch, draw_label, descends):
    columns = drawn(3000, y=draw_label, user=lambda draw: draw.choice("ab"))
    assert not opened(write(columns), **REGRESSION).train.is_interleaved
    columns["y"].sort(reverse=descends)
    data = opened(write(columns), (notices := []).append, **REGRESSION)
    train, test = column(data.train, "labels"), column(data.test, "labels")
    assert "The rows are sorted by label, so they are shuffled." in notices
    assert sorted([*train, *test]) == sorted(np.float32(columns["y"]))
    for part in (train[:600], train[-600:], test):
        assert np.median(part) == pytest.approx(np.median(columns["y"]), rel=0.2)
    assert data.label_mean == pytest.approx(train.mean(dtype=np.float64))
    monkeypatch.setattr(ordering, "BUFFER_BYTES", 1000)
    with pytest.raises(UserError, match="sorted by label, and too many to shuffle in memory"):
        opened(write(columns), **REGRESSION)


def test_a_trend_and_mostly_zeros_keep_their_order(write):
    columns = drawn(3000, y=random.Random.random, user=lambda draw: draw.choice("ab"))
    trend, rare = [y + i / 500 for i, y in enumerate(columns["y"])], [*columns["y"]]
    for labels, drifts in ((trend, True), ([y * (y > 0.997) for y in rare], False)):
        data = opened(write(columns | {"y": labels}), (notices := []).append, **REGRESSION)
        assert column(data.test, "labels").tolist() == np.float32(labels[2400:]).tolist()
        assert any("shuffle it" in notice for notice in notices) == drifts


def test_a_regression_chooses_roles_and_finds_leaks(write):
    draw = random.Random(0)
    columns = drawn(
        2000, a=lambda d: d.randrange(100, 9000), b=lambda d: int(1.05 ** d.randrange(99))
    )
    effects = {b: draw.gauss(0, 3) for b in columns["b"]}
    columns["y"] = [a / 1000 + effects[b] for a, b in zip(columns["a"], columns["b"], strict=True)]
    found = opened(write(columns), **REGRESSION).columns
    assert (found.label, found.dense, found.sparse) == ("y", ("a",), ("b",))
    columns["cost"] = [round(2**y, 6) for y in columns["y"]]
    with pytest.raises(UserError, match=r"\(cost\) gives the label away: alone it has a rank corr"):
        opened(write(columns), **REGRESSION)


@pytest.mark.parametrize("is_regression", [False, True])
def test_no_held_out_label_changes_the_figures_that_decide_a_role(monkeypatch, is_regression):
    monkeypatch.setattr(row_sample, "_MAX_ROWS", 200)
    random, rules = np.random.default_rng(0), _core.CellRules([], _core.Decimal.POINT, True)
    cells, labels = pa.array(random.integers(50, size=5000)), random.integers(2, size=5000) * 1.0

    def aucs(labels, block):
        sample = row_sample.RowSample([0], is_regression)
        for at in range(0, 5000, block):
            sample.add(labels[at : at + block], {0: (cells[at : at + block], rules)}, range(block))
        return sample.aucs(0)

    others = np.append(labels[:4000], random.random(1000) < 0.25)
    assert aucs(labels, 5000) == aucs(others, 5000) == aucs(others, 130) != aucs(labels[::-1], 5000)


def test_ratings_in_the_form_of_movielens_need_only_the_task(keyrow, tmp_path):
    rows = [(i // 3, i % 40 * 3, i % 5 + 0.5, 978300760 + i * 7919 % 1000) for i in range(200)]
    for name, cells in (("all", (0, 1, 2, 3)), ("unrated", (0, 1, 3))):
        lines = ("::".join(str(row[cell]) for cell in cells) for row in rows)
        (tmp_path / name).write_text("\n".join(lines))
    assert "--task regression" in keyrow("train", tmp_path / "all")[2]
    columns = opened(tmp_path / "all", **REGRESSION).columns
    assert columns == kr.data.Columns("column3", (), ("column1", "column2"))
    for name in ("all", "unrated"):
        found = read(tmp_path / name, columns=columns, labelled=False)
        assert found["column2"] == [[row[1]] for row in rows]


def test_a_run_keeps_its_classes_and_weights(keyrow, write, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)  # Pictures take seconds.
    columns, run = planted(200), tmp_path / "run"
    columns |= {"click": [("ham", "spam")[c] for c in columns["click"]], "w": [1, 3] * 100}
    log, bare = write(columns), write({k: v for k, v in columns.items() if k != "w"}, "bare")
    figures(keyrow("train", log, "--positive", "SPAM", "--weight", "w", "--out", run, "--json"))
    assert json.loads((run / "settings.json").read_text())["keyrow_run"] == 3
    assert "weighted by w." in keyrow("eval", run, log)[2]
    assert "no column w, so they count equally" in keyrow("eval", run, bare)[2]
    assert "weighted by price." in keyrow("eval", run, bare, "--weight", "price")[2]
    assert keyrow("eval", run, bare, "--weight", "w")[0] == 2
    unweighable = write(columns | {"w": ["?"] * 200}, "unweighable")
    assert (
        keyrow("predict", run, bare, "-o", "-")[1]
        == keyrow("predict", run, unweighable, "-o", "-")[1]
        != ""
    )

    resume = "--out", run, "--resume"
    assert keyrow("train", log, *resume, "--positive", "Spam", "--weight", "W")[0] == 0
    for arguments in (
        (log, "--positive", "ham"),
        (log, "--weight", "price"),
        (log, "--task", "regression"),
        (bare,),
        (write(columns | {"w": [3, 1] * 100}, "reweighted"),),
    ):
        status, _, errors = keyrow("train", *arguments, *resume)
        assert status == 2
        assert "--resume: the run" in errors or "task is binary" in errors

    for name, data, weight in (("same", log, "w"), ("plain", bare, None)):
        assert keyrow("train", data, "--init-from", run, "--out", tmp_path / name)[0] == 0
        conventions = read_record(tmp_path / name).columns.conventions
        assert (conventions.classes, conventions.weight) == (("ham", "spam"), weight)
    assert "task is binary" in keyrow("train", log, "--init-from", run, "--task", "regression")[2]


def test_convert_keeps_classes_and_refuses_what_its_format_lacks(keyrow, write, tmp_path):
    log, out = write({"y": [1, 2] * 10, "user": list("ab") * 10, "w": [1] * 20}), tmp_path / "set"
    assert keyrow("convert", log, "--out", out, "--positive", 1)[0] == 0
    assert opened(out).columns.conventions.classes == ("2", "1")
    assert column(opened(out).train, "labels").tolist() == [1, 0] * 8
    for flags in (("--task", "regression"), ("--weight", "w")):
        for command in (("convert", log, "--out", out), ("train", out)):
            assert "labels of 0 and 1 and no weights" in keyrow(*command, *flags)[2]


def test_a_log_without_ids_opens(write):
    data = opened(write({"click": [0, 1] * 10, "price": [0.5, 2] * 10}))
    batch = next(data.train.batches(16))
    assert (batch.dense.shape, batch.lengths.shape, len(batch.keys)) == ((16, 1), (0, 16), 0)
