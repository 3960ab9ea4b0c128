"""Counts a data set's epochs across a `DataLoader`'s workers.

The workers iterate over copies of the data set. Torch tells the original nothing of that, and tells
persistent workers nothing of `set_epoch`. So the count lies in an unnamed file that they all share.
"""

import fcntl
import itertools
import json
import multiprocessing
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from multiprocessing.reduction import DupFd
from typing import Any

from torch.utils.data import get_worker_info

from keyrow._torch.internals.data_loader import worker_iterations

_RECORD_BYTES = 1 << 20  # The file is sparse: a record takes only the page that is written.
_MAX_OPEN_ITERATIONS = 16


@cache
def _file_of(process: int) -> tuple[int, Iterator[int]]:
    """One file serves all counters that a process makes. With it come the places that are free."""
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno()), itertools.count(0, _RECORD_BYTES)


class EpochCounter:
    """A process and its workers have one count. Other processes, such as forked ranks, have theirs.
    It can be pickled only for a process that is being started."""

    def __init__(self) -> None:
        self._descriptor, places = _file_of(os.getpid())
        self._place = next(places)

    def __getstate__(self) -> tuple[Any, int]:
        return DupFd(self._descriptor), self._place

    def __setstate__(self, state: tuple[Any, int]) -> None:
        self._descriptor, self._place = state[0].detach(), state[1]

    def peek(self, default: int) -> int:
        """The next epoch. `default` holds until one has been set or begun."""
        with self._count(default) as count:
            return int(count["next"])

    def set(self, epoch: int) -> None:
        with self._count(epoch) as count:
            count["next"] = epoch

    def begin(self, default: int, forced: bool) -> int:
        """The epoch of the iteration that begins here; with `forced`, that is `default`. The first
        worker to begin takes the next one, and leaves it in a queue for each of the others."""
        worker = get_worker_info()
        # The workers of one loader have consecutive seeds.
        number, size, seed = (
            (0, 1, 0) if worker is None else (worker.id, worker.num_workers, worker.seed)
        )
        iteration = f"{seed - number}/{size}/{worker_iterations()}"
        with self._count(default) as count:
            queues = count["open"].pop(iteration, [[] for _ in range(size)])
            if not queues[number]:
                epoch = default if forced else count["next"]
                count["next"] = epoch + 1
                for queue in queues:
                    queue.append(epoch)
            epoch = queues[number].pop(0)
            if any(queues):
                recent = [*count["open"].items(), (iteration, queues)][-_MAX_OPEN_ITERATIONS:]
                count["open"] = dict(recent)
        return default if forced else int(epoch)

    @contextmanager
    def _count(self, default: int) -> Iterator[dict[str, Any]]:
        """A record is its length in four bytes, and then each consuming process's count."""
        parent = multiprocessing.parent_process() if get_worker_info() else None
        consumer = str(os.getpid() if parent is None else parent.pid)
        file, place = self._descriptor, self._place
        fcntl.lockf(file, fcntl.LOCK_EX, 1, place)
        try:
            size = int.from_bytes(os.pread(file, 4, place), "little")
            counts = json.loads(os.pread(file, size, place + 4) or "{}")
            yield counts.setdefault(consumer, {"next": default, "open": {}})
            record = json.dumps(counts).encode()
            os.pwrite(file, len(record).to_bytes(4, "little") + record, place)
        finally:
            fcntl.lockf(file, fcntl.LOCK_UN, 1, place)
