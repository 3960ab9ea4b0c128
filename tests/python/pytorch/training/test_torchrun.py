import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import pytest
import torch.distributed as dist

from helpers import figures
from keyrow._cli import main
from keyrow._readers.binary.files import BinaryFiles
from keyrow._torch.distributed.module import ModuleShards
from logs import planted, write_log
from ranks import free_port, on_ranks

pytestmark = pytest.mark.cpu_engine
# Plain SGD keeps the rounding of sums as small as it is. 800 rows leave a last batch of two.
FLAGS = [
    "--batch-size",
    57,
    "--optimizer",
    "sgd",
    "--dense-optimizer",
    "sgd",
    "--top",
    16,
    "--json",
]


def _command(rank, size, port, folder, words):
    """Its status, output and errors; and the rows that it read of each file."""
    dist.destroy_process_group()
    os.environ.update(
        RANK=str(rank), WORLD_SIZE=str(size), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port)
    )
    sys.argv, read = ["keyrow", *map(str, words)], {}
    sys.stdout, sys.stderr = (open(folder / f"{name}{rank}", "w+") for name in ("out", "err"))  # noqa: SIM115
    real = BinaryFiles.read

    def counted(files, rows):
        for path, _ in files._files:
            read[path.name] = read.get(path.name, 0) + len(rows)
        return real(files, rows)

    with mock.patch.object(BinaryFiles, "read", counted), pytest.raises(SystemExit) as stop:
        main()
    return (
        stop.value.code,
        *((file.seek(0), file.read())[1] for file in (sys.stdout, sys.stderr)),
        read,
    )


def train_on(size, folder, *words):
    return on_ranks(size, _command, free_port(), folder, ["train", *words])


@pytest.mark.parametrize(("placement", "model"), [("rows", "dlrm"), ("tables", "deepfm")])
def test_ranks_train_on_a_log_as_one_process_does(keyrow, log, tmp_path, placement, model):
    words = [log, *FLAGS, "--model", model, "--lr", 1, "--eval-every", 6, "--save-every", 4]
    first, *others = train_on(
        3, tmp_path, *words, "--placement", placement, "--out", tmp_path / "many"
    )
    assert [own[:3] for own in others] == [(0, "", "")] * 2
    assert figures(first[:3]) == pytest.approx(
        figures(keyrow("train", *words, "--out", tmp_path / "one", "--json")), abs=1e-4
    )
    for ours, theirs in zip(
        *((tmp_path / run / "metrics.jsonl").read_text().splitlines() for run in ("many", "one")),
        strict=True,
    ):
        ours, theirs = json.loads(ours), json.loads(theirs)
        assert ours.pop("keys", None) == theirs.pop("keys", None)
        assert ours == pytest.approx(theirs, abs=1e-3)
    scores = [
        keyrow("predict", tmp_path / run, log, "-o", "-")[1].split()[1:] for run in ("many", "one")
    ]
    assert list(map(float, scores[0])) == pytest.approx(list(map(float, scores[1])), abs=1e-5)


def _lookups_that_send_ids(*arguments):
    send = ModuleShards._send_ids
    with mock.patch.object(ModuleShards, "_send_ids", autospec=True, side_effect=send) as spy:
        assert _command(*arguments)[0] == 0
    return [call.args[1].startswith("the prefetch") for call in spy.call_args_list]


def test_only_an_epochs_first_batch_is_not_sent_ahead(log, tmp_path):
    words = ["train", log, "--model", "dlrm", "--batch-size", 300, "--epochs", 2, "--no-test"]
    for ahead in on_ranks(2, _lookups_that_send_ids, free_port(), tmp_path, words):
        assert ahead == [True, False, True, True] * 2


def test_ranks_learn_a_weighted_regression_as_one_process_does(keyrow, tmp_path):
    """The last batch has one row, so one rank has none."""
    columns = planted(144) | {"w": [row % 5 for row in range(144)]}
    words = [write_log(tmp_path / "log", columns), *FLAGS, "--task", "regression", "--weight", "w"]
    words += ["--label", "click"]
    first, _ = train_on(2, tmp_path, *words)
    alone = keyrow("train", *words)
    assert figures(first[:3]) == pytest.approx(figures(alone), abs=1e-5)
    assert re.findall(r"loss \S+", first[2])[-1] == re.findall(r"loss \S+", alone[2])[-1]


