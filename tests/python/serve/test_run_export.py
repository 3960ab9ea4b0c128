"""`keyrow export`: its scores are the run's, and it replaces nothing by mistake."""

import json
import random
import shutil

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import keyrow as kr
from helpers import FIXTURES, figures, run_python
from keyrow._base import _core
from keyrow._learn.countnet import backend
from keyrow._learn.countnet.model import examples_of
from keyrow._readers.options import ReadOptions
from keyrow._readers.scoring_data import open_scoring
from keyrow._runs.metrics import predictions
from keyrow._runs.record import read_record
from keyrow._serve import run_export
from logs import write_log

pytestmark = [pytest.mark.cpu_engine, pytest.mark.usefixtures("no_picture")]

RELEASE = FIXTURES / "release-370e650"
EXPECTED = json.loads((RELEASE / "expected.json").read_text())["runs"]
ROLES = ["--label", "click", "--sparse", "user,item", "--bags", "tags", "--ignore", "stars"]
STARS = [*ROLES[2:-1], "click", "--label", "stars", "--task", "regression"]
NO_NUMBERS = [*ROLES[:-1], "stars,price,age"]
SMALL = ["--batch-size", 64, "--top", "20,9", "--bottom", 7]


def shop(rows, seed=0, users=60):
    draw = random.Random(seed)

    def cells(make, gaps=0.1):
        return ["" if draw.random() < gaps else make() for _ in range(rows)]

    ids = [draw.randrange(users) for _ in range(rows)]
    return {
        "click": [int(draw.random() < (0.2 if user % 2 else 0.8)) for user in ids],
        "stars": [round(user % 5 + draw.random(), 2) for user in ids],
        "user": [f"u{user}" for user in ids],
        "item": cells(lambda: f"i{draw.randrange(users // 4)}"),
        "tags": cells(lambda: "|".join(draw.choices("abcdefgh", k=draw.randint(1, 4)))),
        "price": cells(lambda: round(draw.lognormvariate(2, 1), 2)),
        "age": cells(lambda: draw.randrange(-3, 70), 0),
    }


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """One to train on, and one that has unknown ids too."""
    folder = tmp_path_factory.mktemp("logs")
    later = write_log(folder / "later.csv", shop(601, 1, users=80))
    return write_log(folder / "log.csv", shop(600)), later


@pytest.fixture
def run(keyrow, logs, tmp_path):
    figures(keyrow("train", logs[0], *ROLES, "--epochs", 2, "--out", tmp_path / "run", "--json"))
    return tmp_path / "run"


def run_scores(keyrow, run, data):
    status, output, errors = keyrow("predict", run, data, "-o", "-")
    assert status == 0, errors
    return np.array(output.split()[1:], float)


def export_scores(export, run, data):
    record, scorer = read_record(run), _core.Scorer(_core.Export(export))
    split = open_scoring([data], record.columns, record.log_dense, ReadOptions(), False, len)
    [batch] = split.batches(len(split))
    outputs = np.empty(len(split), np.float32)
    scorer.score(examples_of(batch), outputs, _core.ScoreScale.LOGIT)
    return predictions(outputs, record.columns.is_regression)


def export(keyrow, run, out, *flags):
    return figures(keyrow("export", run, "--out", out, "--json", *flags))


