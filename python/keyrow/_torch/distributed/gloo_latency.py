"""Keeps Gloo's latency down where ranks fill a machine's cores."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from keyrow._base import _core

_POLLING_SECONDS = 0.005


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


def poll(work: Any) -> None:
    """Waits for a short while without sleeping, since an idle core is slow to wake."""
    end = time.perf_counter() + _POLLING_SECONDS
    while not work.is_completed() and time.perf_counter() < end:
        _core.yield_core()


def _set_policy(policy: int) -> None:
    with suppress(OSError):  # Some sandboxes refuse.
        os.sched_setscheduler(0, policy, os.sched_param(0))
