"""Clusters of two and three workers on the loopback interface, against one process."""

import json
import os
import pickle
import re
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from recsdk_models import KEYS, Model, adamw, batch

import keyrow as kr
import keyrow.tf as mxrec
from keyrow._base import _core
from keyrow._tensorflow.workers import rpc

pytestmark = pytest.mark.cpu_engine


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """By job of worker_jobs.py, each worker's exit code, standard error and findings."""
    directory = tmp_path_factory.mktemp("workers")
    program = [sys.executable, Path(__file__).with_name("worker_jobs.py"), directory]
    done = subprocess.run(program, capture_output=True, text=True, check=False)
    logs = {path.stem: path.read_text() for path in directory.glob("*.log")}
    assert done.returncode == 0, (done.stderr, logs)

    def worker(name, code):
        found = pickle.loads((directory / f"{name}.pickle").read_bytes())
        return SimpleNamespace(code=code, log=logs[name], **found)

    codes = json.loads(done.stdout).items()
    workers = {job: [worker(f"{job}{r}", c) for r, c in enumerate(each)] for job, each in codes}
    return SimpleNamespace(directory=directory, **workers)


@pytest.fixture(scope="module")
def expected():
    """What one process has after so many steps on the samples of all workers."""
    states = {}
    with tf.Graph().as_default(), tf.Session() as session:
        model = Model()
        session.run(model.initializers)
        for step in range(6):
            model.train(session, [step], range(3))
            read, dense = session.run([model.read, model.dense])
            keys = [table.keys() for table in model.tables]
            rows = [table.get(table.keys()) for table in model.tables]
            states[step + 1] = SimpleNamespace(read=read, dense=dense, keys=keys, rows=rows)
    assert 0 < len(states[4].keys[2]) < len(states[4].keys[0])  # Some keys wait for admission.
    return states


def assert_close(got, wanted):
    for one, other in zip(got, wanted, strict=True):
        np.testing.assert_allclose(one, other, rtol=0, atol=1e-5)


def assert_shards_hold(workers, state):
    for table, (keys, rows) in enumerate(zip(state.keys, state.rows, strict=True)):
        placed = kr.arrays.Table(kr.TableConfig("t", 1))._native
        _core.assign_shard(placed, 0, len(workers), None)
        _core.find_owners(placed, keys, owners := np.empty(len(keys), np.int32))
        for rank, worker in enumerate(workers):
            assert worker.shards[table][0].tolist() == keys[owners == rank].tolist()
            assert_close([worker.shards[table][1]], [rows[owners == rank]])


def test_the_documented_program_runs_alone_and_on_three_workers(jobs):
    assert jobs.alone[0].code == 0, jobs.alone[0].log
    for name in ("alone", "documented"):
        table = kr.arrays.load(jobs.directory / name / "1").tables["item"]
        assert table.keys().tolist() == [-1, 7, 2**62]
    assert {worker.seed for worker in jobs.three} == {table.config.seed}


def test_three_workers_end_with_the_rows_of_one(jobs, expected):
    assert_shards_hold(jobs.three, expected[4])
    for worker in jobs.three:
        assert_close([*worker.read, worker.dense], [*expected[4].read, expected[4].dense])
        assert worker.dense.tobytes() == jobs.three[0].dense.tobytes()


def test_two_workers_go_on_from_the_checkpoint_of_three(jobs, expected):
    assert_shards_hold(jobs.servers, expected[6])


def test_one_process_goes_on_from_the_checkpoint_of_three(jobs, expected):
    with tf.Graph().as_default(), tf.Session() as session:
        model = Model()
        session.run(model.initializers)
        model.dense.load(expected[4].dense)
        model.saver.load(session, jobs.directory / "run", 4)
        model.train(session, range(4, 6), range(3))
        assert_close(session.run(model.read), expected[6].read)


def test_a_lookup_needs_no_other_workers_call(jobs, expected):
    assert_close(jobs.three[1].read_alone, expected[2].read)
    assert_close(jobs.servers[0].read_last, expected[6].read)  # The other has ended.


def test_a_lookup_in_the_run_of_a_step_reads_the_rows_before_it(jobs, expected):
    for worker in jobs.three:
        assert_close(worker.read_in_step, expected[3].read[::2])


def test_steps_run_eagerly_in_a_function_and_under_a_strategy(jobs):
    assert sorted(np.concatenate([worker.set for worker in jobs.three])) == sorted(KEYS)
    counts = [sum((batch(s, r)[..., None] == KEYS).sum((0, 1)) for r in (0, 1)) for s in range(3)]
    always = np.all(counts, 0)  # A step leaves the other keys' moments alone.
    assert always.any()
    for worker in jobs.strategy:
        assert_close(
            [worker.rows[0][:, 0]], [np.where(counts[0], adamw(1, counts[:1], eps=0.5), 1)]
        )
        wanted = [adamw(1, counts[:steps], eps=0.5)[always] for steps in (1, 2, 3)]
        assert_close([rows[always, 0] for rows in worker.rows], wanted)
        assert worker.dense == 2
        assert worker.sums["b"] is None
        assert (worker.sums["a"], worker.sums["c"].tolist()) == ([3], [[1] * 3] * 2)


