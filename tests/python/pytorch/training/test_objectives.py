"""The PyTorch models on a regression, and with weights."""

import json

import numpy as np
import pytest

from helpers import figures
from keyrow._api.runs import open_model
from keyrow._runs.settings import Place
from logs import planted, write_log

pytestmark = pytest.mark.cpu_engine

SMALL = ("--dim", 4, "--bottom", 4, "--top", 8, "--batch-size", 32, "--json")
REGRESSION = ("--task", "regression", "--label", "y")


@pytest.fixture
def train(keyrow, tmp_path, no_picture):
    def train(columns, *flags, out=None):
        flags += ("--out", tmp_path / out) if out else ()
        return figures(keyrow("train", write_log(tmp_path / "log", columns), *SMALL, *flags))

    return train


def ratings(scale=1, shift=0, rows=1000):
    """The user decides all but a noise of 0.1 times the scale."""
    draw = np.random.default_rng(0)
    users = draw.integers(10, size=rows)
    labels = (users % 2 + draw.normal(size=rows) / 10) * scale + shift
    return {"y": labels.tolist(), "user": [f"u{user}" for user in users]}


def label_scale(run):
    return open_model(run, Place(), print)[0].network.label_scale.tolist()


@pytest.mark.parametrize("model", ["dlrm", "dcn", "deepfm"])
def test_labels_of_any_scale_are_learnt_alike(train, tmp_path, model):
    flags = (
        *REGRESSION,
        "--model",
        model,
        "--epochs",
        8 if model == "deepfm" else 3,
    )  # Its rate is lower.
    usual = train(ratings(), *flags)["rmse"]
    assert usual < 0.15
    for scale, shift in ((1e-9, 0), (1e25, -1e27)):
        found = train(ratings(scale, shift), *flags, out=str(scale))
        assert found["rmse"] / scale == pytest.approx(usual, rel=0.02)
        lines = map(json.loads, (tmp_path / str(scale) / "metrics.jsonl").read_text().splitlines())
        losses = [line["loss"] for line in lines if "loss" in line]
        assert np.mean(losses[-10:]) ** 0.5 / scale == pytest.approx(usual, rel=0.3)


def test_the_labels_scale_stays_with_the_model(train, tmp_path):
    columns = ratings(100, 5000, 300)
    train(columns, *REGRESSION, out="run")
    scale = label_scale(tmp_path / "run")
    assert scale == pytest.approx([np.mean(columns["y"][:240]), np.std(columns["y"][:240])])
    resumed = train(columns, "--resume", "--epochs", 2, out="run")
    assert resumed == train(columns, *REGRESSION, "--epochs", 2)
    later, parent = ratings(3, 0, 300), ("--init-from", tmp_path / "run")
    train(later, *parent, out="child")
    assert label_scale(tmp_path / "child") == scale
    train({"z": later["y"], "user": later["user"]}, *parent, "--label", "z", out="another")
    assert label_scale(tmp_path / "another")[0] == pytest.approx(np.mean(later["y"][:240]))


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_only_the_ratios_of_weights_count(train, task):
    columns, weights = planted(300), np.arange(300) % 4
    flags = "--task", task, "--label", "click", "--optimizer", "sgd", "--dense-optimizer", "sgd"

    def weighted(weights, **changed):
        return train(columns | {"w": weights.tolist()} | changed, *flags, "--weight", "w")

    assert weighted(weights * 2.0**30) == weighted(weights * 2.0**-30) != train(columns, *flags)
    assert weighted(np.full(300, 8)) == pytest.approx(train(columns, *flags), rel=1e-6)
    flipped = np.where(weights, columns["click"], 1 - np.array(columns["click"])).tolist()
    assert weighted(weights, click=flipped) == pytest.approx(weighted(weights), rel=1e-6)


def test_weights_count_between_batches_too(train, keyrow, tmp_path):
    """Whole batches of light samples say the opposite of the heavy ones."""
    is_heavy = np.arange(1280) // 32 % 2 == 0
    users = np.arange(1280) % 2
    columns = {"y": (users == is_heavy) * 1.0, "user": users, "w": np.where(is_heavy, 9, 1)}
    train(columns, *REGRESSION, "--weight", "w", "--sparse", "user", "--epochs", 4, out="run")
    output = keyrow("predict", tmp_path / "run", tmp_path / "log", "-o", "-")[1]
    assert list(map(float, output.split()[1:3])) == pytest.approx([0.1, 0.9], abs=0.08)


def test_data_without_ids_is_refused(keyrow, tmp_path):
    columns = {name: cells for name, cells in planted(50).items() if name != "user"}
    status, _, errors = keyrow("train", write_log(tmp_path / "log", columns), "--model", "dlrm")
    assert (status, "no column holds ids" in errors) == (2, True)
