"""What users stored with a release opens in this one, and gives the scores that it gave."""

import json
import shutil
from unittest.mock import ANY

import pytest
import torch

import keyrow as kr
import stored
from helpers import FIXTURES, figures

pytestmark = pytest.mark.cpu_engine

RELEASE = FIXTURES / "release-370e650"
EXPECTED = json.loads((RELEASE / "expected.json").read_text())


def close_to(values):
    """Dense layers round differently on another processor."""
    return pytest.approx(values, abs=2e-6)


def check(kind, model, optimizers):
    assert stored.scores(model) == close_to(EXPECTED["models"][kind]["saved"])
    stored.train(model, optimizers, range(5, 8))
    assert stored.scores(model) == close_to(EXPECTED["models"][kind]["trained on"])


@pytest.mark.parametrize("kind", ["deepfm", "mixed"])
def test_a_pickled_model_trains_on_with_its_optimizers(kind):
    check(kind, *torch.load(RELEASE / f"{kind}-pickle.pt", weights_only=False))


@pytest.mark.parametrize("kind", ["deepfm", "mixed"])
def test_state_dicts_load(kind):
    model, optimizers = stored.build(kind)
    weights, states = torch.load(RELEASE / f"{kind}-state.pt", weights_only=True)
    model.load_state_dict(weights)
    for optimizer, state in zip(optimizers, states, strict=True):
        optimizer.load_state_dict(state)
    check(kind, model, optimizers)


@pytest.mark.parametrize("kind", ["deepfm", "mixed"])
def test_a_checkpoint_loads_and_takes_an_increment(kind, tmp_path):
    path = shutil.copytree(RELEASE / f"{kind}-checkpoint", tmp_path / "checkpoint")
    model, optimizers = stored.build(kind)
    assert kr.load(path, model, optimizers[0]).extra == {"step": 5}
    _, states = torch.load(RELEASE / f"{kind}-state.pt", weights_only=True)
    for optimizer, state in zip(optimizers[1:], states[1:], strict=True):
        optimizer.load_state_dict(state)
    check(kind, model, optimizers)

    kr.save(path, model, optimizers[0], extra={"step": 8}, incremental=True)
    fresh, _ = stored.build(kind)
    kr.load(path, fresh)
    assert stored.scores(fresh) == stored.scores(model)


@pytest.mark.parametrize("name", stored.RUNS)
def test_a_run_gives_its_scores(keyrow, name):
    for log, scores in EXPECTED["runs"][name]["scores"].items():
        status, output, errors = keyrow(
            "predict", RELEASE / f"run-{name}", RELEASE / log, "-o", "-"
        )
        assert status == 0, errors
        assert list(map(float, output.split()[1:])) == close_to(scores), log


@pytest.mark.parametrize("name", stored.RUNS)
def test_a_run_is_resumed_and_is_started_from(keyrow, tmp_path, name):
    run, log = shutil.copytree(RELEASE / f"run-{name}", tmp_path / "run"), stored.RUNS[name][0]
    resumed = keyrow("train", RELEASE / log, "--out", run, "--resume", "--epochs", 2, "--json")
    expected = EXPECTED["runs"][name]["two epochs"]
    if name == "bare":  # Most of its rows tie, and a product's last bit decides their order.
        expected = expected | {"auc": ANY}
    assert figures(resumed) == {
        key: value if value is ANY else pytest.approx(value, abs=1e-5)
        for key, value in expected.items()
    }

    # Without learning, the new run must read the log as its parent did.
    flags = ["--init-from", RELEASE / f"run-{name}", "--lr", 0, "--dense-lr", 0, "--json"]
    figures(keyrow("train", RELEASE / log, *flags, "--out", tmp_path / "child"))
    output = keyrow("predict", tmp_path / "child", RELEASE / log, "-o", "-")[1]
    assert list(map(float, output.split()[1:])) == close_to(EXPECTED["runs"][name]["scores"][log])


def test_loaders_go_on_from_their_positions():
    options = {"seed": 1, "ignore": "user"}  # It has rounded ids, which only old runs read.
    sources = {
        "log": kr.data.ClickLog(RELEASE / "log.csv", 16, shuffle_buffer=50, **options),
        "loader": kr.data.make_loaders(RELEASE / "log.csv", 16, shuffle=True, **options)[0],
    }
    for name, source in sources.items():
        source.load_state_dict(EXPECTED["positions"][name]["state"])
        assert next(iter(source)).labels.tolist() == EXPECTED["positions"][name]["next"]
