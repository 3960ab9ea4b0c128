"""Saved runs: resuming, warm starts, eval, predict and inspect."""

import gzip
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss, roc_auc_score

import keyrow as kr
from helpers import checksums, figures, metrics_of
from keyrow._runs.record import read_record
from keyrow._runs.settings import Settings
from keyrow._torch.training.learner import TorchLearner

pytestmark = pytest.mark.cpu_engine


@pytest.mark.slow
def test_a_run_that_is_killed_and_resumed_ends_with_the_same_bits(keyrow, log, tmp_path):
    flags = "--batch-size 7 --epochs 2 --min-count 2 --max-rows 40 --row-dtype bfloat16 --top 8"
    flags += " --warmup-steps 20 --decay-steps 300 --eval-every 50 --shuffle-buffer 150 --json"
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    expected = figures(keyrow("train", log, *flags.split(), "--out", whole))

    command = [sys.executable, "-m", "keyrow", "train", log, *flags.split(), "--out", broken]
    environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    steps = [0]
    for stop, status in ((signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 143)):
        process = subprocess.Popen(
            [*command, "--resume", "--save-every", "9"], env=environment, stderr=subprocess.PIPE
        )
        while (
            not (broken / "keyrow.json").exists()
            or read_record(broken).progress.step < steps[-1] + 36
        ):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.01)
        process.send_signal(stop)
        errors = process.communicate()[1].decode()
        steps.append(read_record(broken).progress.step)
        assert process.returncode == status
        assert stop is signal.SIGKILL or f"saved after step {steps[-1]}." in errors
    assert steps[-1] < expected["steps"]

    for _ in range(2):  # The flags come from the run. The second time it has nothing left to do.
        assert figures(keyrow("train", log, "--out", broken, "--resume", "--json")) == expected
        assert checksums(broken) == checksums(whole)
        assert metrics_of(broken) == metrics_of(whole)


def test_a_finished_run_can_be_given_more_epochs(keyrow, log, tmp_path):
    keyrow("train", log, "--model", "dlrm", "--out", tmp_path / "a")
    more = figures(
        keyrow("train", log, "--out", tmp_path / "a", "--resume", "--epochs", 2, "--json")
    )
    assert more == figures(keyrow("train", log, "--model", "dlrm", "--epochs", 2, "--json"))


@pytest.mark.parametrize("model", ["dlrm", "dcn", "deepfm"])
def test_each_model_learns_criteo_and_predict_agrees_with_eval(keyrow, real_data, tmp_path, model):
    path, run, scores = real_data / "criteo/kaggle_merged.tsv.gz", tmp_path / "run", tmp_path / "p"
    trained = figures(keyrow("train", path, "--model", model, "--out", run, "--json"))
    assert trained["auc"] >= 0.74

    lines = gzip.decompress(path.read_bytes()).splitlines(True)[trained["train_rows"] :]
    (test := tmp_path / "test").write_bytes(b"".join(lines))
    evaluated = figures(keyrow("eval", run, test, "--json"))
    assert evaluated.pop("unknown").keys() == {f"C{i}" for i in range(1, 27)}
    assert evaluated == {"auc": trained["auc"], "log_loss": trained["log_loss"], "rows": len(lines)}
    assert keyrow("predict", run, test, "-o", scores)[0] == 0
    labels, predicted = [line.startswith(b"1") for line in lines], np.loadtxt(scores, skiprows=1)
    assert roc_auc_score(labels, predicted) == pytest.approx(evaluated["auc"], abs=1e-12)
    assert log_loss(labels, predicted) == pytest.approx(evaluated["log_loss"], abs=1e-12)

    unlabelled = real_data / "criteo/kaggle_test_head10k_unlabelled.tsv.gz"
    assert keyrow("predict", run, unlabelled, "-o", scores)[0] == 0
    assert np.loadtxt(scores, skiprows=1).shape == (10_000,)


def test_predict_gives_one_score_a_row_in_order_with_or_without_labels(keyrow, log, tmp_path):
    keyrow("train", log, "--out", run := tmp_path / "run")
    lines = log.read_text().splitlines(True)
    (bare := tmp_path / "bare").write_text("".join(line[2:] for line in reversed(lines)))
    (unknown := tmp_path / "unknown").write_text("".join("-1" + line[1:] for line in lines))
    status, output, _ = keyrow("predict", run, log, bare, unknown, "-o", "-")
    header, *scores = output.splitlines()
    labelled, backwards, marked = np.array(scores, float).reshape(3, 1001)
    assert (status, header) == (0, "probability")
    assert len(set(labelled)) > 990
    np.testing.assert_allclose([backwards[::-1], marked], [labelled] * 2, rtol=1e-5)


