"""The whole job, from files to test scores: `keyrow train` and its peers, as whole processes.

Usage: python -m bench.job ROW..., such as `large`. That runs only Keyrow's side, and prints each
command. The files stay in build/bench-job.
"""

import json
import os
import shlex
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, wraps
from typing import NamedTuple

import numpy as np

from bench import job_data
from bench.job_peers import PEERS, THREADS, JobData
from bench.results import Result

SEEDS = range(3)
_START_ROUNDS = 7

# What each job/growth starts from: the rows of a file, the columns, the files and the bag length.
_GROWTH = {
    "rows": {"rows": 150_000, "columns": 20, "files": 1, "bag_length": 1},
    "columns": {"rows": 15_000, "columns": 200, "files": 1, "bag_length": 1},
    "files": {"rows": 1500, "columns": 20, "files": 100, "bag_length": 1},
    "bag_length": {"rows": 50_000, "columns": 2, "files": 1, "bag_length": 30},
}

# A child's peak memory starts at its parent's, so the parent is this small program.
_STOPWATCH = f"""
import os, sys, time
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:{THREADS}])
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - start, usage.ru_maxrss * 1024)
sys.exit(status != 0)
"""


class Finished(NamedTuple):
    seconds: float
    peak_bytes: float
    output: str


@dataclass
class Runs:
    """One contender's runs on one data set."""

    seconds: list[float] = field(default_factory=list)
    qualities: list[float] = field(default_factory=list)  # AUC, or in a regression RMSE.

    @property
    def quality(self) -> float:
        return statistics.mean(self.qualities)


def run_python(*arguments: str) -> Finished:
    """Runs Python on two cores, in a default environment."""
    unset = ("OMP_", "GOMP_", "PYTHONDONTWRITEBYTECODE")
    result = subprocess.run(
        [sys.executable, "-S", "-c", _STOPWATCH, sys.executable, *arguments],
        env={name: value for name, value in os.environ.items() if not name.startswith(unset)},
        capture_output=True,
        text=True,
    )
    if result.returncode:
        raise RuntimeError(f"python {shlex.join(arguments)} failed:\n{result.stderr}")
    *output, measured = result.stdout.splitlines()
    seconds, peak_bytes = map(float, measured.split())
    return Finished(seconds, peak_bytes, "\n".join(output))


def _keyrow(*arguments: object) -> Finished:
    words = ["keyrow", "train", *map(str, arguments), "--json"]
    run = run_python("-m", *words)
    print(
        f"  {shlex.join(words)}: {run.seconds:.2f} s, {run.peak_bytes / 1e6:.0f} MB, {run.output}",
        file=sys.stderr,
    )
    return run


def _run_keyrow(data: JobData, seed: int) -> tuple[float, float]:
    """It is told the label, and finds the other columns' roles itself."""
    flags = ["--label", data.label] if data.has_header else []
    if data.positive is None:
        flags += ["--task", "regression"]
    elif data.positive != "1":
        flags += ["--positive", data.positive]
    run = _keyrow(data.file("train"), "--test", data.file("test"), *flags, "--seed", seed)
    return run.seconds, json.loads(run.output)["rmse" if data.positive is None else "auc"]


def _run_peer(peer: str, data: JobData) -> tuple[float, float]:
    from sklearn.metrics import roc_auc_score, root_mean_squared_error

    seconds = run_python("-m", "bench.job_peers", peer, json.dumps(data)).seconds
    labels = data.read("test")[data.label].to_numpy()
    measure = root_mean_squared_error if data.positive is None else roc_auc_score
    quality = float(measure(labels, np.loadtxt(data.file("scores"))))
    os.remove(data.file("scores"))
    return seconds, quality


@cache
def _warm_up() -> None:
    """Fills the page cache and the caches of bytecode."""
    run_python("-m", "keyrow", "train", str(job_data.generated_log("start", 1000)))
    run_python("-c", "import catboost, lightgbm, vowpalwabbit")


def _race(data: JobData, turns: Mapping[str, int]) -> dict[str, Runs]:
    """Keyrow runs once for each seed, in turns with the peers. Each of those runs as often as
    `turns` says: it gives the same scores every time, so more runs serve only its time."""
    _warm_up()
    job_data.write_for_vowpal_wabbit(data)
    runs = {who: Runs() for who in ("Keyrow", *turns)}
    for seed in SEEDS:
        for who, own in runs.items():
            if who == "Keyrow" or seed < turns[who]:
                seconds, quality = (
                    _run_keyrow(data, seed) if who == "Keyrow" else _run_peer(who, data)
                )
                own.seconds.append(seconds)
                own.qualities.append(quality)
    return runs


def _seconds(runs: Mapping[str, Runs], who: str) -> float:
    """Keyrow's median run, and a peer's best."""
    return statistics.median(runs[who].seconds) if who == "Keyrow" else min(runs[who].seconds)


def _peer_qualities(runs: Mapping[str, Runs]) -> list[float]:
    return [own.quality for who, own in runs.items() if who != "Keyrow"]


def _listed(runs: Mapping[str, Runs]) -> str:
    return ", ".join(
        f"{who} {runs[who].quality:.4f} in {_seconds(runs, who):.2f} s" for who in runs
    )


