"""Runs the benchmarks, prints one table and writes it as JSON.

Usage: python -m bench [ROW...]. A row is a name such as `onehot16/sgd`, or a part of one such
as `onehot16` or `sgd`; `all` is every row. Without any, the rows in LONG are left out. The exit
status is 1 if a first target is missed.
"""

import re
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path

from bench import (
    capacity,
    checkpoints,
    crowding,
    data,
    gather,
    gpu_counts,
    job,
    lookups,
    raw_ids,
    release,
    retrieval,
    serve_http,
    serve_model,
    serve_tables,
    sharded,
    tensorflow_step,
    trainer,
)
from bench.results import Result, publish
from keyrow._base import _core

ROWS: dict[str, Callable[[], Iterator[Result]]] = {
    **{f"job/{name}": row for name, row in job.ROWS.items()},
    **retrieval.ROWS,
    **{
        f"{name}/{optimizer}": partial(lookups.training_step, name, optimizer)
        for name, optimizers in lookups.STEP_TARGETS.items()
        for optimizer in optimizers
    },
    "release": release.steps,
    "memory/growth": capacity.memory_and_growth,
    **{f"scale/{name}": partial(capacity.scale, name) for name in ("adagrad", "adamw")},
    **{f"serving/{name}": partial(lookups.serving, name) for name in ("onehot16", "multihot")},
    "raw-ids": raw_ids.raw_ids,
    "churn": capacity.churn,
    **{f"gather/{shape}": partial(gather.gather, shape) for shape in gather.SHAPES},
    "save/load/increment": checkpoints.save_and_load,
    "data/log": data.click_log,
    "data/ranks": data.cells_of_a_rank,
    "data/binary": data.binary,
    "data/pairs": data.pairs,
    **{f"sharded/{n}": partial(sharded.sharded, n) for n in ("onehot16", "onehot64", "multihot")},
    **tensorflow_step.ROWS,
    **serve_model.ROWS,
    **serve_tables.ROWS,
    **serve_http.ROWS,
    "gpu-counts": gpu_counts.step_counts,
    "trainer": trainer.speed,
    "crowding": crowding.two_at_once,
    "quality": trainer.quality,
}
# They would take the default run past 20 minutes, and most have a quicker row of their kind.
LONG = {
    *(f"{name}/{rule}" for name in ("onehot64", "uniform") for rule in lookups.STEP_TARGETS[name]),
    *("multihot/adamw", "multihot/sgd", "scale/adamw", "gather/4Mx16", "gather/20Mx1"),
    *("sharded/onehot64", "sharded/multihot", "crowding", "quality", "release", "data/ranks"),
    *("retrieval/amazon-cds", "retrieval/growth", "retrieval/catalog", "tensorflow/onehot64"),
    *("serve/int8/multihot", "serve/open", "serve/refresh", "job/growth"),
}
OUTPUT = Path("build/bench.json")


def describe_machine() -> dict[str, str]:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = (
        "keyrow",
        "torch",
        "fbgemm-gpu-cpu",
        "torchrec",
        "vowpalwabbit",
        "lightgbm",
        "catboost",
        "implicit",
    )
    return {
        "processor": names[0] if names else "unknown",
        "instruction_set": _core.instruction_set(),
        **{package: version(package) for package in packages},
    }


def main(wanted: list[str]) -> int:
    def matches(name: str, row: str) -> bool:
        return name in ("all", row, *row.split("/"))

    for name in wanted:
        if not any(matches(name, row) for row in ROWS):
            print(f"There is no row {name!r}. The rows: {', '.join(ROWS)}", file=sys.stderr)
            return 2
    machine = describe_machine()
    results = []
    for row, measure in ROWS.items():
        if any(matches(name, row) for name in wanted) if wanted else row not in LONG:
            start = time.perf_counter()
            for result in measure():
                print(f"{result.name}: {result.value:.3g} ({result.details})", file=sys.stderr)
                results.append(result)
            print(f"  {row} took {time.perf_counter() - start:.0f} s", file=sys.stderr)
    return publish(machine, results, OUTPUT)
