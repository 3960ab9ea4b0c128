"""`keyrow train` with countnet: its choice, its promises and its honesty."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import log_loss

import keyrow as kr
from helpers import FIXTURES, checksums, figures, metrics_of
from keyrow._base import _core
from keyrow._learn.countnet import backend
from keyrow._learn.trainer import Trainer
from keyrow._runs.record import read_record
from logs import write_log

pytestmark = pytest.mark.cpu_engine


@pytest.fixture(autouse=True)
def _no_picture(monkeypatch):
    monkeypatch.setattr("keyrow._cli.training._draw", lambda *_: None)


@pytest.fixture(params=["held", "streamed"])
def mode(request, monkeypatch):
    """A small log is streamed as a large one would be, in blocks of a few batches."""

    def streamed(*arguments, chosen=backend.chosen):
        settings, recipe = chosen(*arguments)
        return replace(settings, epochs=settings.epochs or 1), recipe | {"in_memory": False}

    if request.param == "streamed":
        monkeypatch.setattr(backend, "chosen", streamed)
        monkeypatch.setattr("keyrow._learn.countnet.learner._BLOCK_ROWS", 100)
    return request.param


def scores_of(keyrow, run, log):
    status, output, errors = keyrow("predict", run, log, "-o", "-")
    assert status == 0, errors
    return np.array(output.split()[1:], float)


def noise(rows, seed=0):
    """Labels that nothing predicts, beside ids that are nearly all different."""
    draw = random.Random(seed)
    return {
        "click": [int(draw.random() < 0.3) for _ in range(rows)],
        "user": [f"u{draw.randrange(rows)}" for _ in range(rows)],
        "item": [f"i{draw.randrange(rows // 2)}" for _ in range(rows)],
    }


@pytest.mark.parametrize(
    ("flags", "notice"),
    [
        ("", "Model: countnet."),
        ("--model auto --no-amp --device cpu", "Model: countnet."),
        ("--top 8", "Model: dlrm, because of --top."),
        ("--cross-rank 0", "Model: dlrm, because of --cross-rank."),
        ("--placement rows", "Model: dlrm, because of --placement."),
        ("--tables-on-cpu", "Model: dlrm, because of --tables-on-cpu."),
    ],
)
def test_auto_says_which_model_it_took(keyrow, log, flags, notice):
    status, _, errors = keyrow("train", log, *flags.split())
    assert (status, notice in errors.splitlines()) == (0, True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train log.tsv --model countnet --top 8", "--top needs one of the PyTorch models"),
        ("train log.tsv --out run --resume --device cuda", "run is a run of countnet"),
        ("train log.tsv --init-from run --amp", "--amp needs one of the PyTorch models"),
        ("train log.tsv --init-from run --model dcn", "dcn cannot go on from run"),
        ("train log.tsv --init-from old --model countnet", "which is a run of dlrm"),
        ("eval run log.tsv --device cuda", "works on the CPU only"),
        ("train log.tsv --no-test --test log.tsv", "leave one of the two out"),
        ("train log.tsv --no-test --eval-every 5", "--no-test leaves none"),
        ("train log.tsv --out run --resume --no-test", "has test rows"),
    ],
)
def test_what_countnet_cannot_do_is_refused(keyrow, log, monkeypatch, words, message):
    monkeypatch.chdir(log.parent)
    os.symlink(FIXTURES / "release-370e650/run-dlrm", "old")
    assert keyrow("train", log, "--out", "run", "--epochs", 1)[0] == 0
    status, _, errors = keyrow(*words.split())
    assert (status, message in errors) == (2, True), errors


def test_torchrun_cannot_go_on_from_countnet(keyrow, log, tmp_path, monkeypatch):
    keyrow("train", log, "--out", tmp_path / "run", "--epochs", 1)
    monkeypatch.setenv("WORLD_SIZE", "2")
    status, _, errors = keyrow("train", log, "--init-from", tmp_path / "run")
    assert (status, "torchrun needs one of the PyTorch models" in errors) == (2, True)


@pytest.mark.slow
def test_no_flag_is_ignored(keyrow, log, mode):
    changes = "|--seed 1|--dim 3|--lr 0.3|--dense-lr 0.01|--batch-size 21|--epochs 3|--min-count 3"
    changes += "|--row-dtype bfloat16|--max-rows 20|--max-rows 20 --eviction lfu|--ttl-steps 1"
    changes += "|--optimizer adagrad|--optimizer adam|--optimizer adamw|--optimizer sgd"
    changes += "|--optimizer ftrl|--dense-optimizer sgd|--warmup-steps 9|--decay-steps 9"
    changes += (
        "|--decay-steps 9 --decay-start 2|--decay-steps 9 --decay-power 1|--shuffle-buffer 99"
    )
    command = "train", log, "--epochs", 2, "--batch-size", 20, "--json"
    losses = {
        flags: figures(keyrow(*command, *flags.split()))["log_loss"] for flags in changes.split("|")
    }
    assert len(set(losses.values())) == len(losses), losses


@pytest.mark.slow
def test_the_bits_do_not_depend_on_threads_saves_or_tests(keyrow, log, tmp_path, mode):
    before, runs = _core.num_threads(), []
    try:
        for threads, flags in ((1, []), (3, ["--save-every", 7, "--eval-every", 11])):
            _core.set_num_threads(threads)
            runs.append(tmp_path / str(threads))
            assert keyrow("train", log, "--out", runs[-1], *flags)[0] == 0
    finally:
        _core.set_num_threads(before)
    assert checksums(runs[0]) == checksums(runs[1])


@pytest.mark.parametrize("source", ["log", "data set"])
@pytest.mark.slow
def test_a_run_that_is_stopped_anywhere_resumes_to_the_same_bits(
    keyrow, log, tmp_path, monkeypatch, mode, source
):
    data = write_log(tmp_path / "small.csv", noise(330))
    if source == "data set":
        assert keyrow("convert", data, "--out", tmp_path / "set")[0] == 0
        data = tmp_path / "set"
    flags = [
        "--batch-size",
        "30",
        "--shuffle-buffer",
        "150",
        "--max-rows",
        "99",
        "--eval-every",
        "4",
        "--json",
    ]
    flags += ["--epochs", 3]
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    expected = figures(keyrow("train", data, *flags, "--out", whole))

    calls, synchronize = [], Trainer._synchronize

    def signalled(self, rows):
        calls.append(rows)
        if len(calls) == limit:
            os.kill(os.getpid(), signal.SIGTERM)
        return synchronize(self, rows)

    monkeypatch.setattr(Trainer, "_synchronize", signalled)
    stops, limit = set(), 4
    while (result := keyrow("train", data, *flags, "--out", broken, "--resume"))[0] == 143:
        progress = read_record(broken).progress
        limit = 1 + len(calls) if progress.has_learnt_held_out else 4
        stops.add((progress.step, progress.has_learnt_held_out))
        calls.clear()
    assert len(stops) > 5
    assert ((expected["steps"], True) in stops) == (source == "log")  # A data set names its test.
    assert figures(result) == expected
    assert checksums(broken) == checksums(whole)
    assert metrics_of(broken) == metrics_of(whole)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [5_000, 130_000])
def test_a_run_that_is_killed_at_random_moments_ends_with_the_same_bits(keyrow, tmp_path, rows):
    keyrow("generate", log := tmp_path / "log.tsv", "--rows", rows)
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    flags = "--max-rows", "500", "--save-every", "60", "--json"
    began = time.monotonic()
    status, output, errors = keyrow("train", log, *flags, "--out", whole)
    seconds, draw = time.monotonic() - began, random.Random(rows)
    assert (status, "streamed" in errors) == (0, rows > 100_000)

    command = [sys.executable, "-m", "keyrow", "train", log, *flags, "--out", broken, "--resume"]
    for _ in range(4):
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            assert any("For this much data" in line for line in process.stderr)
            time.sleep(draw.uniform(0, seconds / 2))
            process.kill()
    assert figures(keyrow("train", log, *flags, "--out", broken, "--resume")) == json.loads(output)
    assert checksums(broken) == checksums(whole)


@pytest.mark.parametrize("first", [[], ["--epochs", 1]])
@pytest.mark.slow
def test_more_epochs_go_on_from_before_the_held_out_rows(keyrow, log, tmp_path, mode, first):
    keyrow("train", log, "--out", tmp_path / "a", *first)
    more = figures(
        keyrow("train", log, "--out", tmp_path / "a", "--resume", "--epochs", 2, "--json")
    )
    assert more == figures(keyrow("train", log, "--out", tmp_path / "b", "--epochs", 2, "--json"))
    assert checksums(tmp_path / "a") == checksums(tmp_path / "b")

    shutil.rmtree(tmp_path / "a/tested")
    status, _, errors = keyrow("train", log, "--out", tmp_path / "a", "--resume", "--epochs", 3)
    assert (status, "has learnt its test rows" in errors) == (2, True)


def test_the_saved_model_knows_the_held_out_rows_and_the_tested_one_does_not(
    keyrow, tmp_path, mode
):
    columns = noise(1000)
    log, run = write_log(tmp_path / "log.csv", columns), tmp_path / "run"
    result = figures(keyrow("train", log, "--out", run, "--json"))
    for path, rows in ((run, 1000), (run / "tested", 800)):
        users = kr.arrays.load(path).tables["counts.user"].keys()
        assert users.tolist() == sorted(set(kr.arrays.hash_keys(columns["user"][:rows]).tolist()))
    scores = scores_of(keyrow, run / "tested", log)[800:]
    assert log_loss(columns["click"][800:], scores) == pytest.approx(result["log_loss"], abs=1e-9)

    named = figures(keyrow("train", log, "--test", log, "--out", tmp_path / "named", "--json"))
    everything = figures(keyrow("train", log, "--no-test", "--out", tmp_path / "all", "--json"))
    assert everything == named | {"auc": None, "log_loss": None, "test_rows": 0}
    assert checksums(tmp_path / "all") == checksums(tmp_path / "named")


def test_the_test_rows_labels_decide_nothing(keyrow, tmp_path, mode):
    columns = noise(1000)
    flipped = columns | {"click": columns["click"][:800] + [1 - y for y in columns["click"][800:]]}
    for name, own in (("a", columns), ("b", flipped)):
        assert keyrow("train", write_log(tmp_path / "log", own), "--out", tmp_path / name)[0] == 0
    assert checksums(tmp_path / "a/tested") == checksums(tmp_path / "b/tested")


@pytest.mark.parametrize(
    "again", ["", "--epochs 3", "--init-from parent --shuffle-buffer 999", "--init-from other"]
)
@pytest.mark.slow
def test_labels_that_nothing_predicts_get_the_mean(keyrow, tmp_path, monkeypatch, mode, again):
    """A model that saw a row's own label, or a test row's, would trust its counts."""
    columns = noise(20_000)
    log = write_log(tmp_path / "log.csv", columns)
    monkeypatch.chdir(tmp_path)
    if "--init-from" in again:  # The parent had the log when it was shorter, with a further column.
        shorter = {name: cells[:18_000] for name, cells in columns.items()}
        write_log(tmp_path / "shorter.csv", shorter | {"price": [0.5, 1.5] * 9000})
        assert keyrow("train", "shorter.csv", "--out", "parent")[0] == 0
        again += " --drop-features"
    if "other" in again:
        write_log(tmp_path / "other.csv", noise(2000, seed=1) | {"price": [0.5, 1.5] * 1000})
        assert keyrow("train", "other.csv", "--init-from", "parent", "--out", "other")[0] == 0
    result = figures(keyrow("train", log, *again.split(), "--json"))
    labels = np.array(columns["click"])
    assert max(result.get("unknown", {"": 0}).values()) < 0.2
    assert result["auc"] == pytest.approx(0.5, abs=0.03)  # Three standard errors.
    constant = log_loss(labels[16_000:], np.full(4000, labels[:16_000].mean()))
    assert result["log_loss"] == pytest.approx(constant, abs=0.01)


def test_a_warm_start_keeps_the_counts_of_other_rows_with_the_same_labels(keyrow, tmp_path):
    """User `a` always clicks, and occurs on the first day only."""
    labels = [1, 0, 0, 1] * 100
    days = [
        {"click": labels, "user": [who if y else f"u{i % 9}" for i, y in enumerate(labels)]}
        for who in "ab"
    ]
    first = write_log(tmp_path / "first.csv", days[0])
    second = write_log(tmp_path / "second.csv", days[1] | {"site": ["x", "y", "z", "y"] * 100})
    assert keyrow("train", first, "--out", tmp_path / "one", "--ignore", "", "--no-test")[0] == 0
    result = keyrow("train", second, "--init-from", tmp_path / "one", "--out", tmp_path / "two")
    assert "New features: site." in result[2]
    later = write_log(tmp_path / "later.csv", {"user": ["a", "b", "u1", "new"], "site": ["y"] * 4})
    a, b, never, unknown = scores_of(keyrow, tmp_path / "two", later)
    assert min(a, b) > unknown > never


@pytest.mark.parametrize("copies", [(2, 2), (1, 4)], ids=["all twice", "oversampled"])
def test_copies_of_rows_count_as_weights(keyrow, tmp_path, copies):
    columns = noise(3000)
    rows = [row for row, y in enumerate(columns["click"]) for _ in range(copies[y])]
    random.Random(0).shuffle(rows)
    log = write_log(
        tmp_path / "log", {name: [c[row] for row in rows] for name, c in columns.items()}
    )
    assert keyrow("train", log, "--no-test", "--out", tmp_path / "run")[0] == 0
    scores = scores_of(keyrow, tmp_path / "run", write_log(tmp_path / "new", noise(3000, seed=1)))
    rate = np.mean([columns["click"][row] for row in rows])
    assert (scores.mean(), scores.std()) == pytest.approx((rate, 0), abs=0.07)


def test_a_wide_log_that_says_nothing_is_not_learnt_by_heart(keyrow, tmp_path):
    draw = np.random.default_rng(0)
    columns = {f"x{i}": draw.normal(size=900).round(3) for i in range(200)}
    log = write_log(tmp_path / "log", columns | {"click": draw.integers(2, size=900)})
    assert figures(keyrow("train", log, "--json"))["log_loss"] == pytest.approx(0.693, abs=0.03)


def test_a_log_of_numbers_alone_is_learnt(keyrow, tmp_path):
    x = np.random.default_rng(0).normal(size=(2, 2000)).round(3)
    columns = {"click": (x[0] * x[1] > 0).astype(int), "a": x[0], "b": x[1]}
    assert figures(keyrow("train", write_log(tmp_path / "log", columns), "--json"))["auc"] > 0.95


def test_a_missing_number_is_not_zero(keyrow, tmp_path):
    prices = random.Random(0).choices(["", "0", "1.5", "7"], k=600)
    columns = {
        "click": [int(p == "") ^ (i % 10 == 0) for i, p in enumerate(prices)],
        "price": prices,
    }
    assert keyrow("train", write_log(tmp_path / "log", columns), "--out", tmp_path / "run")[0] == 0
    later = write_log(tmp_path / "later", {"price": ["", "0"], "note": ["a", "b"]})
    assert scores_of(keyrow, tmp_path / "run", later) == pytest.approx([0.9, 0.1], abs=0.08)


def test_divergence_keeps_the_checkpoint(keyrow, log, tmp_path):
    flags = "--optimizer", "sgd", "--lr", 1e30, "--warmup-steps", 10**18, "--save-every", 1
    status, _, errors = keyrow("train", log, "--out", tmp_path / "run", *flags)
    assert (status, "diverged" in errors) == (2, True)
    assert np.isfinite(scores_of(keyrow, tmp_path / "run", log)).all()