def test_messages_may_be_larger_than_a_request(jobs):
    for worker in jobs.strategy:
        gradients = np.arange(len(worker.many)) % 7
        assert_close([worker.many[:, 0]], [adamw(0, [gradients], lr=1, eps=0.5)])
        assert worker.cold == 0


def test_a_mistake_leaves_the_job_running(jobs):
    assert "learning_rate must be a number in [0, 10]" in jobs.three[1].bad_rate
    for worker in jobs.three:
        assert "session.run(keyrow.tf.get_init_hashtable_op())" in worker.uninitialized
        assert "global_step = -1 must be at least 0" in worker.bad_step
        assert "at '0', and worker 1 in a save" in worker.other_step
        assert all(f"dimension={dim}" in worker.other_table for dim in (1, 2))
        assert "EmbeddingTableSaver" in worker.pickle
        assert any("keyrow.tf.all_reduce" in text for text in worker.warnings)


def test_a_malformed_request_is_refused(jobs):
    assert all("is not one of this version" in error for error in jobs.strategy[0].malformed)


def test_the_others_fail_when_a_worker_is_killed(jobs):
    assert [worker.code for worker in jobs.three] == [1, 1, -signal.SIGKILL]
    assert all("has lost worker" in worker.log for worker in jobs.three[:2])
    assert any("has lost worker 2" in worker.log for worker in jobs.three[:2])


def test_the_others_fail_when_a_worker_ends_or_raises(jobs):
    assert [worker.code for worker in jobs.servers + jobs.strategy] == [1, 0, 1, 1]
    ended = "worker 1 has ended, while worker 0 is in (a step|an all_reduce)"  # One run has both.
    assert re.search(ended, jobs.servers[0].log)
    assert "worker 1 has failed (TypeError" in jobs.strategy[0].log


def test_a_worker_that_only_reads_learns_why_another_has_failed(jobs):
    assert [worker.code for worker in jobs.reading] == [1, 1]
    assert "worker 1 has failed (KeyError: 'no such column')" in jobs.reading[0].log


def test_a_worker_that_never_comes_and_a_port_that_is_taken(jobs):
    [worker] = jobs.lonely
    assert worker.code == 1
    assert "worker 0 has lost worker 1 at 127.0.0.1" in worker.log
    assert "init(port_offset=...)" in worker.taken


def test_a_server_that_is_stopped_under_load_answers_nothing_more(monkeypatch):
    monkeypatch.setattr(rpc, "_answer", lambda rank, request: tf.identity(request))

    def ask(client, answered):
        while True:
            future, _ = rpc.rpc.rpc_call(client, "keyrow", [tf.constant("x")], 5000)
            if rpc.rpc.rpc_check_status(future)[0] != 0:
                return
            answered.set()

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with ThreadPoolExecutor(3) as pool, tf.Session(graph=tf.Graph()) as session:
        start, stop = rpc.serve("127.0.0.1", port, 0)
        session.run(start)
        client = pool.submit(rpc.rpc.rpc_client, f"127.0.0.1:{port}", 0).result()[0]
        answered = threading.Event()
        callers = [pool.submit(ask, client, answered) for _ in range(3)]
        assert answered.wait(60)
        session.run(stop)
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", port)).close()
    assert [caller.result() for caller in callers] == [None] * 3


def config(kind, index=0, **cluster):
    cluster = cluster or {"worker": ["127.0.0.1:1", "127.0.0.1:2"], "ps": ["127.0.0.1:3"]}
    return json.dumps({"cluster": cluster, "task": {"type": kind, "index": index}})


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({"TF_CONFIG": "{"}, "TF_CONFIG is not valid"),
        ({"TF_CONFIG": config("worker", worker=["127.0.0.1", "127.0.0.1:2"])}, "host:port"),
        ({"TF_CONFIG": config("worker", worker=["127.0.0.1:1"] * 2)}, "same address"),
        ({"TF_CONFIG": config("worker", worker=["127.0.0.1:1", "127.0.0.1:1235"])}, "no room"),
        ({"TF_CONFIG": config("worker", 2)}, "is not among"),
        ({"TF_CONFIG": config("ps")}, "a ps task"),
        ({"OMPI_COMM_WORLD_SIZE": "2"}, "finds its workers by TF_CONFIG"),
    ],
)
def test_a_cluster_that_cannot_work_is_refused(monkeypatch, environment, message):
    monkeypatch.setattr(os, "environ", {**os.environ, **environment})
    with tf.Graph().as_default(), pytest.raises(ValueError, match=message):
        mxrec.get_embedding_table("t", 1, 1)


@pytest.mark.parametrize("text", ["{}", config("evaluator")])
def test_an_evaluator_holds_whole_tables(monkeypatch, text):
    monkeypatch.setenv("TF_CONFIG", text)
    with tf.Graph().as_default():
        table = mxrec.get_embedding_table("t", 1, 1)
    table.set(KEYS, np.ones((len(KEYS), 1)))
    assert len(table) == len(KEYS)