def refusal(keyrow, *arguments):
    status, output, errors = keyrow(*arguments)
    assert (status, output) == (2, ""), errors
    return errors.splitlines()[-1]


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize(
    "flags",
    [
        ROLES,
        STARS,
        [*NO_NUMBERS, "--dim", 19, "--row-dtype", "bfloat16", "--optimizer", "adam"],
        [*ROLES, "--min-count", 3, "--max-rows", 30, "--row-dtype", "float16", "--dim", 1],
        ["--label", "click", "--ignore", "stars,user,item,tags"],
    ],
)
@pytest.mark.parametrize("is_streamed", [False, True])
def test_countnet_gives_the_bits_of_its_run(
    keyrow, logs, tmp_path, monkeypatch, flags, is_streamed
):
    def streamed(*arguments, chosen=backend.chosen):
        settings, recipe = chosen(*arguments)
        return settings, recipe | {"in_memory": False, "pairs": False, "buckets": 11}

    if is_streamed:
        monkeypatch.setattr(backend, "chosen", streamed)
    run, out = tmp_path / "run", tmp_path / "export"
    figures(keyrow("train", logs[0], *flags, "--epochs", 2, "--out", run, "--json"))
    assert export(keyrow, run, out)["model"] == "countnet"
    expected = run_scores(keyrow, run, logs[1])
    assert len(set(expected)) > 50
    assert export_scores(out, run, logs[1]).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        *((model, flags) for model in ("dlrm", "dcn", "deepfm") for flags in (STARS, NO_NUMBERS)),
        ("dlrm", [*ROLES, "--dim", 37, "--row-dtype", "bfloat16", "--top", 130]),
        ("dcn", [*ROLES, "--cross-rank", 0, "--cross-layers", 3, "--dim", 3]),
        ("deepfm", [*ROLES, "--min-count", 3, "--max-rows", 30, "--bottom", "5,6"]),
    ],
)
def test_a_network_gives_the_scores_of_its_run(keyrow, logs, tmp_path, model, flags):
    run, out = tmp_path / "run", tmp_path / "export"
    figures(keyrow("train", logs[0], "--model", model, *SMALL, *flags, "--out", run, "--json"))
    for state in [*run.glob("*-state.safetensors"), *run.glob("*-optimizer.safetensors")]:
        state.rename(tmp_path / state.name)
    assert list(tmp_path.glob("*-state.safetensors"))
    export(keyrow, run, out)
    expected = run_scores(keyrow, run, logs[1])
    assert expected.std() > 1e-3
    assert export_scores(out, run, logs[1]) == pytest.approx(expected, abs=2e-6)


@pytest.mark.parametrize("model", ["countnet", "dlrm"])
def test_a_run_on_a_split_binary_data_set(keyrow, log, tmp_path, model):
    data, run, out = tmp_path / "binary", tmp_path / "run", tmp_path / "export"
    assert keyrow("convert", log, "--out", data)[0] == 0
    figures(keyrow("train", data, "--model", model, "--out", run, "--json"))
    check = export(keyrow, run, out, "--check", data)["check"]
    expected = run_scores(keyrow, run, data)
    assert check["rows"] == len(expected)
    assert export_scores(out, run, data) == pytest.approx(expected, abs=2e-6)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_run_of_the_release(keyrow, tmp_path, name):
    export(keyrow, run := RELEASE / f"run-{name}", tmp_path)
    for log, scores in EXPECTED[name]["scores"].items():
        assert export_scores(tmp_path, run, RELEASE / log) == pytest.approx(scores, abs=2e-6)


def test_every_model_is_exported_checked_and_served_without_torch(keyrow, run, logs, tmp_path):
    code = """
        import csv, json, sys
        sys.modules["torch"] = None
        import keyrow as kr
        from keyrow._cli import app
        _, out, *paths = sys.argv
        for run, log in zip(paths[::2], paths[1::2]):
            app(["export", run, "--out", out, "--check", log], standalone_mode=False)
            with open(log, newline="", encoding="utf-8") as file:
                records = list(csv.DictReader(file))
            print(json.dumps(kr.serving.Model(out).predict(records).tolist()))
    """
    cases = {"countnet": (run, logs[1], run_scores(keyrow, run, logs[1]))}
    for name in ("dlrm", "dcn", "deepfm"):
        scores = EXPECTED[name]["scores"]["log.csv"]
        cases[name] = RELEASE / f"run-{name}", RELEASE / "log.csv", scores
    out, paths = tmp_path / "export", [path for case in cases.values() for path in case[:2]]
    lines = iter(run_python(code, out, *paths).splitlines())
    for name, (_, _, scores) in cases.items():
        exported, _, check, served = (next(lines) for _ in range(4))
        assert exported.startswith(f"Exported {name} to {out} as float32: ")
        assert check.endswith("its scores differ by at most 0")
        assert json.loads(served) == pytest.approx(scores, abs=2e-6)


def test_an_estimator_is_exported_and_a_little_learning_changes_little(keyrow, tmp_path):
    frame = pd.DataFrame(shop(20_000, users=20_000))[["click", "user", "item"]]
    x, y = frame[["user", "item"]], frame["click"]
    model, run, out = kr.Classifier(epochs=1).fit(x, y), tmp_path / "run", tmp_path / "export"
    model.save(run)
    first = export(keyrow, run, out)
    assert first["bytes_written"] >= first["bytes"] > 500_000
    assert export(keyrow, run, out) == first | {"bytes_written": 0}
    model.partial_fit(x[:20], y[:20]).save(run)
    assert 0 < export(keyrow, run, out)["bytes_written"] < first["bytes"] / 20
    x[:500].to_csv(tmp_path / "rows.csv", index=False)
    scores = export_scores(out, run, tmp_path / "rows.csv")
    assert scores == pytest.approx(model.predict_proba(x[:500])[:, 1], abs=1e-7)


