"""Real ranks on one raw log: what each converts, their mistakes, and `eval` and `predict`."""

import io
import json
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import pytest
import torch
import torch.distributed as dist
from pyarrow import parquet

import keyrow as kr
from helpers import figures
from keyrow._api.runs import open_model
from keyrow._base import _core
from keyrow._cli import main
from keyrow._readers.logs import reader
from keyrow._runs.settings import Place
from keyrow._torch.training.process_group import TorchGroup
from logs import drawn, planted, write_log
from ranks import free_port, on_ranks

pytestmark = pytest.mark.cpu_engine
SMALL = ["--model", "dlrm", "--top", 8, "--bottom", 8, "--dim", 4, "--batch-size", 1000, "--json"]
SGD = ["--optimizer", "sgd", "--dense-optimizer", "sgd", "--lr", 1]


class Outcome(NamedTuple):
    status: int
    output: str
    errors: str
    cells: int


def _run(words, buffer_bytes=reader.BUFFER_BYTES):
    sys.argv, before = ["keyrow", *map(str, words)], _core.converted_cells()
    with (
        pytest.MonkeyPatch.context() as patch,
        redirect_stdout(io.StringIO()) as output,
        redirect_stderr(io.StringIO()) as errors,
    ):
        patch.setattr(reader, "BUFFER_BYTES", buffer_bytes)
        patch.setattr("keyrow._cli.training._draw", lambda *_: None)
        with pytest.raises(SystemExit) as stop:
            main()
    cells = _core.converted_cells() - before
    return Outcome(stop.value.code, output.getvalue(), errors.getvalue(), cells)


def _commands(rank, size, ports, commands):
    dist.destroy_process_group()
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), MASTER_ADDR="127.0.0.1")
    outcomes = []
    for port, command in zip(ports, commands, strict=True):
        os.environ["MASTER_PORT"] = str(port)
        outcomes.append(_run(*command))
    return outcomes


def on(size, *commands):
    """For each command, the outcomes of all ranks. The others must be silent, and end alike."""
    ports = set()
    while len(ports) < len(commands):
        ports.add(free_port())
    by_command = list(zip(*on_ranks(size, _commands, list(ports), commands), strict=True))
    for first, *others in by_command:
        assert [other[:3] for other in others] == [(first.status, "", "")] * (size - 1)
    return by_command


@pytest.fixture
def alone(monkeypatch):
    """Runs a command in this process, on one thread as a rank has."""
    monkeypatch.setattr(sys, "argv", [])
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield _run
    torch.set_num_threads(threads)


@pytest.mark.slow
def test_each_of_four_ranks_converts_a_quarter_of_the_cells(alone, tmp_path):
    columns = drawn(9000, count=lambda d: d.randrange(9), tags=lambda d: "a|b") | planted(9000)
    columns["price"] = list(map(round, columns["price"]))
    columns["click"][::700] = [""] * 13
    log = write_log(tmp_path / "log", columns)
    words = ["train", log, *SMALL, *SGD, "--skip-bad-lines", "--shuffle-buffer", 2500]
    lost = {"click": [0, 1] * 30, "user": ["ann"] * 60}
    assert (
        alone(["train", write_log(tmp_path / "a", lost), *SMALL, "--out", tmp_path / "run"])[0] == 0
    )
    write_log(tmp_path / "b", lost)
    resumed = ["train", tmp_path / "b", "--out", tmp_path / "run", "--resume", "--epochs", 2]
    # A resumed run checks no ids beyond its buffer, so only the last rank meets this one.
    write_log(tmp_path / "b", lost | {"user": [*["ann"] * 47, "4.00000E+11", *["ann"] * 12]})
    newer = write_log(tmp_path / "c", lost | {"user": ["ann", "bo", "bo"] * 20})
    warm = ["train", newer, "--init-from", tmp_path / "run", "--json"]
    buffered, streamed, failed, started = on(4, [words], [words, 0], [resumed, 0], [warm, 0])
    assert figures(started[0][:3])["unknown"] == {"user": pytest.approx(2 / 3)}
    for outcomes, one in ((buffered, alone(words)), (streamed, alone(words, 0))):
        assert figures(outcomes[0][:3]) == pytest.approx(figures(one[:3]), abs=1e-5)
        assert "Skipped 13 bad lines" in outcomes[0].errors
        assert one.cells >= 9000 * 5
        assert max(outcome.cells for outcome in outcomes) <= 1.05 * one.cells / 4
    error = alone(resumed, 0).errors.splitlines()[-1]
    assert "line 49" in error
    assert (failed[0].status, failed[0].errors.splitlines()[-1]) == (2, error)