@pytest.mark.picture
def test_a_run_directory_and_inspect(keyrow, log, tmp_path):
    run = tmp_path / "a [bold] run"
    trained = figures(
        keyrow(
            "train",
            log,
            "--model",
            "dlrm",
            "--out",
            run,
            "--batch-size",
            100,
            "--eval-every",
            3,
            "--json",
        )
    )
    assert json.loads((run / "settings.json").read_text())["settings"]["batch_size"] == 100
    assert [line["step"] for line in metrics_of(run) if "auc" in line] == [3, 6, 8]
    assert sum(metrics_of(run)[-2]["keys"].values()) == trained["keys"]
    assert (run / "report.png").read_bytes().startswith(b"\x89PNG")

    found = figures(keyrow("inspect", run, "--json"))
    sizes = [file.stat().st_size for file in run.glob("*.safetensors")]
    assert (found["rows"], found["bytes"], found["files"]) == (
        trained["keys"],
        sum(sizes),
        len(sizes),
    )
    assert "C26" in keyrow("inspect", run)[1]
    file = next(run.glob("*-state.safetensors"))
    file.write_bytes(file.read_bytes()[:-1] + b"\x7f")
    assert keyrow("inspect", run)[::2] == (
        2,
        f"error: {file} is damaged or is another file: it does not match its checksum\n",
    )


def test_a_warm_start_keeps_the_rows_and_takes_the_models_settings(keyrow, log, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    keyrow(
        "train",
        log,
        "--out",
        first,
        "--model",
        "dcn",
        "--dim",
        4,
        "--epochs",
        3,
        "--warmup-steps",
        2,
    )
    frozen = ["--lr", 0, "--dense-lr", 0, "--json"]
    result = figures(
        keyrow("train", log, "--test", log, "--init-from", first, "--out", second, *frozen)
    )
    assert result["steps"] == 4
    assert (read_record(second).settings.dim, read_record(second).settings.warmup_steps) == (4, 0)
    assert result["auc"] == pytest.approx(
        figures(keyrow("eval", first, log, "--json"))["auc"], abs=0.01
    )
    assert figures(keyrow("inspect", second, "--json"))["tables"][0]["steps"] == 12 + 4


@pytest.mark.parametrize("model", ["dlrm", "dcn", "deepfm"])
def test_a_warm_start_with_a_feature_added_and_one_removed(keyrow, log, tmp_path, model):
    first, second = tmp_path / "first", tmp_path / "second"
    keyrow("train", log, "--out", first, "--model", model)
    names = ["label", *(f"i{i}" for i in range(1, 14)), *(f"c{i}" for i in range(1, 26)), "new"]
    (later := tmp_path / "later").write_text("\t".join(names) + "\n" + log.read_text())
    status, _, errors = keyrow(
        "train", later, "--init-from", first, "--drop-features", "--out", second
    )
    assert status == 0, errors
    assert all(words in errors for words in ("New features: new.", "left out: c26.", "top.0"))
    steps = {t["name"]: t["steps"] for t in figures(keyrow("inspect", second, "--json"))["tables"]}
    assert (steps["C1"], steps["new"]) == (8, 4)


@pytest.mark.parametrize("ruin", [torch.nan, 1e30])
def test_a_ruined_model_never_replaces_a_good_checkpoint(keyrow, log, tmp_path, monkeypatch, ruin):
    step = TorchLearner.step

    def ruinous(self, number, *batch):  # The step's own loss is finite.
        step(self, number, *batch)
        for table in self.tables.values() if number == 4 else ():
            ruined = table._state() | {"rows": torch.full((len(table), 16), ruin)}
            table._restore(table._check_state(ruined))  # `set` would refuse a NaN.

    monkeypatch.setattr(TorchLearner, "step", ruinous)
    for batch_size in (100, 200):  # In mid-run, and at the very end.
        run = tmp_path / str(batch_size)
        status, _, errors = keyrow(
            "train",
            log,
            "--model",
            "dlrm",
            "--out",
            run,
            "--save-every",
            2,
            "--batch-size",
            batch_size,
        )
        assert status == 2
        assert "diverged" in errors
        assert "The checkpoint is that of step 2." in errors
        assert figures(keyrow("eval", run, log, "--json"))["log_loss"] < 1


def test_a_target_stops_the_run_for_good(keyrow, log, tmp_path):
    words = [
        "train",
        log,
        "--test",
        log,
        "--epochs",
        99,
        "--target-auc",
        0.8,
        "--out",
        tmp_path / "a",
        "--json",
    ]
    result = figures(keyrow(*words))
    *earlier, last = (line["auc"] for line in metrics_of(tmp_path / "a") if "auc" in line)
    assert max(earlier) < 0.8 <= last == result["auc"]
    assert figures(keyrow(*words, "--resume")) == result


def test_the_schedule_has_nvidias_values():
    settings = Settings(warmup_steps=8000, decay_start=48_000, decay_steps=24_000)
    rates = [
        24 * settings.lr_factor(step) for step in (1, 4000, 8000, 48_000, 60_000, 72_000, 10**6)
    ]
    assert rates == pytest.approx([0.003, 12, 24, 24, 6, 0, 0])


@pytest.mark.slow
def test_every_setting_has_an_effect(keyrow, log):
    changes = [
        "--bottom 8,8",
        "--top 9",
        "--cross-layers 1",
        "--cross-rank 0",
        "--row-dtype float16",
        "--min-count 3",
        "--max-rows 20",
        "--max-rows 20 --eviction lfu",
        "--ttl-steps 1",
        "--dense-optimizer sgd",
        "--amp",
        "--warmup-steps 3",
        "--decay-steps 4",
        "--decay-steps 4 --decay-start 1",
        "--decay-steps 4 --decay-power 1",
        "",
    ]
    losses = {
        figures(keyrow("train", log, "--model", "dcn", *flags.split(), "--json"))["log_loss"]
        for flags in changes
    }
    assert len(losses) == len(changes)


def test_dcn_and_deepfm_follow_their_formulas(log):
    batch = next(iter(kr.data.ClickLog(log, 50)))
    tables = [kr.TableConfig(f"C{i}", 4, init=kr.Normal(0, 1)) for i in (1, 2)]
    dcn = kr.models.DCN(tables, cross_rank=None, top=())
    x = first = dcn.sparse(batch.sparse_features).values()
    for layer in dcn.cross:
        x = first * (x @ layer.weight.T + layer.bias) + x
    torch.testing.assert_close(dcn(batch), dcn.output(x)[:, 0])

    fm = kr.models.DeepFM(tables, 13)
    keys = batch.sparse_features["C2"].values()
    fm.linear.tables["C2"].set(keys, (keys % 7).float()[:, None])
    a, (b, c) = fm.bottom(batch.dense_features), fm.sparse(batch.sparse_features).to_dict().values()
    deep = fm.output(fm.top(torch.cat([a, b, c], 1)))[:, 0]
    torch.testing.assert_close(fm(batch), deep + (a * b + a * c + b * c).sum(1) + keys % 7)
    with pytest.raises(ValueError, match=r"dense_features is \[50, 13\], and must be \[50, 2\]"):
        kr.models.DLRM([kr.TableConfig("C1", 16)], 2)(batch)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train log.tsv --resume", "name the run's directory with --out"),
        ("train log.tsv --out run", "run holds a run; add --resume"),
        ("train log.tsv --out log.tsv", "is a file"),
        ("train log.tsv --out mine", "mine/settings.json would be replaced"),
        ("train log.tsv --out run --resume --dim 3", "--dim: the run in run has 16"),
        ("train other.tsv --out run --resume", "trained on other rows"),
        ("train log.tsv --init-from run --dim 3", "the rows in run have dim 16"),
        ("train log.tsv --top 3,,4", "must be layer sizes"),
        ("train log.tsv --decay-start 5", "no decay without --decay-steps"),
        ("eval mine log.tsv", "mine: there is no run here"),
        ("eval library log.tsv", "not from `keyrow train`"),
        ("inspect nothing", "nothing: cannot open"),
        ("predict run log.tsv -o log.tsv", "is one of the inputs"),
        ("predict run log.tsv -o no/such", "no/such: No such file"),
        ("predict run mine/settings.json -o other.tsv", "has no column 'I1'"),
    ],
)
def test_mistakes_lose_nothing(keyrow, saved_runs, monkeypatch, words, message):
    def files():
        return {
            p: p.read_bytes() for p in saved_runs.rglob("*") if p.is_file() and p.name != ".lock"
        }

    monkeypatch.chdir(saved_runs)
    before = files()
    status, output, errors = keyrow(*words.split())
    assert (status, output) == (2, "")
    assert message in errors
    assert files() == before


