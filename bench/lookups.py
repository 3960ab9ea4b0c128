"""Training steps and serving, against PyTorch and FBGEMM."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from bench.contenders import Engine, Fbgemm, Keyrow, PyTorch
from bench.harness import ROUNDS, Contender, contenders, race, streaming_bandwidth
from bench.model_step import ModelStep
from bench.results import Result, speed_up
from bench.workloads import WORKLOADS

# The first and the goal speed-up.
STEP_TARGETS: dict[str, dict[str, tuple[float, float]]] = {
    "onehot16": {"adagrad": (4, 10), "adamw": (8, 20), "sgd": (3, 7)},
    "onehot64": {"adagrad": (2, 5), "adamw": (5, 12), "sgd": (2, 4)},
    "multihot": {"adagrad": (2.5, 10), "adamw": (6, 15), "sgd": (1.5, 4)},
    "uniform": {"adagrad": (2, 5), "adamw": (4, 9), "sgd": (1.4, 3)},
    "small": {"adagrad": (5.5, 20), "adamw": (12, 35), "sgd": (2, 4)},
}
SERVING_TARGETS = {"onehot16": (0.7, 1.5), "multihot": (1.1, 2)}
FLOOR_GOAL = 1.5

_bandwidths: list[float] = []


def bandwidth() -> float:
    """The best that any row so far has measured, since a slow moment would flatter the next."""
    _bandwidths.extend(streaming_bandwidth() for _ in range(1 if _bandwidths else 6))
    return max(_bandwidths)


def check_agreement(optimizer: str | None, peer: str, ours: list[Any], theirs: list[Any]) -> None:
    """Compares a batch's output before the first step and after it."""
    np.testing.assert_allclose(ours[0], theirs[0], atol=1e-6, err_msg=f"{peer} reads other rows")
    if optimizer is None or (optimizer, peer) == ("adagrad", "PyTorch"):
        return  # PyTorch's Adagrad is element-wise.
    error, movement = np.abs(ours[1] - theirs[1]).mean(), np.abs(theirs[1] - theirs[0]).mean()
    if not error < 1e-3 * movement:
        raise AssertionError(f"{peer}'s step moves rows by {movement}, and ours is {error} off")


def _compare(row: str, name: str, optimizer: str | None, targets: tuple[float, float]) -> Result:
    workload = WORKLOADS[name]
    state = {"adagrad": 1, "adamw": 2 * workload.dim, "sgd": 0, None: None}[optimizer]
    floor = workload.floor_bytes(state) / bandwidth()

    def in_model(engine: type[Engine]) -> Callable[..., Contender]:
        return engine if optimizer is None else partial(ModelStep, engine)

    peers = {"PyTorch": in_model(PyTorch)}
    if optimizer != "adamw":  # FBGEMM has no Adam on a CPU.
        peers["FBGEMM"] = in_model(Fbgemm)
    check = partial(check_agreement, optimizer)
    with contenders(in_model(Keyrow), peers, (workload, optimizer), check) as remotes:
        figures = race(remotes, method="steady_seconds")
        # The rounds share the batches out, to save time.
        turns = [
            {
                who: remote("seconds", 1, range(first, workload.batch_count, ROUNDS))
                for who, remote in remotes.items()
            }
            for first in range(ROUNDS)
        ]
    alone = {who: statistics.median(turn[who] for turn in turns) for who in figures}
    one_thread = ", ".join(f"{seconds * 1e3:.3g}" for seconds in alone.values())
    note = f"on one thread {one_thread}; floor {floor * 1e3:.2g}"
    return speed_up(row, figures, targets, note, alone, floor_seconds=floor)


def training_step(name: str, optimizer: str) -> Iterator[Result]:
    result = _compare(f"{name}/{optimizer}", name, optimizer, STEP_TARGETS[name][optimizer])
    yield result
    if name != "small":
        excess = statistics.median(result.raw["seconds"]["Keyrow"]) / result.raw["floor_seconds"]
        yield Result(f"{result.name}/floor", "time over floor", excess, None, FLOOR_GOAL, False)


def serving(name: str) -> Iterator[Result]:
    yield _compare(f"serving/{name}", name, None, SERVING_TARGETS[name])
