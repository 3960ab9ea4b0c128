"""The training steps, against those of an earlier release of Keyrow."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import keyrow as kr
from bench.contenders import Keyrow
from bench.harness import THREADS, Remote
from bench.lookups import STEP_TARGETS, check_agreement
from bench.model_step import ModelStep
from bench.results import Result
from bench.workloads import WORKLOADS, Workload

RELEASE = Path("build/release").resolve()  # `make bench` installs it there.
PASSES = 4


class Step(ModelStep):
    engine: Keyrow

    def __init__(self, workload: Workload) -> None:
        super().__init__(Keyrow, workload, "sgd")

    def is_release(self) -> bool:
        return RELEASE in Path(kr.__file__).parents

    def use(self, optimizer: str) -> None:
        self.engine.use(optimizer)


def _speed_up(ours: Remote, theirs: Remote, batch_count: int) -> float:
    """The median over short turns, since the machine's speed drifts by more than the two differ."""

    def seconds(remote: Remote, batches: range) -> float:
        time.sleep(0.02)  # The other's threads spin for some milliseconds.
        return float(remote("seconds", THREADS, batches))

    halves = range(batch_count // 2), range(batch_count // 2, batch_count)
    turns = [seconds(theirs, half) / seconds(ours, half) for half in halves * (1 + PASSES)]
    return statistics.median(turns[len(halves) :])  # The first pass is a warm-up.


def steps() -> Iterator[Result]:
    ratios = {}
    for name, optimizers in STEP_TARGETS.items():
        workload = WORKLOADS[name]
        with Remote(Step, workload) as ours, Remote(Step, workload, package=RELEASE) as theirs:
            if ours("is_release") or not theirs("is_release"):
                raise RuntimeError(f"{RELEASE} must hold the release: run `make bench`")
            check_agreement(
                "sgd", "The release", *([one("sample") for _ in range(2)] for one in (ours, theirs))
            )
            for optimizer in optimizers:
                ours("use", optimizer)
                theirs("use", optimizer)
                ratios[f"{name}/{optimizer}"] = _speed_up(ours, theirs, workload.batch_count)
    details = ", ".join(f"{row} {ratio:.2f}" for row, ratio in ratios.items())
    mean = statistics.geometric_mean(ratios.values())
    yield Result("release", "mean speed-up", mean, 1.3, 1.3, details=details, raw=ratios)
