"""The GPU rows, and how the CPU back end scales on that machine: `python -m bench.gpu`.

Steps are timed whole, Python included, between CUDA events. The contenders share a process and
take turns.
"""

import argparse
import dataclasses
import importlib.metadata
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import torch

import keyrow as kr
from bench import contenders, gather
from bench.harness import ROUNDS, Figure, streaming_bandwidth
from bench.lookups import check_agreement
from bench.results import Result, publish, speed_up
from bench.workloads import CRITEO, WORKLOADS, Workload, spread

Work = Callable[[int], object]
BATCHES = 32


@dataclass(frozen=True)
class Bench:
    """A rehearsal runs the rows on the CPU, with all sizes divided by `shrink`."""

    device: torch.device
    shrink: int = 1
    rounds: int = ROUNDS

    def seconds(self, work: Work) -> float:
        count = max(BATCHES // self.shrink, 2)
        if self.device.type == "cpu":
            start = time.perf_counter()
            for batch in range(count):
                work(batch)
            return (time.perf_counter() - start) / count
        first, last = (torch.Event(self.device, enable_timing=True) for _ in range(2))
        torch.cuda.synchronize()
        first.record()
        for batch in range(count):
            work(batch)
        last.record()
        last.synchronize()
        return float(first.elapsed_time(last)) / 1e3 / count

    def race(self, works: Mapping[str, Work]) -> dict[str, Figure]:
        turns = [{n: self.seconds(w) for n, w in works.items()} for _ in range(self.rounds + 1)]
        return {name: Figure([turn[name] for turn in turns[1:]]) for name in works}

    @cached_property
    def bandwidth(self) -> float:
        source, target = torch.ones(2, self.scaled(2**29), device=self.device)
        seconds = self.race({"copy": lambda _: target.copy_(source)})["copy"].median
        return 2 * int(source.nbytes) / seconds

    def scaled(self, size: int) -> int:
        return max(size // self.shrink, 3)

    def fitted(self, workload: Workload, samples: int) -> Workload:
        sizes = tuple(map(self.scaled, workload.sizes))
        return dataclasses.replace(
            workload,
            sizes=sizes,
            samples=self.scaled(samples),
            batch_count=BATCHES,
            device=self.device,
        )


def sequence(bench: Bench, optimizer_name: str) -> Result:
    workload = bench.fitted(Workload((1_680_000,) * 10, 128, 0), 104_857)
    configs = [kr.TableConfig(f"t{t}", workload.dim) for t in range(10)]
    module = kr.nn.EmbeddingCollection(configs, device=bench.device)
    for table, size in zip(module.tables.values(), workload.sizes, strict=True):
        keys = spread(torch.arange(size, device=bench.device))
        table.set(keys, torch.randn(size, workload.dim, device=bench.device) / 100)
    optimizer = (kr.optim.AdamW if optimizer_name == "adamw" else kr.optim.SGD)(module)
    batches = [contenders.keyed_batch(batch).sync() for batch in workload.batches()]
    gradients = [torch.randn(workload.samples, workload.dim, device=bench.device) for _ in configs]

    def step(batch: int) -> None:
        outputs = [rows.values() for rows in module(batches[batch]).values()]
        torch.autograd.backward(outputs, gradients)
        optimizer.step()

    figure = bench.race({"Keyrow": step})["Keyrow"]
    floor = workload.floor_bytes(2 * workload.dim if optimizer_name == "adamw" else 0)
    first, goal, static = (2.19, 1.0, 1.35) if optimizer_name == "adamw" else (1.92, 0.7, 0.96)
    details = (
        f"{figure.milliseconds()}; floor {floor / bench.bandwidth * 1e3:.2g}; NVIDIA's figures for "
        f"an H100: dynamicemb {first}, static FBGEMM {static}"
    )
    name = f"sequence/{optimizer_name}"
    return Result(name, "ms", figure.median * 1e3, first, goal, False, details=details)


def pooled(bench: Bench, name: str) -> Result:
    workload = bench.fitted(WORKLOADS[name], 16 * WORKLOADS[name].samples)
    engines: dict[str, contenders.Engine] = {
        "Keyrow": contenders.Keyrow(workload, "adamw"),
        "PyTorch": contenders.PyTorch(workload, "adamw"),
    }
    ours, theirs = ([engine.sample() for _ in range(2)] for engine in engines.values())
    check_agreement("adamw", "PyTorch", ours, theirs)
    figures = bench.race({who: engine.run for who, engine in engines.items()})
    floor = workload.floor_bytes(2 * workload.dim) / bench.bandwidth
    note = f"floor {floor * 1e3:.2g}"
    if bench.device.type == "cuda" and any(importlib.metadata.distributions(name="fbgemm-gpu")):
        fbgemm = bench.race({"FBGEMM": contenders.Fbgemm(workload, "adamw").run})["FBGEMM"]
        note += f"; FBGEMM {fbgemm.milliseconds()}"
    at_twice_the_floor = figures["PyTorch"].median / (2 * floor)
    return speed_up(f"pooled/{name}", figures, (3, at_twice_the_floor), note)


def gathered(bench: Bench, shape: str) -> Result:
    count, rows, columns = gather.SHAPES[shape]
    count, rows = bench.scaled(count), bench.scaled(rows)
    weight = torch.randn(rows, columns, device=bench.device)
    indices = torch.randint(rows, (BATCHES, count), device=bench.device).unbind()
    if not torch.equal(kr.gather(weight, indices[0]), weight[indices[0]]):
        raise AssertionError("gather gives other numbers than torch")
    figures = bench.race(
        {
            "Keyrow": lambda batch: kr.gather(weight, indices[batch]),
            "PyTorch": lambda batch: torch.nn.functional.embedding(indices[batch], weight),
        }
    )
    copy = 2 * 4 * count * columns / bench.bandwidth
    result = speed_up(f"gather/{shape}", figures, (1, 2), f"plain copy {copy * 1e3:.2g}")
    return dataclasses.replace(result, meets_other_goal=figures["Keyrow"].median <= 1.2 * copy)


def trainer(bench: Bench) -> Result:
    workload = bench.fitted(Workload(CRITEO, 128, 0), 65_536)
    tables = [kr.TableConfig(f"t{t}", workload.dim) for t in range(len(CRITEO))]
    model = kr.models.DLRM(tables, 13, bottom=(512, 256), top=(1024, 1024, 512, 256)).to(
        bench.device
    )
    dense = torch.optim.SGD(model.parameters(), lr=0.003, fused=True)
    optimizer = kr.optim.Combined(kr.optim.SGD(model, lr=0.003), dense)
    random = partial(torch.rand, workload.samples, device=bench.device)
    batches = [
        kr.Batch(contenders.keyed_batch(batch).sync(), random().round(), random(13))
        for batch in workload.batches()
    ]

    def step(number: int) -> None:
        batch = batches[number]
        with torch.autocast(bench.device.type, torch.bfloat16):
            loss = torch.nn.functional.binary_cross_entropy_with_logits(model(batch), batch.labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    figure = bench.race({"Keyrow": step})["Keyrow"]
    details = f"{figure.milliseconds()}; NVIDIA's figure for an A100: 4.02"
    speed = workload.samples / figure.median / 1e6
    return Result("trainer", "M samples/s", speed, None, 8, details=details)


def gpu_rows(bench: Bench) -> Iterator[Result]:
    for optimizer in ("adamw", "sgd"):
        yield sequence(bench, optimizer)
    for name in ("onehot64", "multihot"):
        yield pooled(bench, name)
    for shape in gather.SHAPES:
        yield gathered(bench, shape)
    yield trainer(bench)


def cpu_scaling(bench: Bench, name: str, thread_counts: tuple[int, ...] = (1, 4, 16)) -> Result:
    """The speed-up of the most threads, as a share of the streaming bandwidth's."""
    sizes, samples = tuple(map(bench.scaled, WORKLOADS[name].sizes)), WORKLOADS[name].samples
    workload = dataclasses.replace(WORKLOADS[name], sizes=sizes, samples=bench.scaled(samples))
    engine = contenders.Keyrow(workload, "adagrad")
    steps = [statistics.median(engine.seconds(n) for _ in range(ROUNDS)) for n in thread_counts]
    possible = streaming_bandwidth(thread_counts[-1]) / streaming_bandwidth(thread_counts[0])
    times = ", ".join(f"{s * 1e3:.3g} ms on {n}" for n, s in zip(thread_counts, steps, strict=True))
    details = f"{times} threads; bandwidth rises {possible:.2g} times"
    share = steps[0] / steps[-1] / possible
    return Result(f"cpu/{name}", "share of speed-up", share, None, 0.7, details=details)


def all_rows(bench: Bench) -> Iterator[Result]:
    yield from gpu_rows(bench)
    for name in ("onehot64", "uniform"):
        yield cpu_scaling(bench, name)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("build/bench-gpu.json"))
    parser.add_argument(
        "--miniature", action="store_true", help="a rehearsal on the CPU, which prints no figures"
    )
    options = parser.parse_args()
    if options.miniature:
        for result in all_rows(Bench(torch.device("cpu"), shrink=2000, rounds=1)):
            print(result.name, "ran")
        return 0
    results = []
    for result in all_rows(Bench(torch.device("cuda", 0))):
        print(f"{result.name}: {result.value:.3g} ({result.details})", file=sys.stderr)
        results.append(result)
        torch.cuda.empty_cache()
    machine = {"gpu": torch.cuda.get_device_name(0), "torch": torch.__version__}
    return publish(machine, results, options.output)


if __name__ == "__main__":
    sys.exit(main())
