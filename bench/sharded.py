"""A training step on two processes of one thread, against TorchRec's table-wise sharding."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

import keyrow as kr
from bench.contenders import LR, Engine, Keyrow, fill, load_fbgemm
from bench.harness import Remote, race
from bench.lookups import check_agreement
from bench.model_step import ModelStep
from bench.results import Result, speed_up
from bench.workloads import WORKLOADS, Workload

RANKS = 2


def _join(store: str, rank: int) -> None:
    os.environ.update(GLOO_SOCKET_IFNAME="lo", LOCAL_WORLD_SIZE=str(RANKS))
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=RANKS)


def _own(batches: list[Any], rank: int) -> list[Any]:
    """The ranks are at different places in the same batches."""
    first = rank * len(batches) // RANKS
    return batches[first:] + batches[:first]


class ShardedKeyrow(Keyrow):
    def __init__(
        self, store: str, rank: int, placement: str, workload: Workload, optimizer: str
    ) -> None:
        _join(store, rank)
        self._placement = placement
        super().__init__(workload, optimizer)
        self.batches = _own(self.batches, rank)

    def prepare(self) -> None:
        kr.distributed.shard(self.module, self._placement)


class ShardedTorchRec(Engine):
    def __init__(self, store: str, rank: int, workload: Workload, optimizer: str) -> None:
        super().__init__(workload, optimizer)
        ops = load_fbgemm()
        import torchrec
        from torchrec.distributed import DistributedModelParallel, sharding_plan
        from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
        from torchrec.distributed.types import ShardingPlan

        _join(store, rank)
        names = [f"t{t}" for t in range(len(workload.sizes))]
        tables = [
            torchrec.EmbeddingBagConfig(size, workload.dim, name, feature_names=[name])
            for name, size in zip(names, workload.sizes, strict=True)
        ]
        whole = torchrec.EmbeddingBagCollection(tables, device=torch.device("meta"))
        fused = {
            "optimizer": ops.OptimType.EXACT_ROWWISE_ADAGRAD,
            "learning_rate": LR,
            "eps": 1e-10,
            "bounds_check_mode": ops.BoundsCheckMode.NONE,
        }
        sharder = EmbeddingBagCollectionSharder(fused_params=fused)
        # Its output is in the order of the ranks, which is then that of the tables.
        places = {
            n: sharding_plan.table_wise(i * RANKS // len(names), compute_kernel="fused")
            for i, n in enumerate(names)
        }
        plan = sharding_plan.construct_module_sharding_plan(
            whole, places, sharder, RANKS, RANKS, "cpu"
        )
        self.module = DistributedModelParallel(
            whole, plan=ShardingPlan({"": plan}), sharders=[sharder]
        )
        for weight in self.module.state_dict().values():
            for shard in weight.local_shards():
                fill(shard.tensor, workload.weight_block())
        batches = [
            torchrec.KeyedJaggedTensor(names, torch.cat(b.rows), lengths=b.lengths.flatten())
            for b in workload.batches()
        ]
        self.batches = _own(batches, rank)

    def forward(self, batch: int) -> torch.Tensor:
        output: torch.Tensor = self.module(self.batches[batch]).wait().values()
        return output


class _RankStep(ModelStep):
    cores = sorted(os.sched_getaffinity(0))

    def pin(self, is_pinned: bool) -> None:
        """Keeps all threads of this rank on a core of its own."""
        own = [self.cores[dist.get_rank() % len(self.cores)]]
        for thread in os.listdir("/proc/self/task"):
            os.sched_setaffinity(int(thread), own if is_pinned else self.cores)


class _Job:
    """All ranks of one contender. A call returns rank 0's result."""

    def __init__(
        self,
        stack: ExitStack,
        make: Callable[..., Engine],
        workload: Workload,
        *arguments: object,
        tuned: bool = False,
    ) -> None:
        store = f"{stack.enter_context(tempfile.TemporaryDirectory())}/store"
        engines = [partial(make, store, rank, *arguments) for rank in range(RANKS)]
        self._ranks = [
            stack.enter_context(Remote(_RankStep, engine, workload, "adagrad", tuned=tuned))
            for engine in engines
        ]

    def __call__(self, method: str, *values: object) -> Any:
        for remote in self._ranks:
            remote.ask(method, *values)
        first, *_ = [remote.answer() for remote in self._ranks]
        return first


def _trial_seconds(setting: tuple[_Job, bool]) -> Any:
    job, is_pinned = setting
    job("pin", is_pinned)
    return job("seconds", 1, range(1, 9))


def sharded(name: str) -> Iterator[Result]:
    workload = WORKLOADS[name]
    with ExitStack() as stack:
        jobs = {p: _Job(stack, ShardedKeyrow, workload, p) for p in ("rows", "tables")}
        peers = [_Job(stack, ShardedTorchRec, workload, tuned=tuned) for tuned in (False, True)]
        expected = [[peer("sample") for _ in range(2)] for peer in peers]
        np.testing.assert_array_equal(expected[0], expected[1])
        for job in jobs.values():
            check_agreement("adagrad", "TorchRec", [job("sample") for _ in range(2)], expected[0])
        jobs["TorchRec"], is_pinned = min(product(peers, (False, True)), key=_trial_seconds)
        jobs["TorchRec"]("pin", is_pinned)
        figures = race(jobs, threads=1)
    better, worse = sorted(("rows", "tables"), key=lambda placement: figures[placement].median)
    note = f"by {better}; by {worse} {figures[worse].milliseconds()}"
    note += "; TorchRec pinned to cores" if is_pinned else ""
    raced = {"Keyrow": figures[better], "TorchRec": figures["TorchRec"]}
    yield speed_up(f"sharded/{name}", raced, (3, 5), note)