def test_a_run_is_exported_while_it_trains(keyrow, logs, tmp_path, monkeypatch):
    """The run holds its lock, and its saves are increments."""
    from keyrow._runs.directory import RunDirectory

    run, out, saved = tmp_path / "run", tmp_path / "export", []

    def save(self, *arguments, real=RunDirectory.save, **more):
        real(self, *arguments, **more)
        run_export.export_run(run, out)
        copy = shutil.copytree(run, tmp_path / f"save{len(saved)}")
        saved.append((copy, export_scores(out, run, logs[1])))

    monkeypatch.setattr(RunDirectory, "save", save)
    flags = ["--model", "deepfm", *SMALL, "--save-every", 3, "--max-rows", 40, "--json"]
    figures(keyrow("train", logs[0], *ROLES, *flags, "--out", run))
    assert len(saved) >= 3
    for copy, scores in saved:
        assert scores == pytest.approx(run_scores(keyrow, copy, logs[1]), abs=2e-6)


def test_the_record_is_that_of_the_weights(keyrow, run, logs, tmp_path, monkeypatch):
    """Another model takes the run's place just as the export starts."""
    real = run_export.read_record

    def then_replaced(path):
        record = real(path)
        shutil.rmtree(run)
        shutil.copytree(RELEASE / "run-dlrm", run)
        return record

    monkeypatch.setattr(run_export, "read_record", then_replaced)
    assert export(keyrow, run, tmp_path / "export")["model"] == "dlrm"


@pytest.mark.parametrize(("dtype", "limit"), [("float16", 1e-4), ("int8", 1e-3), ("int4", 2e-2)])
def test_check_reports_what_a_smaller_type_costs(keyrow, run, logs, tmp_path, dtype, limit):
    out, whole = tmp_path / "export", tmp_path / "whole"
    result = export(keyrow, run, out, "--dtype", dtype, "--check", logs[1])
    check, evaluated = result["check"], figures(keyrow("eval", run, logs[1], "--json"))
    assert check["run"] == {name: evaluated[name] for name in ("auc", "log_loss")}
    assert check["export"] == pytest.approx(check["run"], abs=limit)
    assert check["export"] != check["run"]
    differences = export_scores(out, run, logs[1]) - run_scores(keyrow, run, logs[1])
    assert 0 < check["max_difference"] == np.abs(differences).max() < limit
    export(keyrow, run, whole)
    small, exact = (kr.serving.Tables(path)["user"] for path in (out, whole))
    keys = exact.keys()
    assert np.array_equal(small.lookup(keys)[:, :3], exact.lookup(keys)[:, :3])  # The counts.


@pytest.mark.parametrize("model", ["countnet", "deepfm"])
def test_vectors_are_those_of_the_run(keyrow, logs, tmp_path, model):
    run, out = tmp_path / "run", tmp_path / "export"
    figures(keyrow("train", logs[0], *ROLES, "--model", model, "--out", run, "--json"))
    for source in (RELEASE / "run-dlrm", run):  # The second file replaces the first.
        export(keyrow, source, out, "--vectors", out / "vectors.parquet")
    rows = pq.read_table(out / "vectors.parquet").to_pylist()
    module, tables = "vectors" if model == "countnet" else "sparse", kr.arrays.load(run).tables
    assert {(row["table"], row["key"]): row["vector"] for row in rows} == {
        (name, key): tables[f"{module}.{name}"].get(key).tolist()
        for name in ("user", "item", "tags")
        for key in tables[f"{module}.{name}"].keys().tolist()
    }


