"""`eval` and its flags, against figures worked out from what `predict` writes."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

from helpers import figures
from keyrow._learn import importance
from keyrow._readers.batch import ArrayBatch
from keyrow._readers.logs.columns import Columns
from keyrow._readers.logs.conventions import Conventions

pytestmark = [pytest.mark.cpu_engine, pytest.mark.usefixtures("no_picture")]

MODELS = {"countnet": ["--epochs", 2], "dlrm": ["--dim", 4, "--top", 8, "--batch-size", 32]}


@pytest.fixture
def frame():
    draw, rows = np.random.default_rng(0), 600
    users, prices = draw.integers(20, size=rows), draw.random(rows).round(2)
    y = 2 * (users % 2) + prices + draw.normal(size=rows) / 2
    return pd.DataFrame(
        {
            "click": (y > 1.5).astype(int),
            "y": (1000 * y).round(),
            "user": users,
            "noise": draw.integers(3, size=rows),
            "price": prices,
            "page": draw.choice(["7", "07", "a", "b", ""], rows),
            "w": draw.integers(4, size=rows),
        }
    )


@pytest.fixture
def train(keyrow, frame, tmp_path):
    frame.to_csv(tmp_path / "log.csv", index=False)

    def train(name, *flags, label="click", model="countnet", ignored=()):
        ignored = {"click", "y", "page", "w", *ignored} - {label, *flags}
        words = ["--label", label, "--ignore", ",".join(sorted(ignored)), "--sparse", "user,noise"]
        words += ["--task", "regression"] * (label == "y") + ["--model", model, *MODELS[model]]
        figures(
            keyrow(
                "train", tmp_path / "log.csv", *words, *flags, "--out", tmp_path / name, "--json"
            )
        )
        return tmp_path / name

    return train


def scored(keyrow, run, log):
    output = run.with_suffix(".parquet")
    assert keyrow("predict", run, log, "-o", output)[0] == 0
    return pd.read_parquet(output).squeeze("columns")


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("label", ["click", "y"])
def test_the_flags_combine_with_weights(keyrow, train, frame, tmp_path, model, label):
    log = tmp_path / "log.csv"
    run = train("run", "--weight", "w", label=label, model=model)
    other = train("other", label=label, ignored=["price"])
    frame["this"], frame["other"] = this, _ = scored(keyrow, run, log), scored(keyrow, other, log)
    assert this.name == ("prediction" if label == "y" else "probability")
    name, measure = (
        ("rmse", sk.root_mean_squared_error) if label == "y" else ("auc", sk.roc_auc_score)
    )

    def overall(rows, scores="this"):
        return measure(rows[label], rows[scores], sample_weight=rows.w)

    groups = [rows for page, rows in frame.groupby("page") if page]
    command = ["eval", run, log, "--group-by", "PAGE", "--importance", "--against", other]
    found = figures(keyrow(*command, "--json"))
    assert found[name] == pytest.approx(overall(frame))
    assert (found["groups"], found["all_groups"]) == (4, 4)
    assert found[f"group_{name}"] == pytest.approx(np.mean(list(map(overall, groups))))
    assert found[f"weighted_group_{name}"] == pytest.approx(
        np.average(list(map(overall, groups)), weights=[rows.w.sum() for rows in groups])
    )
    against = found["against"][name]
    assert against["difference"] == pytest.approx(overall(frame) - overall(frame, "other"))
    assert against["low"] < against["difference"] < against["high"]
    assert found["against"][f"group_{name}"]["this"] == found[f"group_{name}"]

    order = np.argsort(np.random.PCG64([0, 1]).random_raw(len(frame)))
    frame.assign(user=frame.user.to_numpy()[order]).to_csv(tmp_path / "mixed.csv", index=False)
    frame["mixed"] = scored(keyrow, run, tmp_path / "mixed.csv")
    first, *others = found["importance"]
    assert (first["column"], len(others), found["importance_rows"]) == ("user", 2, 600)
    assert first[name] == pytest.approx(abs(overall(frame, "mixed") - overall(frame)))
    assert first[name] > others[0][name] >= others[1][name]
    status, text, _ = keyrow(*command)
    assert status == 0
    assert all(f"{value:.4f}" in text for value in (first[name], found[f"group_{name}"]))


def test_runs_are_paired_on_the_lines_that_both_can_read(keyrow, train, frame, tmp_path):
    run, other = train("run"), train("other", "--dense", "w", ignored=["price"])
    frame = frame.astype({"price": str, "w": str})
    frame.loc[[0, 5, 300], "price"] = frame.loc[[5, 6, 599], "w"] = "bad"
    frame.to_csv(log := tmp_path / "bad.csv", index=False)
    flags = "--skip-bad-lines", "--group-by", "user", "--json"
    found = figures(keyrow("eval", run, log, "--against", other, *flags))
    frame.drop([0, 5, 6, 300, 599]).to_csv(clean := tmp_path / "clean.csv", index=False)
    assert (found["rows"], found["against"]["rows"]) == (597, 595)
    for side, path in (("this", run), ("other", other)):
        alone = figures(keyrow("eval", path, clean, *flags))
        for name in ("auc", "log_loss", "group_auc"):
            assert found["against"][name][side] == pytest.approx(alone[name])
    same = figures(keyrow("eval", run, clean, "--against", run, "--json"))["against"]["auc"]
    assert (same["low"], same["difference"], same["high"]) == (0, 0, 0)


def test_what_cannot_be_compared_or_grouped_is_refused(keyrow, train, tmp_path):
    run = train("run")
    for flags, message in (
        (["--against", train("a", label="y")], "is a regression and"),
        (["--against", train("b", "--threshold", 1, label="w")], "read different labels in"),
        (["--against", tmp_path], "there is no run here"),
        (["--group-by", "nope"], "has no column 'nope'"),
    ):
        status, output, errors = keyrow("eval", run, tmp_path / "log.csv", *flags)
        assert (status, output, message in errors) == (2, "", True), errors


def test_a_data_set_is_grouped_as_its_log_is(keyrow, frame, tmp_path):
    frame[["click", "user", "price"]].to_csv(log := tmp_path / "log.csv", index=False)
    keyrow("convert", log, "--test", log, "--sparse", "user", "--out", tmp_path / "set")
    keyrow("train", tmp_path / "set", "--epochs", 1, "--out", run := tmp_path / "run")
    for column in ("user", "price"):
        found, wanted = (
            figures(keyrow("eval", run, data, "--group-by", column, "--json"))
            for data in (tmp_path / "set", log)
        )
        both = (frame.groupby(column).click.nunique() == 2).sum()
        assert (found["groups"], found["all_groups"]) == (both, frame[column].nunique())
        assert found["group_auc"] == pytest.approx(wanted["group_auc"], abs=0.02)


def test_a_columns_name_cannot_move_the_cursor(keyrow, frame, tmp_path):
    name = "[red]\x1b[2J"
    frame[["click", "user"]].rename(columns={"user": name}).to_parquet(log := tmp_path / "log")
    keyrow("train", log, "--sparse", name, "--epochs", 1, "--out", tmp_path / "run")
    _, output, _ = keyrow("eval", tmp_path / "run", log, "--group-by", name, "--importance")
    assert (output.count("[red]\\x1b[2J"), "\x1b" in output) == (2, False)


@pytest.mark.parametrize("limit", [10**9, 100_000])
def test_a_shuffle_moves_whole_cells_across_the_whole_log(monkeypatch, limit):
    """Sample n has the numbers n, -n and n, and a bag of n % 3 copies of n."""
    monkeypatch.setattr(importance, "BUFFER_BYTES", limit)

    def batch(numbers):
        lengths = (numbers % 3).astype(np.int32)
        dense = np.float32([numbers, -numbers, numbers]).T.copy()
        return ArrayBatch(["bag"], numbers.repeat(lengths), lengths[None], dense[:, 0], dense)

    buffer = importance.SampleBuffer(0)
    assert len(list(buffer.filled_from(map(batch, np.arange(10_000).reshape(20, -1))))) == 20
    samples = buffer.emptied(["bag"])
    places = samples.places
    assert len(places) == 10_000 if limit > 10**6 else limit / 80 < len(places) < limit / 40
    assert np.histogram(places, 4, (0, 10_000))[0] == pytest.approx([len(places) / 4] * 4, rel=0.15)
    columns = Columns(
        None, ["v[0]", "v[1]", "x"], ["bag"], conventions=Conventions(widths={"v": 2})
    )
    shuffled = dict(samples.shuffled(columns, 0))
    first, second, third = shuffled["v"].dense.T
    assert sorted(first) == (-np.sort(second)[::-1]).tolist() == third.tolist() == places.tolist()
    assert (first == -second).all()
    assert abs(np.corrcoef(first, places)[0, 1]) < 0.1
    batches = list(shuffled["bag"].batches(np.zeros(len(places), np.float32)))
    wanted = batch(first.astype(np.int64))
    assert (np.concatenate([own.keys for own in batches]) == wanted.keys).all()
    assert (np.concatenate([own.lengths for own in batches], 1) == wanted.lengths).all()
    assert (np.concatenate([own.dense for own in batches]) == batch(places).dense).all()
