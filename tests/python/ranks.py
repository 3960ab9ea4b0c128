"""Runs a function on several real processes, joined by Gloo."""

import multiprocessing
import os
import pickle
import signal
import socket
import tempfile
import time
import traceback
from datetime import timedelta
from multiprocessing.connection import wait

import torch
import torch.distributed as dist

from engines import use_engine

# Forks of one process that has done the slow imports.
_CONTEXT = multiprocessing.get_context("forkserver")
_ENGINE = os.environ.get("KEYROW_TEST_ENGINE")
_KEYROW = ["keyrow.optim", "keyrow.distributed"] if _ENGINE is None else []
_CONTEXT.set_forkserver_preload(["torch._dynamo", "pytest", *_KEYROW])
_PATIENCE_SECONDS = 240


def _main(pipe, store, connected, rank, size, timeout, call, engine, host):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.manual_seed(100 + rank)
    try:
        if engine is not None:
            use_engine(engine)
        function, arguments = pickle.loads(call)  # This imports Keyrow.
        if host is not None:
            os.environ["GLOO_SOCKET_IFNAME"] = host.enter()
        dist.init_process_group("gloo", f"file://{store}", timedelta(seconds=timeout), size, rank)
        # A function that left the group at once would hang up on a rank that is still connecting.
        connected.wait()
        pipe.send((True, function(rank, size, *arguments)))
    except BaseException:
        pipe.send((False, traceback.format_exc()))
    pipe.poll(None)  # A rank that has failed stays alive, so that its death hides no hang.


def on_ranks(size, function, *arguments, timeout=100, killed=None, hosts=None):
    """Each rank's result. The rank `killed` must die of SIGKILL, and gives None; no other may.
    `hosts` has a `hosts.Host` for each rank."""
    call = pickle.dumps((function, arguments))
    with tempfile.TemporaryDirectory() as folder:
        pipes, processes, connected = [], [], _CONTEXT.Barrier(size)
        for rank in range(size):
            near, far = _CONTEXT.Pipe()
            host = hosts and hosts[rank]
            setup = far, f"{folder}/store", connected, rank, size, timeout, call, _ENGINE, host
            processes.append(_CONTEXT.Process(target=_main, args=setup, daemon=True))
            processes[-1].start()
            far.close()
            pipes.append(near)
        try:
            return _results(pipes, processes, killed)
        finally:
            for process in processes:
                process.kill()
                process.join()


def _results(pipes, processes, killed):
    results, deadline = {}, time.monotonic() + _PATIENCE_SECONDS
    while waiting := [pipe for pipe in pipes if pipe not in results]:
        ready = wait(waiting, deadline - time.monotonic())
        assert ready, f"ranks {list(map(pipes.index, waiting))} hang"
        for pipe in ready:
            rank = pipes.index(pipe)
            try:
                passed, results[pipe] = pipe.recv()
            except (EOFError, ConnectionError):
                processes[rank].join(_PATIENCE_SECONDS)
                status, results[pipe] = processes[rank].exitcode, None
                expected = rank == killed and status == -signal.SIGKILL
                assert expected, f"rank {rank} died with status {status}"
            else:
                assert passed, f"rank {rank}:\n{results[pipe]}"
                assert rank != killed, f"rank {rank} was to be killed, and lives"
    return [results[pipe] for pipe in pipes]


def gathered(value):
    dist.all_gather_object(values := [None] * dist.get_world_size(), value)
    return values


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