def test_a_mistake_replaces_nothing(keyrow, run, logs, tmp_path):
    out, data = tmp_path / "export", tmp_path / "data.parquet"
    export(keyrow, RELEASE / "run-dlrm", out)
    pd.read_csv(logs[1]).to_parquet(data)
    broken, notes = tmp_path / "broken.csv", tmp_path / "notes.parquet"
    notes.write_text("not Parquet")
    broken.write_text(logs[1].read_text() + "1,2\n")
    unlabelled = write_log(tmp_path / "x.csv", {k: v for k, v in shop(9).items() if k != "click"})
    before = files_of(out), files_of(run), files_of(tmp_path)
    for flags, message in [
        (["--check", tmp_path / "absent.csv"], "absent.csv"),
        (["--check", broken], "broken.csv"),
        (["--check", unlabelled], "click"),
        (["--missing", "?"], "--missing: it says how to read the rows of --check"),
        (["--vectors", tmp_path / "vectors.csv"], "must name a Parquet file"),
        (["--vectors", tmp_path / "absent" / "v.parquet"], "is not a directory"),
        (["--vectors", data, "--check", data], "is one of the inputs"),
        (["--vectors", data], "holds something other than vectors"),
        (["--vectors", notes], "holds something other than vectors"),
        (["--vectors", out / "v.pq", "--out", out / "v.pq"], "would be a directory of --out"),
        (["--out", run], "holds a run or a checkpoint"),
        (["--out", data], "is a file"),
    ]:
        assert message in refusal(keyrow, "export", run, "--out", out, *flags)
    assert "there is no run here" in refusal(keyrow, "export", out, "--out", out)
    assert (files_of(out), files_of(run), files_of(tmp_path)) == before
    assert "holds an export" in refusal(keyrow, "train", logs[0], "--out", out)
    assert files_of(out).keys() - {".lock"} == before[0].keys()
    assert export(keyrow, run, out, "--check", broken, "--skip-bad-lines")["check"]["rows"] == 601


@pytest.mark.parametrize("damage", ["weight", "row", "lost"])
def test_a_ruined_run_is_refused(keyrow, tmp_path, monkeypatch, damage):
    out, run = tmp_path / "export", tmp_path / "run"
    export(keyrow, RELEASE / "run-dlrm", out)
    before, saved = files_of(out), kr.arrays.load(RELEASE / "run-deepfm")
    arrays = dict(saved.arrays)
    if damage == "weight":
        arrays["top.0.weight"][1, 2] = np.inf
    elif damage == "lost":
        del arrays["output.weight"]
    else:  # Only the first release could store such a row.
        get = kr.arrays.Table.get
        monkeypatch.setattr(kr.arrays.Table, "get", lambda *arguments: get(*arguments) * np.nan)
    kr.arrays.save(run, saved.tables, arrays, extra=saved.extra)
    message = refusal(keyrow, "export", run, "--out", out)
    assert ("do not fit its settings" if damage == "lost" else "not finite") in message
    assert files_of(out) == before


def test_an_export_among_logs_is_not_read_as_one(keyrow, run, logs, tmp_path):
    (data := tmp_path / "data").mkdir()
    shutil.copy(logs[1], data)
    export(keyrow, run, data / "export")
    assert export(keyrow, run, data, "--check", data)["check"]["rows"] == 601
    assert figures(keyrow("eval", run, data, "--json"))["rows"] == 601


def test_inspect_describes_and_verifies_an_export(keyrow, run, tmp_path):
    out = tmp_path / "export"
    written = export(keyrow, run, out, "--dtype", "int8")
    result = figures(keyrow("inspect", out, "--json"))
    assert [result[name] for name in ("id", "model", "bytes")] == [
        written[name] for name in ("id", "model", "bytes")
    ]
    assert {"name": "user", "dim": 7, "dtype": "int8", "rows": 60} in result["tables"]
    assert "bytes in an export of countnet. All checksums match." in keyrow("inspect", out)[1]
    largest = max(out.iterdir(), key=lambda path: path.stat().st_size)
    content = bytearray(largest.read_bytes())
    content[len(content) // 2] ^= 1
    largest.write_bytes(content)
    assert largest.name in refusal(keyrow, "inspect", out)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["countnet", "dlrm"])
def test_int8_costs_little_on_real_data(keyrow, real_data, tmp_path, model):
    frame = pq.read_table(real_data / "criteo" / "kaggle_merged.parquet")
    train, test, run = tmp_path / "train.parquet", tmp_path / "test.parquet", tmp_path / "run"
    pq.write_table(frame[:8000], train)
    pq.write_table(frame[-5000:], test)
    figures(keyrow("train", train, "--model", model, "--no-test", "--out", run, "--json"))
    check = export(keyrow, run, tmp_path / "export", "--dtype", "int8", "--check", test)["check"]
    assert check["run"]["auc"] > 0.7
    assert check["export"]["auc"] == pytest.approx(check["run"]["auc"], abs=0.001)
