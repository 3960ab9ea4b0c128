"""Saving and loading, against plain writes and reads of as many bytes."""

import mmap
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

import keyrow as kr
from bench.harness import ROUNDS, Figure, Remote
from bench.results import Result
from bench.workloads import MILLION, spread

KEYS, DIM = 5 * MILLION, 32
_PIECE = 16 << 20


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _build() -> tuple[kr.nn.Embedding, kr.optim.AdamW]:
    module = kr.nn.Embedding(DIM)
    return module, kr.optim.AdamW(module)


class Keyrow:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "checkpoint"
        self.module, self.optimizer = _build()
        for rows in torch.arange(KEYS).split(65_536):
            self._step(rows)

    def _step(self, rows: torch.Tensor) -> None:
        self.module(spread(rows)).square().sum().backward()
        self.optimizer.step()

    def save(self) -> float:
        shutil.rmtree(self.path, ignore_errors=True)
        os.sync()
        return _seconds(lambda: kr.save(self.path, self.module, self.optimizer))

    def size(self) -> int:
        return sum(file.stat().st_size for file in self.path.iterdir())

    def load(self) -> float:
        module, optimizer = _build()
        seconds = _seconds(lambda: kr.load(self.path, module, optimizer))
        keys = spread(torch.arange(0, KEYS, 97))
        if not torch.equal(module.table.get(keys), self.module.table.get(keys)):
            raise AssertionError("the loaded rows are not the saved ones")
        return seconds

    def increment(self) -> float:
        self._step(torch.randperm(KEYS)[: KEYS // 100])
        return _seconds(lambda: kr.save(self.path, self.module, self.optimizer, incremental=True))


class Plain:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "plain"
        self.piece = memoryview(os.urandom(_PIECE))

    def save(self, size: int) -> float:
        def write() -> None:
            with self.path.open("wb", buffering=0) as file:
                while file.tell() < size:
                    file.write(self.piece[: size - file.tell()])
                os.fsync(file.fileno())

        self.path.unlink(missing_ok=True)
        os.sync()
        return _seconds(write)

    def load(self, huge_pages: bool) -> float:
        size = self.path.stat().st_size
        with (
            mmap.mmap(-1, size, mmap.MAP_PRIVATE) as memory,
            self.path.open("rb", buffering=0) as file,
        ):
            memory.madvise(mmap.MADV_HUGEPAGE if huge_pages else mmap.MADV_NOHUGEPAGE)
            with memoryview(memory) as view:
                return _seconds(
                    lambda: [file.readinto(view[at : at + _PIECE]) for at in range(0, size, _PIECE)]
                )


def save_and_load() -> Iterator[Result]:
    """Both read from the page cache. The best of their tries counts, since a virtual machine may
    first have to ask its host for the memory. The plain read tries small and huge pages."""
    Path("build").mkdir(exist_ok=True)
    rounds = []
    with (
        tempfile.TemporaryDirectory(dir="build") as folder,
        Remote(Keyrow, Path(folder)) as ours,
        Remote(Plain, Path(folder)) as plain,
    ):
        for _ in range(1 + ROUNDS):  # The first is a warm-up.
            saved, size = ours("save"), ours("size")
            written, loaded = plain("save", size), min(ours("load") for _ in range(2))
            read = min(plain("load", huge) for huge in (True, True, False))
            rounds.append((saved, written, loaded, read, ours("increment")))
    save, write, load, reading, increment = (
        Figure(list(own)) for own in zip(*rounds[1:], strict=True)
    )
    details = f"Keyrow {save.milliseconds()}, plain {write.milliseconds()}; {size / 1e9:.2f} GB"
    yield Result("save", "speed over plain", write.median / save.median, 0.5, 0.9, details=details)
    own, other = min(load.rounds), min(reading.rounds)
    details = f"Keyrow {own * 1e3:.0f} ms, plain {other * 1e3:.0f} ms"
    yield Result("load", "speed over plain", other / own, 0.5, 0.8, details=details)
    share = increment.median / save.median
    yield Result(
        "increment", "time over full", share, 0.2, 0.05, False, details=increment.milliseconds()
    )
