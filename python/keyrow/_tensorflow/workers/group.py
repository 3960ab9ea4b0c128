"""This process's membership of its cluster, from the first table to its exit."""

import atexit
import json
import os
import re
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import tensorflow as tf

from keyrow._base import _core
from keyrow._base.escaping import shortened
from keyrow._base.processes import RankError
from keyrow._tensorflow import ops
from keyrow._tensorflow.workers import rpc
from keyrow._tensorflow.workers.cluster import Cluster, configured_cluster

# No answer waits for the worker's program, so one that takes this long will never come.
_MAX_ANSWER_SECONDS = 30.0
_EXCLUSIVE_CHANNEL, _FAILURE_CHANNEL = "", "failure"  # Of include/keyrow/shard/worker.h.
_IN_CALL = "is in a save, a load or get_embedding_table"
_Table = TypeVar("_Table")


@dataclass(frozen=True)
class Options:
    timeout: float = 600.0
    host: str | None = None
    port_offset: int = 1234  # The ports of TF_CONFIG are left to TensorFlow's own server.


class WorkerGroup:
    """The `Processes` of a cluster. Its server and its own calls have a session to themselves, so
    they add nothing to the user's graph."""

    def __init__(self, cluster: Cluster, options: Options) -> None:
        self.rank, self.size = cluster.rank, len(cluster.addresses)
        self.deadline = min(options.timeout, _MAX_ANSWER_SECONDS)
        self._others_are_waiting = False
        self._tables: dict[int, weakref.ref[Any]] = {}
        self._table_count = 0
        places = cluster.shifted(options.port_offset)
        addresses = [f"{host}:{port}" for host, port in places]
        with _private_graph() as graph:
            host, port = places[self.rank]
            start, self._stop = _serve(options.host or host, port, self.rank)
            self.peers = rpc.Peers(addresses, self.rank)
            self._activity, self._text = (tf.compat.v1.placeholder(tf.string, []) for _ in "12")
            self._deadline = tf.compat.v1.placeholder_with_default(
                tf.constant(self.deadline, tf.float64), []
            )
            message = self._activity, tf.fill([1, self.size], self._text)
            self._gathered = self.peers.exchange(_EXCLUSIVE_CHANNEL, *message, self._deadline)
            self._reported = self.peers.send(
                ops.raw.keyrow_post(_FAILURE_CHANNEL, *message, rank=self.rank), self._deadline
            )
            initializers = self.peers.initializers()
        self._native = _core.start_worker(self.rank, self.size, options.timeout)
        # Threads of its own: those of the user's sessions may all be waiting for another worker.
        config = tf.compat.v1.ConfigProto(use_per_session_threads=True, device_count={"GPU": 0})
        self._session = tf.compat.v1.Session(graph=graph, config=config)
        self._session.run([start, initializers])
        self._pid = os.getpid()
        atexit.register(self._leave)
        joining = f"is joining the workers {', '.join(addresses)}"
        self._run(self._gathered, joining, "", {self._deadline: options.timeout})

    @contextmanager
    def collective(self) -> Iterator[None]:
        self._others_are_waiting = True
        try:
            yield
        except Exception as error:
            if self._others_are_waiting:
                with suppress(RankError):
                    self._gather({"error": f"{type(error).__name__}: {error}"})
            raise

    def all_gather(self, what: str, value: Any, *, last: bool = False) -> list[Any]:
        messages = self._gather({"what": what, "value": value})
        for rank, message in enumerate(messages):
            if "error" in message:
                raise RankError(f"worker {rank} failed: {message['error']}")
        for rank, message in enumerate(messages):
            if message["what"] != messages[0]["what"]:
                raise RankError(
                    f"[workers] worker 0 is in {messages[0]['what']}, and worker {rank} in "
                    f"{message['what']}. All workers must make the same calls in the same order"
                )
        self._others_are_waiting = not last
        return [message["value"] for message in messages]

    def add_table(
        self,
        description: str,
        seed: int,
        make: Callable[[int], tuple[_Table, _core.Table, _core.LookupTimes | None]],
    ) -> tuple[_Table, int]:
        """The table that `make` gives for rank 0's seed, as this rank's shard, and its number.

        The others may still read a table that this rank has let go of. So its rows stay until a
        later call finds that all ranks have.
        """
        unused = [number for number, table in self._tables.items() if table() is None]
        with self.collective():
            seeds, unused_by = zip(*self.all_gather(description, [seed, unused]), strict=True)
            for number in set(unused).intersection(*unused_by):
                self._native.remove_table(number)
                del self._tables[number]
            self._table_count += 1
            table, native, times = make(seeds[0])
            self._native.add_table(self._table_count, native, times)
            self._tables[self._table_count] = weakref.ref(table)
            self.all_gather(description, None, last=True)  # From here on, all ranks can answer.
        return table, self._table_count

    def _gather(self, message: dict[str, Any]) -> list[Any]:
        self._others_are_waiting = False
        texts = self._run(self._gathered, _IN_CALL, json.dumps(message))
        return [json.loads(text) for text in texts[0]]

    def _run(self, fetch: Any, activity: str, text: str, more: Any = ()) -> Any:
        try:
            return self._session.run(
                fetch, {self._activity: activity, self._text: text, **dict(more)}
            )
        except tf.errors.OpError as error:
            cause = re.search(r"\[workers\].*", error.message)
            raise RankError(cause[0] if cause else error.message) from None

    def _leave(self) -> None:
        """Goes on answering until all workers have ended, unless this one has failed."""
        if os.getpid() != self._pid:
            return
        if (error := getattr(sys, "last_value", None)) is None:
            with suppress(RankError):
                self._run(self._gathered, "has ended", "")
        else:
            cause = getattr(error, "message", None) or error
            text = shortened(f"{type(error).__name__}: {cause}", 300)
            try:
                self._run(self._reported, f"has failed ({text})", "")
            except RankError as failure:
                # A session on a tf.distribute.Server may report only that it was cancelled.
                if str(failure) not in str(error):
                    print(failure, file=sys.stderr)
        self._session.run(self._stop)
        self._session.close()


@contextmanager
def _private_graph() -> Iterator[Any]:
    with tf.init_scope(), tf.Graph().as_default() as graph:
        yield graph


def _serve(host: str, port: int, rank: int) -> tuple[Any, Any]:
    try:
        return rpc.serve(host, port, rank)
    except OSError as error:
        raise OSError(
            f"[workers] cannot listen on {host}:{port}: {error}. If the port is taken, call "
            "keyrow.tf.init(port_offset=...) with another number on all workers. If the "
            "host's name is not one of its own addresses, pass one as init(host=...)"
        ) from None


_lock = threading.Lock()
_options = Options()
_group: WorkerGroup | None = None


def configure(**given: Any) -> None:
    global _options
    options = Options(**vars(_options) | given)
    if _group is not None and options != _options:
        raise ValueError(f"[init] set {', '.join(given)} before the first table is made")
    _options = options


def worker_group() -> WorkerGroup | None:
    """None if this process holds whole tables. The first call waits for all workers."""
    global _group
    with _lock:
        if _group is None and (cluster := configured_cluster()) is not None:
            _group = WorkerGroup(cluster, _options)
        return _group
