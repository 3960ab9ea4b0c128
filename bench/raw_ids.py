"""Training on raw ids from empty tables, against TorchRec's managed collisions before FBGEMM."""

import dataclasses
import logging
from collections.abc import Callable, Iterator

import torch

from bench.contenders import Fbgemm, Keyrow, keyed_batch, load_fbgemm
from bench.harness import ROUNDS, THREADS, Contender, Figure, Remote
from bench.results import Result, speed_up
from bench.workloads import WORKLOADS, Workload

WORKLOAD = dataclasses.replace(WORKLOADS["onehot16"], batch_count=200)

# TorchRec gives new ids their rows only this often. Keyrow does so at every step.
EVICTION_INTERVAL = 100


class Ours(Keyrow):
    def __init__(self, workload: Workload) -> None:
        super().__init__(workload, "adagrad", filled=False)

    def key_count(self) -> int:
        return sum(map(len, self.module.tables.values()))


class TorchRec(Fbgemm):
    def __init__(self, workload: Workload) -> None:
        load_fbgemm()
        logging.disable(logging.WARNING)
        import torchrec
        from torchrec.modules import mc_modules

        # A managed table keeps its last row for ids that it has not yet taken in.
        sizes = tuple(size + 1 for size in workload.sizes)
        super().__init__(dataclasses.replace(workload, sizes=sizes, batch_count=1), "adagrad")
        self.batch_count = workload.batch_count
        names = [f"t{t}" for t in range(len(sizes))]
        self.remap = mc_modules.ManagedCollisionCollection(
            {
                name: mc_modules.MCHManagedCollisionModule(
                    size, torch.device("cpu"), mc_modules.LFU_EvictionPolicy(), EVICTION_INTERVAL
                )
                for name, size in zip(names, sizes, strict=True)
            },
            [
                torchrec.EmbeddingBagConfig(size, workload.dim, name, feature_names=[name])
                for name, size in zip(names, sizes, strict=True)
            ],
        )
        self.offsets = self.batches[0][1]
        self.raw = [
            torchrec.KeyedJaggedTensor(names, batch.values() & (2**62 - 1), lengths=batch.lengths())
            for batch in map(keyed_batch, workload.batches())
        ]

    def forward(self, batch: int) -> torch.Tensor:
        output: torch.Tensor = self.module(self.remap(self.raw[batch]).values(), self.offsets)
        return output


def warmed_up(make: Callable[[Workload], Contender]) -> Contender:
    """Empty tables, in a process that has already run the same code on other, tiny ones."""
    tiny = dataclasses.replace(WORKLOAD, sizes=(100,) * len(WORKLOAD.sizes), batch_count=3)
    contender = make(WORKLOAD)
    make(tiny).seconds(THREADS)
    return contender


def raw_ids() -> Iterator[Result]:
    distinct = sum(
        len(torch.cat(rows).unique())
        for rows in zip(*(batch.rows for batch in WORKLOAD.batches()), strict=True)
    )
    times: dict[str, list[float]] = {"Keyrow": [], "default": [], "tuned": []}
    for _ in range(ROUNDS):
        for who, rounds in times.items():
            make = Ours if who == "Keyrow" else TorchRec
            with Remote(warmed_up, make, tuned=who == "tuned") as remote:
                rounds.append(remote("seconds", THREADS))
                if who == "Keyrow" and remote("key_count") != distinct:
                    raise AssertionError(f"the tables do not hold the {distinct} keys")
        if len(times) == 3:
            del times[max(("default", "tuned"), key=times.__getitem__)]
    ours, theirs = map(Figure, times.values())
    yield speed_up("raw-ids", {"Keyrow": ours, "TorchRec": theirs}, (8, 20), f"{distinct:,} keys")
