import itertools
import json
import os
import pty
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import OneHotEncoder

import keyrow as kr
from helpers import figures, run_python
from keyrow._runs.settings import OptimizerName

pytestmark = pytest.mark.cpu_engine


def test_the_defaults_learn_real_criteo_data_and_repeat(real_data):
    path = real_data / "criteo/kaggle_merged.tsv.gz"
    command = [sys.executable, "-m", "keyrow", "train", path, "--json"]
    first, second = (subprocess.check_output(command) for _ in range(2))
    assert first == second
    result = json.loads(first)
    assert (result["train_rows"], result["test_rows"]) == (19_260, 4_816)
    assert result["auc"] >= 0.745
    assert result["log_loss"] < 0.49


def logistic_regression_auc(lines, train_rows):
    """That of the best of a few one-hot logistic regressions, judged on the test rows."""
    rows = [line.rstrip("\n").split("\t") for line in lines]
    ids = OneHotEncoder().fit_transform([row[14:] for row in rows])
    counts = np.log1p([[int(cell or 0) for cell in row[1:14]] for row in rows])
    x, y = sparse.hstack([ids, counts / 2]).tocsr(), [int(row[0]) for row in rows]
    models = (LogisticRegression(C=c, solver="liblinear") for c in (0.01, 0.05))
    fitted = (model.fit(x[:train_rows], y[:train_rows]) for model in models)
    return max(roc_auc_score(y[train_rows:], m.decision_function(x[train_rows:])) for m in fitted)


# One pass may trail a converged linear model by this much.
MARGIN = 0.035


@pytest.mark.slow
def test_training_finds_the_planted_signal(keyrow, tmp_path):
    path = tmp_path / "[bold]log.tsv"
    best = figures(keyrow("generate", path, "--rows", 40_000, "--seed", 1, "--json"))["best_auc"]
    linear = logistic_regression_auc(path.read_text().splitlines(), 32_000)
    for model, optimizer in itertools.product(["countnet", "dlrm"], OptimizerName):
        result = figures(
            keyrow("train", path, "--model", model, "--optimizer", optimizer.value, "--json")
        )
        assert linear - MARGIN < result["auc"] < best, (model, optimizer)


@pytest.mark.slow
def test_the_defaults_suit_rare_clicks(keyrow, tmp_path):
    path = tmp_path / "log.tsv"
    best = figures(keyrow("generate", path, "--rows", 150_000, "--json"))["best_auc"]
    draw = random.Random(0).random
    lines = [line for line in path.read_text().splitlines(True) if line[0] == "0" or draw() < 0.025]
    path.write_text("".join(lines))
    result = figures(keyrow("train", path, "--json"))
    labels = torch.tensor([float(line[0]) for line in lines[result["train_rows"] :]])
    assert labels.mean() < 0.02
    # Dropping clicks at random keeps the best AUC. A collapsed model stays near 0.5.
    assert result["auc"] > (0.5 + best) / 2
    constant = labels.mean().expand_as(labels)
    assert result["log_loss"] < torch.nn.functional.binary_cross_entropy(constant, labels)


def test_the_model_is_dlrm_and_starts_at_the_click_rate(log):
    batch = next(iter(kr.data.ClickLog(log, 50)))
    model = kr.models.DLRM([kr.TableConfig(f"C{i}", 4) for i in (1, 2)], 13, click_rate=0.01)
    assert model(batch).sigmoid().mean().item() == pytest.approx(0.01, rel=0.3)
    dense = model.bottom(batch.dense_features)
    a, b = model.sparse(batch.sparse_features).to_dict().values()
    pairs = torch.stack([(a * dense).sum(1), (b * dense).sum(1), (b * a).sum(1)], 1)
    expected = model.output(model.top(torch.cat([dense, pairs], 1)))
    torch.testing.assert_close(model(batch), expected.squeeze(1))