def needs_samples(row: Callable[[], Iterator[Result]]) -> Callable[[], Iterator[Result]]:
    @wraps(row)
    def checked() -> Iterator[Result]:
        if os.environ.get("KEYROW_TEST_DATA"):
            yield from row()
        else:
            print(f"{row.__name__}: skipped, since KEYROW_TEST_DATA is not set", file=sys.stderr)

    return checked


def large() -> Iterator[Result]:
    runs = _race(job_data.large(), {"Vowpal Wabbit": len(SEEDS), "LightGBM": 1})
    ratio = _seconds(runs, "Keyrow") / _seconds(runs, "Vowpal Wabbit")
    yield Result(
        "job/large",
        "time over Vowpal Wabbit's",
        ratio,
        1.5,
        0.5,
        higher_is_better=False,
        details=_listed(runs),
        raw=dict(runs),
    )
    auc, theirs = runs["Keyrow"].quality, runs["Vowpal Wabbit"].quality
    details = f"{auc:.4f} against Vowpal Wabbit's {theirs:.4f}"
    yield Result("job/large/auc", "AUC", auc, max(theirs, 0.783), 0.788, details=details)


@cache
def _sample_races() -> dict[str, dict[str, Runs]]:
    turns = dict.fromkeys(PEERS, 1)
    return {name: _race(write(), turns) for name, write in job_data.SAMPLES.items()}


@needs_samples
def small() -> Iterator[Result]:
    races = _sample_races()
    gains = {name: _seconds(r, "CatBoost") / _seconds(r, "Keyrow") for name, r in races.items()}
    details = ", ".join(f"{name} {gain:.3g}" for name, gain in gains.items())
    measure = "worst speed-up over CatBoost"
    yield Result("job/small", measure, min(gains.values()), 5, 20, details=details, raw=dict(races))


@needs_samples
def quality() -> Iterator[Result]:
    races = _sample_races()
    worst = min(runs["Keyrow"].quality - max(_peer_qualities(runs)) for runs in races.values())
    details = "; ".join(f"{name}: {_listed(runs)}" for name, runs in races.items())
    measure = "worst AUC minus the best peer's"
    yield Result("job/quality", measure, worst, -0.005, 0, details=details, raw=dict(races))


@needs_samples
def ratings() -> Iterator[Result]:
    runs = _race(job_data.ratings(), dict.fromkeys(PEERS, 1))
    yield Result(
        "job/ratings",
        "RMSE over the best peer's",
        runs["Keyrow"].quality / min(_peer_qualities(runs)),
        1,
        0.98,
        higher_is_better=False,
        details=_listed(runs),
        raw=dict(runs),
    )


def start() -> Iterator[Result]:
    log = job_data.generated_log("start", 1000)
    rounds = [
        (_keyrow(log).seconds, run_python("-c", "import pyarrow.csv").seconds)
        for _ in range(_START_ROUNDS + 1)
    ][1:]
    ours, theirs = statistics.median(r[0] for r in rounds), min(r[1] for r in rounds)
    yield Result(
        "job/start",
        "time over that of importing pyarrow.csv",
        ours / theirs,
        4,
        2,
        higher_is_better=False,
        details=f"Keyrow {ours:.3f} s, the import {theirs:.3f} s",
        raw={"seconds": rounds},
    )


def growth() -> Iterator[Result]:
    ratios, raw = {}, {}
    for what, shape in _GROWTH.items():
        logs = [
            job_data.uniform_log(f"{what}-{times}x", **shape | {what: times * shape[what]})
            for times in (1, 10)
        ]
        # The number of epochs would otherwise depend on the size.
        rounds = np.array([[_keyrow(log, "--epochs", 1)[:2] for log in logs] for _ in range(2)])
        base, tenfold = rounds.min(0)
        ratios[what], raw[what] = tenfold / base / 10, rounds.tolist()
    yield Result(
        "job/growth",
        "worst time or memory per cell, at ten times the size",
        float(np.max(list(ratios.values()))),
        1.3,
        1,
        higher_is_better=False,
        details=", ".join(f"{what} {t:.2f} and {m:.2f}" for what, (t, m) in ratios.items()),
        raw={"seconds_and_bytes": raw},
    )


ROWS = {row.__name__: row for row in (large, small, quality, ratings, start, growth)}


def _keyrow_alone(row: str) -> None:
    samples = list(job_data.SAMPLES.values())
    sources = {"large": [job_data.large], "ratings": [job_data.ratings]}
    if row in ("start", "growth"):  # They have no peer to wait for.
        for result in ROWS[row]():
            print(f"{result.name}: {result.value:.3g} ({result.details})")
        return
    for write in sources.get(row, samples):
        data = write()
        seconds, qualities = zip(*(_run_keyrow(data, seed) for seed in SEEDS), strict=True)
        print(f"{data.folder}: {_listed({'Keyrow': Runs([*seconds], [*qualities])})}")


if __name__ == "__main__":
    if not sys.argv[1:] or not set(sys.argv[1:]) <= ROWS.keys():
        sys.exit(f"Name some of the rows: {', '.join(ROWS)}")
    for name in sys.argv[1:]:
        _keyrow_alone(name)
