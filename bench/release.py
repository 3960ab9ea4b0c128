"""The training steps, against those of an earlier release of Keyrow."""

import statistics
from collections.abc import Iterator
from pathlib import Path

import keyrow as kr
from bench.contenders import Keyrow
from bench.harness import Remote, race
from bench.lookups import STEP_TARGETS, check_agreement
from bench.model_step import ModelStep
from bench.results import Result
from bench.workloads import WORKLOADS, Workload

RELEASE = Path("build/release").resolve()  # `make bench` installs it there.


class Step(ModelStep):
    engine: Keyrow

    def __init__(self, workload: Workload) -> None:
        super().__init__(Keyrow, workload, "sgd")

    def is_release(self) -> bool:
        return RELEASE in Path(kr.__file__).parents

    def use(self, optimizer: str) -> None:
        self.engine.use(optimizer)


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
                figures = race({"now": ours, "release": theirs}, method="steady_seconds")
                ratios[f"{name}/{optimizer}"] = figures["release"].median / figures["now"].median
    details = ", ".join(f"{row} {ratio:.2f}" for row, ratio in ratios.items())
    mean = statistics.geometric_mean(ratios.values())
    yield Result("release", "mean speed-up", mean, 1.3, 1.3, details=details, raw=ratios)
