"""Exported tables: int8 lookups against FBGEMM's, opening, and calls during a refresh."""

import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

import keyrow as kr
from bench.contenders import fill, load_fbgemm, offsets_of
from bench.harness import ROUNDS, Contender, Remote, contenders, race
from bench.results import Result, speed_up
from bench.workloads import MILLION, WORKLOADS, Workload, spread
from keyrow._serve.writing import TableSource, write_export

DIM = 16
REFRESHED_ROWS = 5 * MILLION
CALL_KEYS = 1024


class ExportedInt8(Contender):
    def __init__(self, workload: Workload, folder: Path) -> None:
        self.batch_count = workload.batch_count
        self.names = [f"t{t}" for t in range(len(workload.sizes))]
        # Every table is a start of the same rows.
        rows = torch.empty(max(workload.sizes), workload.dim)
        fill(rows, workload.weight_block())
        keys = spread(torch.arange(len(rows))).numpy()
        sources = [
            TableSource(name, (keys[:size], rows.numpy()[:size]), "int8")
            for name, size in zip(self.names, workload.sizes, strict=True)
        ]
        write_export(folder, sources)
        self.tables = kr.serving.Tables(folder, verify=True)
        self.batches = [
            (spread(torch.cat(batch.rows)).numpy(), offsets_of(batch.lengths).numpy())
            for batch in workload.batches()
        ]

    def run(self, batch: int) -> torch.Tensor:
        return torch.from_numpy(self.tables.lookup(self.names, *self.batches[batch]))


class FbgemmInt8(Contender):
    """It is given row numbers, and checks no bounds."""

    def __init__(self, workload: Workload, _folder: Path) -> None:
        load_fbgemm()
        from fbgemm_gpu import split_table_batched_embeddings_ops_inference as ops

        self.batch_count = workload.batch_count
        self.module = ops.IntNBitTableBatchedEmbeddingBagsCodegen(
            [
                ("", size, workload.dim, ops.SparseType.INT8, ops.EmbeddingLocation.HOST)
                for size in workload.sizes
            ],
            device="cpu",
            output_dtype=ops.SparseType.FP32,
            bounds_check_mode=ops.BoundsCheckMode.NONE,
        )
        self.module.initialize_weights()
        block = torch.ops.fbgemm.FloatToFused8BitRowwiseQuantized(workload.weight_block())
        # This module keeps a row's scale and bias as float16.
        factors = block[:, workload.dim :].contiguous().view(torch.float32).half()
        for codes, scales_and_biases in self.module.split_embedding_weights():
            fill(codes, block[:, : workload.dim])
            fill(scales_and_biases, factors.view(torch.uint8))
        self.batches = [
            (torch.cat(batch.rows).int(), offsets_of(batch.lengths).int())
            for batch in workload.batches()
        ]

    def run(self, batch: int) -> torch.Tensor:
        output: torch.Tensor = self.module(*self.batches[batch])
        return output


def _check_close(peer: str, ours: list[np.ndarray], theirs: list[np.ndarray]) -> None:
    np.testing.assert_allclose(ours[0], theirs[0], atol=1e-3, err_msg=f"{peer} reads other rows")


def int8(name: str) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        arguments = (WORKLOADS[name], Path(folder))
        with contenders(ExportedInt8, {"FBGEMM": FbgemmInt8}, arguments, _check_close) as remotes:
            figures = race(remotes, method="steady_seconds")
            alone = {who: remote("steady_seconds", 1) for who, remote in remotes.items()}
    note = "on one thread " + ", ".join(f"{seconds * 1e3:.3g}" for seconds in alone.values())
    yield speed_up(f"serve/int8/{name}", figures, (0.8, 1.5), note, alone)


class Exporter:
    """Exports a table, and then versions in which 1% of its rows are new."""

    def __init__(self, path: Path, count: int) -> None:
        self.path, self.random = path, np.random.default_rng(0)
        self.keys = np.sort(spread(torch.arange(count)).numpy())
        self.rows = self.random.random((count, DIM), np.float32)

    def export(self) -> float:
        changed = self.random.choice(len(self.keys), len(self.keys) // 100, replace=False)
        self.rows[changed] = self.random.random((len(changed), DIM), np.float32)
        start = time.perf_counter()
        write_export(self.path, [TableSource("item", (self.keys, self.rows), "int8")])
        return time.perf_counter() - start


def _seconds_to_open(path: Path) -> float:
    start = time.perf_counter()
    table = kr.serving.Tables(path)["item"]
    seconds = time.perf_counter() - start
    if not table.lookup(int(spread(torch.tensor(7)))).any():
        raise AssertionError("the opened table lacks a row")
    return seconds


def opening() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        paths = {count: Path(folder, str(count)) for count in (20 * MILLION, 200_000)}
        written = [Exporter(path, count).export() for count, path in paths.items()]
        rounds = [[_seconds_to_open(path) for path in paths.values()] for _ in range(200)]
    large, small = np.median(rounds, 0)
    details = (
        f"{large * 1e6:.0f} and {small * 1e6:.0f} µs; writing 20M rows took {written[0]:.1f} s"
    )
    yield Result("serve/open", "time ratio", large / small, 3, 1.2, False, details=details)


def _longest_call(
    table: "kr.serving.ExportedTable", keys: np.ndarray, other_work: Callable[[], object]
) -> float:
    """While another thread does `other_work`, and for a tenth of a second in all."""
    thread = threading.Timer(0.02, other_work)
    thread.start()
    times: list[float] = []
    end = time.perf_counter() + 0.1
    while (start := time.perf_counter()) < end or thread.is_alive():
        table.lookup(keys[len(times) % len(keys)])
        times.append(time.perf_counter() - start)
    return max(times)


def refreshing() -> Iterator[Result]:
    """The exporter is another process, and has finished when the calls begin."""
    quiet, busy, exports = [], [], []
    # Made once, since torch's threads spin afterwards on the core that a refresh needs.
    keys = spread(torch.randint(REFRESHED_ROWS, (4096, CALL_KEYS))).numpy()
    with (
        tempfile.TemporaryDirectory() as folder,
        Remote(Exporter, Path(folder), REFRESHED_ROWS) as exporter,
    ):
        exporter("export")
        tables = kr.serving.Tables(folder, verify=True)
        for _ in range(4 * ROUNDS):
            exports.append(exporter("export"))
            # Its threads spin for some milliseconds, and it has emptied the caches.
            _longest_call(tables["item"], keys, lambda: None)
            version = tables.version
            quiet.append(_longest_call(tables["item"], keys, lambda: None))
            busy.append(_longest_call(tables["item"], keys, tables.refresh))
            if tables.version == version:
                raise AssertionError("the refresh found no new version")
    during, without = statistics.median(busy), statistics.median(quiet)
    details = (
        f"calls of {CALL_KEYS} keys: {during * 1e6:.0f} and {without * 1e6:.0f} µs, the medians of "
        f"{len(busy)} rounds; an export took {statistics.median(exports):.2f} s"
    )
    yield Result("serve/refresh", "time ratio", during / without, 5, 1.5, False, details=details)


ROWS: dict[str, Callable[[], Iterator[Result]]] = {
    **{f"serve/int8/{name}": partial(int8, name) for name in ("onehot64", "multihot")},
    "serve/open": opening,
    "serve/refresh": refreshing,
}
