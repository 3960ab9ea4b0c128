"""How memory and time behave as a table grows."""

import itertools
import re
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import torch

import keyrow as kr
from bench.contenders import Keyrow
from bench.harness import ROUNDS, Remote, race
from bench.results import Result
from bench.workloads import MILLION, Workload, spread

DIM = 16
BATCH = 65_536
FRESH = 40_000  # New keys in a step of the churn.
TENTH = 10 * MILLION // FRESH


def resident_bytes(field: str = "VmRSS") -> int:
    [kilobytes] = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) * 1024


class Trained:
    """One table under AdamW, and the buffers for its steps."""

    def __init__(self, **options: int) -> None:
        self.module = kr.nn.Embedding(DIM, **options)  # type: ignore[arg-type]
        self.optimizer = kr.optim.AdamW(self.module)
        self.gradient = torch.randn(BATCH, DIM)

    def step(self, keys: torch.Tensor) -> float:
        start = time.perf_counter()
        self.module(keys).backward(self.gradient[: len(keys)])
        self.optimizer.step()
        return time.perf_counter() - start


class Growing(Trained):
    def grow(self) -> tuple[float, list[float]]:
        """Returns the worst overhead per key from 2M keys on, and the time of each step."""
        keys = spread(torch.arange(20 * MILLION))
        self.step(keys[:8])  # Loads what torch loads lazily.
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        baseline = resident_bytes()
        times, overheads = [], []
        for batch in keys.split(BATCH):
            times.append(self.step(batch))
            if (rows := len(self.module.table)) >= 2 * MILLION:
                overheads.append((resident_bytes("VmHWM") - baseline) / rows - 3 * DIM * 4)
        return max(overheads), times


class Churning(Trained):
    def __init__(self) -> None:
        super().__init__(max_rows=MILLION, min_count=2)
        # Each step brings new keys, and every other one of those of the step before.
        self.pattern = torch.cat([torch.arange(FRESH), torch.arange(-FRESH, 0, 2)])
        self.steps = itertools.count()

    def run(self, steps: int) -> tuple[int, float]:
        """Returns the resident bytes afterwards, and the mean time of a step."""
        batches = (spread(self.pattern + next(self.steps) * FRESH) for _ in range(steps))
        seconds = statistics.mean(map(self.step, batches))
        return resident_bytes(), seconds

    def check(self) -> None:
        if (counts := self.module.table.stats())["rows"] != MILLION or counts["inserts"] < 49e6:
            raise AssertionError(f"the table did not churn: {counts}")


def churn() -> Iterator[Result]:
    # Two tables take turns, one in its second tenth and one in its last, so that both meet the same
    # moods of the machine.
    with Remote(Churning) as young, Remote(Churning) as old:
        young("run", TENTH)
        old("run", 9 * TENTH)
        turns = [[remote("run", TENTH // 10) for remote in (old, young)] for _ in range(10)]
        old("check")
    memory = [resident / 1e6 for resident, _ in turns[-1]]
    times = [statistics.mean(turn[i][1] for turn in turns) * 1e3 for i in (0, 1)]
    for name, (last, second), unit in (("memory", memory, "MB"), ("time", times, "ms")):
        yield Result(
            f"churn/{name}",
            "last / second tenth",
            last / second,
            1.15,
            1.05,
            higher_is_better=False,
            details=f"{last:.4g} / {second:.4g} {unit}",
            raw={"last": last, "second": second},
        )


def memory_and_growth() -> Iterator[Result]:
    runs = []
    for _ in range(ROUNDS):
        with Remote(Growing) as remote:
            runs.append(remote("grow"))
    overheads = [overhead for overhead, _ in runs]
    yield Result(
        "memory",
        "bytes per key",
        statistics.median(overheads),
        64,
        28,
        higher_is_better=False,
        details="rounds " + ", ".join(f"{overhead:.1f}" for overhead in overheads),
        raw={"rounds": overheads},
    )
    steps = [(max(times), statistics.median(times)) for _, times in runs]
    yield Result(
        "growth",
        "longest / median",
        statistics.median(longest / median for longest, median in steps),
        None,
        3,
        higher_is_better=False,
        details="rounds " + ", ".join(f"{a * 1e3:.3g} / {b * 1e3:.3g} ms" for a, b in steps),
        raw={"longest_and_median_seconds": steps},
    )


def scale(optimizer: str) -> Iterator[Result]:
    small, large = (Workload((n * MILLION,), DIM, BATCH, skew=0, batch_count=128) for n in (2, 20))
    with Remote(Keyrow, small, optimizer) as a, Remote(Keyrow, large, optimizer) as b:
        a("sample"), b("sample")  # Both are ready before either is timed.
        figures = race({"2M": a, "20M": b})
    yield Result(
        f"scale/{optimizer}",
        "20M / 2M rows",
        figures["20M"].median / figures["2M"].median,
        1.5,
        1.15,
        higher_is_better=False,
        details=", ".join(f"{rows} {figure.milliseconds()}" for rows, figure in figures.items()),
        raw={"seconds": {rows: figure.rounds for rows, figure in figures.items()}},
    )
