"""Lets a command share its cores with other processes.

An idle OpenMP thread spins for milliseconds before it sleeps. That is fastest while it has a core
to itself. On a shared core it holds up the very thread that it waits for, and a step takes many
times as long. So a command watches its cores, and has its threads sleep while those are crowded.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from keyrow._base import _core

_STAT = Path("/proc/stat")
_PERIOD = 0.25  # Seconds between measurements. The kernel counts idle time in hundredths.
_TOLERANCE = 0.25  # The fraction of a core that may be missing, since measurements are noisy.


class CoreUsage(NamedTuple):
    cores: int  # The cores that this process may use.
    others: float  # Seconds that they have spent on other processes, from an arbitrary start.
    time: float


@contextmanager
def sharing_cores() -> Iterator[None]:
    """It holds for the whole process, so it is for commands and not for the library. A user's own
    choice of how threads wait is left as it is."""
    threads = _core.num_threads()
    with ExitStack() as stack:
        if threads > 1 and not {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & os.environ.keys():
            stack.enter_context(_in_background(lambda stop: _watch(threads, stop)))
        yield


def _watch(threads: int, stop: threading.Event) -> None:
    with suppress(OSError):  # There is no /proc.
        crowding = _crowding(threads, stop)
        for crowded in crowding:
            if crowded:
                with _in_background(_keep_threads_from_spinning):
                    while next(crowding, False):
                        pass


def _crowding(threads: int, stop: threading.Event) -> Iterator[bool]:
    """For each period, whether other processes have left too few cores for these threads."""
    before = read_cores()
    while not stop.wait(_PERIOD):
        now = read_cores()
        taken = (now.others - before.others) / (now.time - before.time)
        yield taken > max(now.cores - threads, 0) + _TOLERANCE
        before = now


def read_cores() -> CoreUsage:
    allowed = {f"cpu{number}" for number in os.sched_getaffinity(0)}
    lines = [line.split(maxsplit=6) for line in _STAT.read_text().splitlines()]
    # The fields are: name, user, nice, system, idle, and idle while waiting for a disk.
    idle = [int(fields[4]) + int(fields[5]) for fields in lines if fields and fields[0] in allowed]
    now = time.monotonic()
    busy = len(idle) * now - sum(idle) / os.sysconf("SC_CLK_TCK")
    return CoreUsage(len(idle), busy - time.process_time(), now)


def _keep_threads_from_spinning(stop: threading.Event) -> None:
    _core.start_spare_threads()  # They end with this thread.
    stop.wait()


@contextmanager
def _in_background(work: Callable[[threading.Event], None]) -> Iterator[None]:
    stop = threading.Event()
    thread = threading.Thread(target=work, args=(stop,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