def test_flags(keyrow, log):
    default = figures(keyrow("train", log, "--json"))
    assert (default["train_rows"], default["test_rows"]) == (800, 201)
    both = figures(keyrow("train", log, log, "--test", log, "--json"))
    assert (both["train_rows"], both["test_rows"]) == (2002, 1001)
    changes = {"--seed": 1, "--dim": 3, "--lr": 0.1, "--dense-lr": 0.01, "--epochs": 2}
    for flag, value in (changes | {"--batch-size": 99}).items():
        assert figures(keyrow("train", log, flag, value, "--json"))["auc"] != default["auc"], flag
    assert keyrow("train", log)[1].startswith(f"Test AUC {default['auc']:.4f}, log-loss")


def test_one_kind_of_test_label_gives_no_auc(keyrow, log, tmp_path):
    lines = log.read_text().splitlines(True)
    (test := tmp_path / "test").write_text("".join("0" + line[1:] for line in lines))
    assert figures(keyrow("train", log, "--test", test, "--json"))["auc"] is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "missing.tsv"], "missing.tsv: there is no such file"),
        (["train", "/dev/null"], "is a pipe or a device"),
        (["train", "broken.tsv"], "broken.tsv, line 1002, column 3"),
        (["train", "log.tsv", "--test", "a", "b"], "b: it is unclear"),
        (["generate", ".", "--rows", "5"], "not a regular file"),
        (
            ["train", "log.tsv", "--optimizer", "adamw", "--lr", "11"],
            "--lr: [AdamW] lr = 11 must lie in [0, 10]",
        ),
        (["train", "log.tsv", "--optimizer", "sgd", "--lr", "1e30"], "diverged"),
        (["train", "log.tsv", "--dense-lr", "nan"], "--dense-lr"),
        (["train", "log.tsv", "--batch-size", "0"], "Invalid value"),
        (["generate", "log.tsv/x", "--rows", "5"], "cannot be written"),
    ],
)
def test_mistakes_exit_with_2_and_one_message(keyrow, log, monkeypatch, arguments, message):
    monkeypatch.chdir(log.parent)
    log.with_name("broken.tsv").write_text(log.read_text() + "1\t2\n")
    status, output, errors = keyrow(*arguments, "--json")
    assert (status, output) == (2, "")
    assert message in errors
    assert sorted(os.listdir()) == ["broken.tsv", "log.tsv"]


def test_an_unknown_instruction_set_is_a_mistake(log):
    command = [sys.executable, "-m", "keyrow", "train", log]
    result = subprocess.run(command, env=os.environ | {"KEYROW_ISA": "neon9"}, capture_output=True)
    assert result.returncode == 2
    assert result.stderr.startswith(b"error: [dispatch] KEYROW_ISA = 'neon9'")


def test_a_terminal_gets_a_bar(log):
    reader, terminal = pty.openpty()
    command = [sys.executable, "-m", "keyrow", "train", log, "--epochs", "2"]
    subprocess.run(command, stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True)
    shown = os.read(reader, 1 << 16).decode()
    assert all(word in shown for word in ("━", "rows/s", "loss", "ETA"))


def test_the_list_of_commands_does_not_load_rich():
    output = run_python("""
        import sys
        from keyrow._cli import app
        app(["--help"], standalone_mode=False)
        print("rich" in sys.modules)
    """)
    assert "Train a model on click logs or on interactions." in output
    assert output.endswith("False\n")


def test_help_does_not_import_torch():
    output = run_python("""
        import sys
        from keyrow._cli import app
        for arguments in (["--help"], ["train", "--help"]):
            app(arguments, standalone_mode=False)
        print("torch" in sys.modules)
    """)
    assert "generate" in output
    assert output.endswith("False\n")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--device", "gpu"], "must be cpu, cuda or cuda:N"),
        (["--device", "cuda:63"], "cuda:63"),
        (["--device", "cuda:63", "--tables-on-cpu"], "torch sees no cuda:63"),
    ],
)
def test_a_device_that_cannot_be_used_is_named_before_any_file_is_read(keyrow, flags, message):
    status, _, errors = keyrow("train", "missing.tsv", *flags)
    assert (status, errors.count("\n")) == (2, 1)
    assert message in errors
