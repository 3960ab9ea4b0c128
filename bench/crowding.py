"""Two `keyrow train --model dlrm` at once on two cores, against one that has them to itself."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bench.harness import ROUNDS, THREADS
from bench.results import Result
from keyrow._readers.criteo_generator import generate_criteo

ROWS = 200_000


def _seconds(log: Path, count: int, **environment: str) -> float:
    """Until the last of `count` whole commands has ended."""
    plain = {k: v for k, v in os.environ.items() if not k.startswith(("OMP_", "GOMP_"))}
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:THREADS]))
    train = [sys.executable, "-m", "keyrow", "train", str(log), "--model", "dlrm"]
    start = time.perf_counter()
    runs = [
        subprocess.Popen(
            ["taskset", "-c", cores, *train],
            env=plain | {"OMP_NUM_THREADS": str(THREADS)} | environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        for _ in range(count)
    ]
    errors = [run.communicate()[1] for run in runs]
    if any(run.returncode for run in runs):
        raise RuntimeError("".join(errors))
    return time.perf_counter() - start


def two_at_once() -> Iterator[Result]:
    rounds: dict[str, list[float]] = {"alone": [], "spinning": [], "two": []}
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.tsv")
        generate_criteo(log, ROWS, 0, lambda _: None)
        for _ in range(ROUNDS):
            rounds["alone"].append(_seconds(log, 1))
            # This is libgomp's default, and naming it keeps the command from stepping in.
            rounds["spinning"].append(_seconds(log, 1, GOMP_SPINCOUNT="300000"))
            rounds["two"].append(_seconds(log, 2))
    alone, spinning, two = map(statistics.median, rounds.values())
    yield Result(
        "crowding",
        "time of two at once over one alone",
        two / alone,
        2.5,
        2,
        higher_is_better=False,
        details=f"two {two:.1f} s, alone {alone:.1f} s; alone and always spinning {spinning:.1f} s",
        raw={"seconds": rounds},
    )
