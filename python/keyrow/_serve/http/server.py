"""Starts and stops the server: its socket, its signals and its workers."""

import logging
import multiprocessing
import os
import resource
import signal
import socket
import time
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from pathlib import Path

from keyrow._base.errors import UserError, as_user_error
from keyrow._base.escaping import shortened
from keyrow._serve.http import limits
from keyrow._serve.http.app import App
from keyrow._serve.http.following import Follower
from keyrow._serve.http.metrics import Metrics
from keyrow._serve.http.worker import run_worker
from keyrow._serve.model import Model

_BACKLOG = 2048
_KILL_SECONDS = limits.STOP_SECONDS + 5

_log = logging.getLogger("keyrow.serve")


def run_server(
    path: Path, name: str, host: str, port: int, workers: int, announce: Callable[[str], None]
) -> None:
    """Serves until SIGINT or SIGTERM. `announce` gets the URL once clients can connect."""
    with _listen(host, port) as listener:
        with as_user_error():
            server = _Processes(Model(path, verify=True), name, listener, workers)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.stop)
        _, max_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))  # One per connection.
        address, port = listener.getsockname()[:2]
        announce(f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}")
        server.run()


def _listen(host: str, port: int) -> socket.socket:
    """The workers inherit this one socket. With SO_REUSEPORT, another server could share it."""
    try:
        choices = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        family, *_, address = min(choices, key=lambda choice: choice[0] != socket.AF_INET)
        both = address[0] == "::"
        return socket.create_server(address, family=family, backlog=_BACKLOG, dualstack_ipv6=both)
    except socket.gaierror as error:
        reason = str(error.strerror)
    except OSError as error:
        reason = os.strerror(error.errno or 0)
    except ValueError:
        reason = "It is not an address of this machine"
    raise UserError(
        f"cannot listen on '{shortened(host)}', port {port}: {reason}. "
        "Choose another --host or --port."
    )


class _Processes:
    """A single worker is this process itself. Several are forked from it. It then goes on following
    the directory, so that a worker that dies is replaced by one with the last valid export."""

    def __init__(self, model: Model, name: str, listener: socket.socket, workers: int) -> None:
        self._model, self._name, self._listener, self._count = model, name, listener, workers
        self._metrics = Metrics(workers)
        self._follower = Follower(model, self._metrics)
        self._is_stopping = False

    def stop(self, *_: object) -> None:
        self._is_stopping = True

    def run(self) -> None:
        _log.info("Serving version %s as '%s'.", self._model.version, self._name)
        if self._count == 1:
            app = App(self._model, self._name, self._metrics, 0)
            run_worker(app, self._follower, self._listener, lambda: self._is_stopping)
        else:
            self._supervise()

    def _work(self, index: int, parent: int) -> None:
        run_worker(
            App(self._model, self._name, self._metrics, index),
            Follower(self._model, None),
            self._listener,
            lambda: self._is_stopping or os.getppid() != parent,
        )

    def _start(self, index: int) -> BaseProcess:
        context = multiprocessing.get_context("fork")
        worker = context.Process(target=self._work, args=(index, os.getpid()))
        worker.start()
        return worker

    def _supervise(self) -> None:
        workers: list[BaseProcess] = []
        try:
            workers.extend(map(self._start, range(self._count)))
            while not self._is_stopping:
                for index, worker in enumerate(workers):
                    if worker.exitcode is not None and not self._is_stopping:
                        _log.error(
                            "A worker ended with status %d. Another starts.", worker.exitcode
                        )
                        workers[index] = self._start(index)
                self._follower.poll()
                time.sleep(limits.POLL_SECONDS)
        finally:
            self._listener.close()
            _stop_all(workers)


def _stop_all(workers: list[BaseProcess]) -> None:
    deadline = time.monotonic() + _KILL_SECONDS
    while running := [worker for worker in workers if worker.is_alive()]:
        for worker in running:  # Again and again, since a process that is being forked misses one.
            (worker.terminate if time.monotonic() < deadline else worker.kill)()
        running[0].join(limits.POLL_SECONDS)
