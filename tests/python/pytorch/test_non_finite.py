"""Values that are not finite never reach a row or its optimizer state."""

import math
import pickle
import warnings

import pytest
import torch

import keyrow as kr
from helpers import figures
from keyrow._torch.training.learner import TorchLearner

OPTIMIZERS = ["SGD", "Adagrad", "RowwiseAdagrad", "Adam", "AdamW", "FTRL"]


def made(name, **options):
    module = kr.nn.Embedding(3, seed=1, **options)
    return module, getattr(kr.optim, name)(module, lr=0.5)


def step(module, optimizer, gradients):
    module(torch.tensor(list(gradients))).backward(torch.tensor(list(gradients.values())))
    optimizer.step()
    module.table.stats()  # This waits for a GPU, whose skips a later step reports.
    optimizer.step()


def everything(module, optimizer):
    state = optimizer.state_dict()["state"][0]
    arrays = [value for value in state.values() if isinstance(value, torch.Tensor)]
    return [array.tolist() for array in [module.state_dict()["table.rows"], *arrays]]


@pytest.mark.parametrize(
    ("name", "bad", "dtype"),
    [(name, bad, torch.float32) for name in OPTIMIZERS for bad in (math.nan, math.inf)]
    + [("FTRL", 1e30, torch.float32), ("SGD", 1e6, torch.float16)],
)
def test_a_bad_update_is_skipped_with_a_warning_and_a_count(name, bad, dtype):
    guarded, twin = made(name, dtype=dtype), made(name, dtype=dtype)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for pair in (guarded, twin):
            step(*pair, {1: [1.0, 2, 3], 2: [4.0, 5, 6]})
        step(*twin, {2: [1.0, 1, 1]})
    with pytest.warns(RuntimeWarning, match="table 'table' skipped updates") as caught:
        step(*guarded, {1: [1, bad, 1], 2: [1.0, 1, 1]})
    assert len(caught) == 1
    assert everything(*guarded) == everything(*twin)
    assert [pair[0].table.stats()["skipped_updates"] for pair in (guarded, twin)] == [1, 0]


def test_the_count_is_not_part_of_what_is_stored(tmp_path):
    module, optimizer = made("Adam")
    with pytest.warns(RuntimeWarning):
        step(module, optimizer, {1: [math.nan] * 3})
    kr.save(tmp_path / "saved", module)
    for target, count in [(module, 1), (made("Adam")[0], 0)]:
        target.load_state_dict(module.state_dict())
        kr.load(tmp_path / "saved", target)
        assert target.table.stats()["skipped_updates"] == count


@pytest.mark.parametrize("name", OPTIMIZERS[1:])
def test_set_mends_a_row_that_was_stored_ruined(name):
    (module, optimizer), fresh = made(name), made(name)
    for pair in ((module, optimizer), fresh):
        step(*pair, {1: [0.0, 0, 0]})
    rows, state = module.state_dict(), optimizer.state_dict()
    for array in (rows["table.rows"], *state["state"][0].values()):
        if isinstance(array, torch.Tensor) and array.is_floating_point():
            array[0, -1] = math.nan
    module.load_state_dict(rows)
    optimizer.load_state_dict(state)
    for pair in ((module, optimizer), fresh):
        pair[0].table.set(1, torch.ones(3))
        step(*pair, {1: [1.0, 2, 3]})
    assert everything(module, optimizer) == everything(*fresh)


@pytest.mark.parametrize(
    ("bad", "dtype", "reason"),
    [
        (math.nan, torch.float32, "must be finite"),
        (1e300, torch.float32, "must be finite"),
        (-7e4, torch.float16, "overflows float16"),
        (3.4e38, torch.bfloat16, "overflows bfloat16"),
    ],
)
def test_values_that_a_row_cannot_hold_are_refused(bad, dtype, reason):
    values = torch.tensor([[1, 2], [3, bad]], dtype=torch.float64)
    table = kr.Table(kr.TableConfig("t", 2, dtype=dtype))
    with pytest.raises(ValueError, match=f"column 1 of key 9 .*{reason}"):
        table.set([8, 9], values)
    assert len(table) == 0
    with pytest.raises(ValueError, match=f"column 1 of key 1 .*{reason}"):
        kr.nn.Embedding.from_pretrained(values, dtype=dtype)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.cpu_engine
def test_training_stops_at_a_skipped_update_and_keeps_its_checkpoint(
    keyrow, log, tmp_path, monkeypatch
):
    real = TorchLearner.step

    def overflowing(self, number, *batch):  # The losses and the dense layers stay finite.
        if number == 4:
            monkeypatch.setattr(type(self._settings), "table_lr", 1e30)
        real(self, number, *batch)

    monkeypatch.setattr(TorchLearner, "step", overflowing)
    flags = (
        "--model",
        "dlrm",
        "--save-every",
        2,
        "--batch-size",
        100,
        "--row-dtype",
        "float16",
        "--optimizer",
        "sgd",
    )
    status, _, errors = keyrow("train", log, "--out", tmp_path / "run", *flags)
    assert status == 2
    assert "diverged" in errors
    assert "The checkpoint is that of step 2." in errors
    assert figures(keyrow("eval", tmp_path / "run", log, "--json"))["log_loss"] < 1


@pytest.mark.parametrize(
    ("dtype", "fitting", "overflowing"),
    [
        (torch.float16, kr.Constant(-65504), kr.Constant(-1e5)),
        (torch.float16, kr.Uniform(-65504, 1), kr.Uniform(-7e4, 1)),
        (torch.float16, kr.Normal(0, 12000), kr.Normal(0, 2e4)),
        (torch.float16, kr.TruncatedNormal(5000, 3e4), kr.TruncatedNormal(1e4, 3e4)),
        (torch.float32, kr.Normal(0, 6e37), kr.Normal(0, 2e38)),
    ],
)
def test_an_initializer_must_fit_the_rows_type(dtype, fitting, overflowing):
    assert kr.nn.Embedding(64, dtype=dtype, init=fitting)(torch.arange(5000)).isfinite().all()
    with pytest.raises(ValueError, match="smaller init"):
        kr.nn.Embedding(64, dtype=dtype, init=overflowing)


def test_a_pickled_table_opens_whatever_its_initializer():
    module = kr.nn.Embedding.from_pretrained(torch.ones(1, 2), dtype=torch.float16)
    object.__setattr__(module.table.config, "init", kr.Constant(1e5))
    assert pickle.loads(pickle.dumps(module)).table.get(0).tolist() == [1, 1]


def test_a_state_dict_that_overflows_the_rows_type_is_refused():
    state = kr.nn.Embedding.from_pretrained(torch.tensor([[1.0, 1e5]])).state_dict()
    module = kr.nn.Embedding.from_pretrained(torch.ones(1, 2), dtype=torch.float16)
    with pytest.raises(ValueError, match="values that overflow"):
        module.load_state_dict(state)
    assert module.table.get(0).tolist() == [1, 1]
