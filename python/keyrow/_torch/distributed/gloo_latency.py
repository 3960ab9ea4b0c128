"""Keeps Gloo's latency down where ranks fill a machine's cores."""

import ctypes
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from keyrow._base import _core

_POLLING_SECONDS = 0.005
_THREADS = Path("/proc/self/task")
_current_core = ctypes.CDLL(None).sched_getcpu


class GlooThreads:
    """Those that are started under `batch_scheduling`, from now until `find`.

    Where a machine has a rank for each core, they are kept on the core of the thread that calls
    them, which yields it while it waits. Otherwise one may wake on another rank's core, and wait
    there for a time slice while that rank computes.
    """

    def __init__(self) -> None:
        self._earlier = _thread_ids()
        self._threads: list[str] = []
        self._core = -1

    def find(self) -> None:
        ranks = os.environ.get("LOCAL_WORLD_SIZE", "")  # Torchrun sets it.
        if not ranks.isdecimal() or int(ranks) < len(os.sched_getaffinity(0)):
            return
        for thread in _thread_ids() - self._earlier:
            with suppress(OSError):
                if os.sched_getscheduler(int(thread)) == os.SCHED_BATCH:
                    self._threads.append(thread)

    def follow_caller(self) -> None:
        if not self._threads or (core := _current_core()) in (self._core, -1):
            return
        self._core = core
        for thread in self._threads:
            with suppress(OSError):
                if (_THREADS / thread).exists():  # Its id may be another process's by now.
                    os.sched_setaffinity(int(thread), [core])


@contextmanager
def batch_scheduling() -> Iterator[None]:
    """Threads started in here inherit `SCHED_BATCH`, so they do not preempt a running thread when
    they wake. Gloo's socket thread would preempt the holder of a lock, and then spin on that lock
    for a whole time slice."""
    has_default_policy = os.sched_getscheduler(0) == os.SCHED_OTHER
    if has_default_policy:
        _set_policy(os.SCHED_BATCH)
    try:
        yield
    finally:
        if has_default_policy:
            _set_policy(os.SCHED_OTHER)


def poll(work: Any) -> bool:
    """Waits for a short while without sleeping, since an idle core is slow to wake. Returns whether
    the work is over."""
    end = time.perf_counter() + _POLLING_SECONDS
    while not work.is_completed() and time.perf_counter() < end:
        _core.yield_core()
    return bool(work.is_completed())


def _set_policy(policy: int) -> None:
    with suppress(OSError):  # Some sandboxes refuse.
        os.sched_setscheduler(0, policy, os.sched_param(0))


def _thread_ids() -> set[str]:
    with suppress(OSError):
        return {path.name for path in _THREADS.iterdir()}
    return set()