@pytest.mark.slow
def test_five_ranks_read_only_their_own_features_and_samples(keyrow, log, tmp_path):
    figures(keyrow("convert", log, "--out", data := tmp_path / "data", "--json"))
    results = train_on(5, tmp_path, data, *FLAGS, "--placement", "tables")
    assert figures(results[0][:3]) == pytest.approx(
        figures(keyrow("train", data, *FLAGS)), abs=1e-4
    )
    ids = [
        {name: rows for name, rows in own[3].items() if name.startswith("cat")} for own in results
    ]
    assert (ids[0], sum(map(len, ids))) == ({}, 26)
    assert {name: rows for own in ids for name, rows in own.items()} == {
        f"cat_{i}.bin": 1001 for i in range(26)
    }
    assert sum(own[3]["numerical.bin"] for own in results) == 1001


def test_a_mistake_is_reported_once(log, tmp_path):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/metrics.jsonl").write_text("mine")
    for words, message in [
        (["--out", tmp_path / "taken"], "would be replaced"),
        (["--dense-lr", 1000, "--lr", 1e9], "diverged"),
    ]:
        first, second = train_on(2, tmp_path, log, *FLAGS, *words)
        assert (first[0], second[:3]) == (2, (2, "", ""))
        assert re.search(f"error: .*{message}", first[2])


@contextmanager
def torchrun(options, *words):
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        *options,
        "-m",
        "keyrow",
        "train",
        *words,
    ]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(list(map(str, command)), env=environment, text=True, **pipes) as launcher:
        try:
            yield launcher
        finally:
            for worker in workers_of(launcher):
                os.kill(worker, signal.SIGKILL)
            launcher.kill()


def workers_of(launcher):
    with suppress(FileNotFoundError):
        return [
            int(pid)
            for path in Path(f"/proc/{launcher.pid}/task").glob("*/children")
            for pid in path.read_text().split()
        ]
    return []


def result_of(launcher):
    output, errors = launcher.communicate(timeout=280)
    assert launcher.returncode == 0, errors
    return output, errors


@pytest.mark.slow
def test_two_launchers_run_one_job(keyrow, log):
    job = [
        "--nnodes",
        2,
        "--nproc-per-node",
        1,
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        free_port(),
    ]
    with (
        torchrun([*job, "--node-rank", 0], log, *FLAGS) as first,
        torchrun([*job, "--node-rank", 1], log, *FLAGS) as second,
    ):
        outputs = [result_of(launcher)[0] for launcher in (first, second)]
    assert outputs[1] == ""
    assert json.loads(outputs[0]) == pytest.approx(figures(keyrow("train", log, *FLAGS)), abs=1e-4)


@pytest.mark.slow
def test_a_job_that_loses_a_rank_is_restarted_and_ends_with_the_same_bits(log, tmp_path):
    words = [log, *FLAGS, "--epochs", 12, "--lr", 1]
    job = [
        "--nproc-per-node",
        2,
        "--max-restarts",
        1,
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        free_port(),
    ]
    with torchrun(job, *words, "--save-every", 30, "--out", run := tmp_path / "run") as launcher:
        while not (run / "keyrow.json").exists():
            assert launcher.poll() is None
            time.sleep(0.01)
        os.kill(workers_of(launcher)[1], signal.SIGKILL)
        output, errors = result_of(launcher)
    assert "Resuming after step" in errors
    assert output == train_on(2, tmp_path, *words)[0][1]


def test_a_restart_does_not_resume_another_jobs_run(keyrow, log, tmp_path, monkeypatch):
    words = "train", log, *FLAGS, "--out", tmp_path / "run"
    monkeypatch.setenv("TORCHELASTIC_RESTART_COUNT", "1")
    assert keyrow(*words)[0] == 0
    assert "Resuming" in keyrow(*words)[2]
    monkeypatch.setattr(os, "getppid", os.getpid)
    status, _, errors = keyrow(*words)
    assert (status, "holds a run" in errors) == (2, True)