@pytest.fixture(scope="module")
def saved_runs(tmp_path_factory):
    from keyrow._cli import app

    root = tmp_path_factory.mktemp("runs")
    for words in (
        "generate {}/log.tsv --rows 300",
        "generate {}/other.tsv --rows 300 --seed 1",
        "train {0}/log.tsv --out {0}/run --dim 16",
    ):
        app(words.format(root).split(), standalone_mode=False)
    kr.save(root / "library", kr.nn.Embedding(1))
    (root / "mine").mkdir()
    (root / "mine/settings.json").write_text("{}")
    return root


@pytest.mark.parametrize(
    ("hardware", "flags", "amp"),
    [
        (True, ["--batch-size", 1024], True),
        (True, ["--batch-size", 1024, "--no-amp"], False),
        (True, [], False),
        (False, ["--batch-size", 1024], False),
        (False, ["--amp"], True),
    ],
)
def test_bfloat16_is_chosen_where_it_pays_and_stays(
    keyrow, log, tmp_path, monkeypatch, hardware, flags, amp
):
    first, second = tmp_path / "first", tmp_path / "second"
    for run, more in (
        (first, flags := [*flags, "--model", "dlrm"]),
        (first, ["--resume", "--epochs", 2]),
        (second, ["--init-from", first]),
    ):
        has = hardware if more is flags else not hardware
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda has=has: {"avx512_bf16": has})
        status, _, notices = keyrow("train", log, "--out", run, *more)
        assert status == 0
        assert json.loads((run / "settings.json").read_text())["settings"]["amp"] is amp
        assert ("train in bfloat16" in notices) is (amp and has and more is flags)
        assert ("lacks bfloat16" in notices) is (amp and not has)
    own, other = ("--amp", "--no-amp") if amp else ("--no-amp", "--amp")
    refusal = keyrow("train", log, "--out", first, "--resume", other)[2]
    assert f"has {own}, and cannot be resumed with {other}." in refusal
