"""Runs contenders in processes of their own and times them in turns."""

import importlib
import multiprocessing
import os
import signal
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.machinery import PathFinder
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any
from unittest import mock

import torch

THREADS = 2
ROUNDS = 3

# Spares a peer the page faults on its fresh outputs, and gives its tables huge pages.
TUNED = {
    "THP_MEM_ALLOC_ENABLE": "1",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.mmap_threshold=4000000000"
    ":glibc.malloc.trim_threshold=40000000000",
}


class Contender:
    """One way to do a row's work. It is built in its own process."""

    batch_count: int
    untimed_seconds = 0.0  # What `run` has spent on work that is not the row's.

    def run(self, batch: int) -> torch.Tensor:
        """Does the work once, and returns its result."""
        raise NotImplementedError

    def sample(self, batch: int = 0) -> Any:
        """Runs a batch and returns part of the result, to compare with another contender's."""
        result = self.run(batch).detach().flatten()
        return result[:: len(result) // 50_000 | 1].cpu().numpy().copy()

    def seconds(self, threads: int, batches: range | None = None) -> float:
        """The mean time of a batch."""
        torch.set_num_threads(threads)
        batches = batches or range(self.batch_count)
        self.untimed_seconds = 0.0
        start = time.perf_counter()
        for batch in batches:
            self.run(batch)
        return (time.perf_counter() - start - self.untimed_seconds) / len(batches)

    def steady_seconds(self, threads: int) -> float:
        """The same over at least a quarter of a second. It first waits, since the threads of the
        contender before this one spin for some milliseconds."""
        time.sleep(0.02)
        end = time.perf_counter() + 0.25
        passes = [self.seconds(threads)]
        while time.perf_counter() < end:
            passes.append(self.seconds(threads))
        return statistics.mean(passes)


def _serve(pipe: Connection) -> None:
    torch.set_num_threads(THREADS)
    if (package := pipe.recv()) is not None:
        sys.path.insert(0, str(package))
        sys.meta_path.insert(0, PathFinder)  # Ahead of the finder of an editable install.
    make, arguments = pipe.recv()
    served = make(*arguments)
    while True:
        method, values = pipe.recv()
        pipe.send(getattr(served, method)(*values))


def _hatch(requests: Connection) -> None:
    """Forks a process for each request, so that torch is imported once. This process never starts
    a thread or loads Keyrow, so its children are as good as new ones."""
    importlib.import_module("torch._dynamo")
    while True:
        pipe = requests.recv()
        if (child := os.fork()) == 0:
            _serve(pipe)
        pipe.close()
        requests.send(child)


@cache
def _hatchery(tuned: bool) -> Connection:
    context = multiprocessing.get_context("spawn")
    near_end, far_end = context.Pipe()
    environment = {name: value for name, value in os.environ.items() if name not in TUNED}
    with mock.patch.dict(os.environ, environment | (TUNED if tuned else {}), clear=True):
        context.Process(target=_hatch, args=(far_end,), daemon=True).start()
    return near_end


class Remote:
    """An object in another process, which imports Keyrow from the folder `package`, if given."""

    def __init__(
        self,
        make: Callable[..., object],
        *arguments: object,
        tuned: bool = False,
        package: Path | None = None,
    ) -> None:
        self._pipe, far_end = multiprocessing.Pipe()
        with far_end:
            _hatchery(tuned).send(far_end)
            self._process = _hatchery(tuned).recv()
        self._pipe.send(package)
        self._pipe.send((make, arguments))

    def __call__(self, method: str, *values: object) -> Any:
        self.ask(method, *values)
        return self.answer()

    def ask(self, method: str, *values: object) -> None:
        self._pipe.send((method, values))

    def answer(self) -> Any:
        return self._pipe.recv()

    def __enter__(self) -> "Remote":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if not self._pipe.closed:
            os.kill(self._process, signal.SIGKILL)
            self._pipe.poll(None)  # Its memory is free once its end of the pipe has closed.
            self._pipe.close()


@dataclass(frozen=True)
class Figure:
    """One measurement from each round."""

    rounds: list[float]

    @property
    def median(self) -> float:
        return statistics.median(self.rounds)

    def milliseconds(self) -> str:
        spread = (max(self.rounds) - min(self.rounds)) / 2 / self.median
        return f"{self.median * 1e3:.3g} ms ±{spread:.0%}"


@contextmanager
def contenders(
    ours: Callable[..., Contender],
    peers: Mapping[str, Callable[..., Contender]],
    arguments: Sequence[object],
    check: Callable[[str, list[Any], list[Any]], None],
) -> Iterator[dict[str, Remote]]:
    """Starts Keyrow in the default environment and each peer in the faster of the two, and passes
    their results for the first batch, run twice, to `check`."""
    with ExitStack() as stack:
        chosen = {"Keyrow": stack.enter_context(Remote(ours, *arguments))}
        pairs = {
            name: [stack.enter_context(Remote(make, *arguments, tuned=t)) for t in (False, True)]
            for name, make in peers.items()
        }
        expected = [chosen["Keyrow"]("sample") for _ in range(2)]
        for name, pair in pairs.items():
            for remote in pair:
                check(name, expected, [remote("sample") for _ in range(2)])
        for name, pair in pairs.items():
            faster, slower = sorted(
                pair, key=lambda remote: remote("seconds", THREADS, range(1, 9))
            )
            slower.close()
            chosen[name] = faster
        yield chosen


def race(
    remotes: Mapping[str, Callable[..., Any]], threads: int = THREADS, method: str = "seconds"
) -> dict[str, Figure]:
    """Times the contenders in turns, after a round of warm-up."""
    figures = {name: Figure([]) for name in remotes}
    for round_number in range(ROUNDS + 1):
        for name, remote in remotes.items():
            seconds = remote(method, threads)
            if round_number > 0:
                figures[name].rounds.append(seconds)
    return figures


def streaming_bandwidth(threads: int = THREADS) -> float:
    """Bytes read plus bytes written per second, in a copy far larger than any cache."""
    torch.set_num_threads(threads)
    source, target = torch.ones(2**27), torch.ones(2**27)
    times = []
    for _ in range(5):
        start = time.perf_counter()
        target.copy_(source)
        times.append(time.perf_counter() - start)
    return 2 * source.nbytes / min(times)