@pytest.mark.slow
def test_ranks_score_as_one_process_does(alone, tmp_path):
    """The last of the four batches is short, and leaves two ranks without one."""
    tags = {"tags": lambda draw: "|".join(draw.sample("abcde", draw.randrange(4)))}
    train = write_log(tmp_path / "train", drawn(600, **tags) | planted(600))
    columns = drawn(6500, 1, **tags) | planted(6500, 1, users=50)
    columns["price"][::900] = ["?!"] * 8
    data = [write_log(tmp_path / "new", columns), "--skip-bad-lines", "--json"]
    dlrm, native = tmp_path / "dlrm", tmp_path / "native"
    assert alone(["train", train, *SMALL, "--max-rows", 40, "--out", dlrm]).status == 0
    assert alone(["train", train, "--out", native]).status == 0

    def commands(folder):
        folder.mkdir()
        return [
            ["eval", dlrm, *data, "--group-by", "user", "--importance", "--against", native],
            ["predict", dlrm, *data, "--keep", "user,tags", "-o", folder / "scores.csv"],
            ["predict", native, *data, "--keep", "price", "-o", folder / "scores.parquet"],
            ["predict", dlrm, *data, "--keep", "lacking", "-o", folder / "none.csv"],
            ["eval", dlrm, data[0]],
            ["eval", tmp_path / "absent", data[0]],
        ]

    many, one = tmp_path / "many", tmp_path / "one"
    by_command = on(3, *([words] for words in commands(many)))
    for (first, *_), words in zip(by_command, commands(one), strict=True):
        expected = alone(words)
        assert first[:2] == expected[:2]
        if first.status:
            assert first.errors == expected.errors
    assert [outcomes[0].status for outcomes in by_command] == [0, 0, 0, 2, 2, 2]
    assert json.loads(by_command[0][0].output)["unknown"]["user"] > 0.1
    assert sorted(path.name for path in many.iterdir()) == ["scores.csv", "scores.parquet"]
    assert (many / "scores.csv").read_bytes() == (one / "scores.csv").read_bytes()
    assert parquet.read_table(many / "scores.parquet") == parquet.read_table(one / "scores.parquet")


def _keys_to_score_with(rank, size, run):
    return open_model(run, Place(), print, TorchGroup())[0].key_counts()["user"]


def test_a_rank_that_scores_holds_only_its_own_keys(alone, tmp_path):
    log = write_log(tmp_path / "log", planted(600))
    keys = figures(alone(["train", log, *SMALL, "--out", tmp_path / "run"])[:3])["keys"]
    by_rank = on_ranks(2, _keys_to_score_with, tmp_path / "run")
    assert max(by_rank) < sum(by_rank) == keys


def test_retrieval_is_not_tested_on_ranks(keyrow, tmp_path, monkeypatch):
    pairs = drawn(200, user=lambda d: d.randrange(20), item=lambda d: d.randrange(30))
    log = write_log(tmp_path / "log", {name: pairs[name] for name in ("user", "item")})
    assert keyrow("train", log, "--task", "retrieval", "--out", tmp_path / "run")[0] == 0
    monkeypatch.setenv("WORLD_SIZE", "2")
    status, _, errors = keyrow("eval", tmp_path / "run", log)
    assert (status, "without torchrun" in errors) == (2, True)


def _loaders(rank, size, log):
    def loaded(**layout):
        before = _core.converted_cells()
        loaders = kr.data.make_loaders(log, 64, shuffle=True, **layout)
        batches = [b.sparse_features.values().tolist() for loader in loaders for b in loader]
        return batches, _core.converted_cells() - before

    (shared, fewer), (separate, more) = loaded(group=dist.group.WORLD), loaded()
    assert shared == separate
    assert fewer < 0.65 * more
    descriptors = len(os.listdir("/proc/self/fd"))
    with pytest.raises(ValueError, match="absent"):
        kr.data.make_loaders(log, 64, label="absent", group=dist.group.WORLD)
    assert loaded(group=dist.group.WORLD)[0] == shared
    assert len(os.listdir("/proc/self/fd")) <= descriptors


def test_loaders_with_a_group_share_their_first_passes(tmp_path):
    on_ranks(2, _loaders, write_log(tmp_path / "log", planted(3000)))
