"""The data loaders, against the libraries that they replace or build on."""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from pyarrow import csv

import keyrow as kr
from bench.harness import THREADS, Contender, Remote, contenders, race
from bench.results import Result, speed_up
from bench.workloads import CRITEO, MILLION
from keyrow._readers.criteo_generator import generate_criteo

LOG_ROWS, BINARY_ROWS, BATCH = 2 * MILLION, 2 * MILLION, 4096
_TORCHREC_ROWS = 50_000
_RANKS, _SHARED_ROWS = 4, 400_000


class _Epoch:
    """Times one whole pass over some batches."""

    def __init__(self, make: Callable[[Path], Iterable[Any]], path: Path) -> None:
        self.make, self.path = make, path

    def seconds(self, threads: int) -> float:
        torch.set_num_threads(threads)
        pa.set_cpu_count(threads)
        start = time.perf_counter()
        for _ in self.make(self.path):
            pass
        return time.perf_counter() - start


def _race(makers: dict[str, Callable[[Path], Iterable[Any]]], path: Path) -> Any:
    with ExitStack() as stack:
        remotes = {}
        for who, make in makers.items():
            own = [
                stack.enter_context(Remote(_Epoch, make, path, tuned=tuned))
                for tuned in ((False,) if who == "Keyrow" else (False, True))
            ]
            remotes[who] = min(
                own, key=lambda remote: min(remote("seconds", THREADS) for _ in range(2))
            )
        return race(remotes)


def _keyrow_log(path: Path) -> Iterable[kr.Batch]:
    return kr.data.ClickLog(path, BATCH)


def _pyarrow_log(path: Path) -> Any:
    types = {f"f{i}": pa.int64() if i < 14 else pa.binary() for i in range(40)}
    return csv.open_csv(
        path,
        csv.ReadOptions(autogenerate_column_names=True),
        csv.ParseOptions(delimiter="\t"),
        csv.ConvertOptions(column_types=types),
    )


def _torchrec_log(path: Path) -> list[None]:
    from torchrec.datasets.criteo import BinaryCriteoUtils

    with redirect_stdout(None):
        return [BinaryCriteoUtils.tsv_to_npys(str(path), *(f"{path}.{i}.npy" for i in range(3)))]


def _check_log(path: Path) -> None:
    ours, theirs = next(iter(kr.data.ClickLog(path, _TORCHREC_ROWS))), _pyarrow_log(path).read_all()
    np.testing.assert_array_equal(ours.labels, theirs["f0"])
    numbers = np.stack([theirs[i].fill_null(0) for i in range(1, 14)], 1)
    assert ours.dense_features is not None
    np.testing.assert_allclose(ours.dense_features, np.sign(numbers) * np.log1p(abs(numbers)), 1e-6)
    for ids, cells in zip(
        ours.sparse_features.to_dict().values(), theirs.columns[14:], strict=True
    ):
        texts = [cell.decode() for cell in cells.to_pylist()]
        np.testing.assert_array_equal(ids.values(), kr.hash_keys(texts))


def click_log() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        path, short = Path(folder, "log.tsv"), Path(folder, "short.tsv")
        generate_criteo(path, LOG_ROWS, 0, lambda _: None)
        generate_criteo(short, _TORCHREC_ROWS, 0, lambda _: None)
        _check_log(short)
        figures = _race({"Keyrow": _keyrow_log, "pyarrow": _pyarrow_log}, path)
        with Remote(_Epoch, _torchrec_log, short) as remote:
            torchrec = _TORCHREC_ROWS / min(remote("seconds", THREADS) for _ in range(2))
    note = f"{LOG_ROWS / figures['Keyrow'].median:,.0f} rows/s; TorchRec {torchrec:,.0f}"
    yield speed_up("data/log", figures, (0.5, 2), note)


def _converted_cells(log: Path, ranks: int) -> list[int]:
    """What the engine of each rank has counted, from the start of `keyrow train` to its end."""
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", ranks, "--standalone"]
    launcher += ["--local-addr", "127.0.0.1"]
    flags = ["--model", "dlrm", "--dim", 4, "--top", 8, "--batch-size", BATCH, "--no-amp"]
    with tempfile.TemporaryDirectory() as notes:
        words = [sys.executable, *launcher * (ranks > 1), "-m", "bench.converted_cells", notes]
        words += ["train", log, *flags, "--shuffle-buffer", 30_000]
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        subprocess.run(list(map(str, words)), env=environment, check=True, capture_output=True)
        return [int(Path(notes, str(rank)).read_text()) for rank in range(ranks)]


def cells_of_a_rank() -> Iterator[Result]:
    """Under other names than Criteo's, the columns get their roles from a survey of all cells."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.tsv")
        generate_criteo(path, _SHARED_ROWS, 0, lambda _: None)
        header = "\t".join(["label", *(f"field{i}" for i in range(39))])
        path.write_text(f"{header}\n{path.read_text()}")
        [alone], by_rank = _converted_cells(path, 1), _converted_cells(path, _RANKS)
    yield Result(
        "data/ranks",
        "cells that a rank converts, over a quarter",
        max(by_rank) / (alone / _RANKS),
        1.3,
        1.05,
        higher_is_better=False,
        details=f"one process {alone:,}; four ranks {', '.join(f'{n:,}' for n in by_rank)}",
        raw={"one_process": alone, "ranks": by_rank},
    )


def _keyrow_binary(path: Path) -> Iterable[kr.Batch]:
    return kr.data.ParametricDataset(kr.data.FeatureSpec.from_yaml(path), "train", BATCH)


def _numpy_binary(path: Path) -> Iterator[tuple[Any, Any, Any]]:
    spec = kr.data.FeatureSpec.from_yaml(path)
    dtypes = [
        np.dtype(spec.feature_spec[c["features"][0]]["dtype"]) for c in spec.source_spec["train"]
    ]
    with ExitStack() as stack:
        numbers, labels, *ids = (
            stack.enter_context((path / c["files"][0]).open("rb", buffering=0))
            for c in spec.source_spec["train"]
        )
        while size := len(clicks := np.frombuffer(labels.read(BATCH), np.bool_)):
            keys = np.empty((len(ids), size), np.int64)
            for row, file, dtype in zip(keys, ids, dtypes[2:], strict=True):
                row[:] = np.frombuffer(file.read(size * dtype.itemsize), dtype)
            dense = np.frombuffer(numbers.read(size * 26), np.float16).reshape(size, 13)
            yield dense.astype(np.float32), keys, clicks.astype(np.float32)


def binary() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        path, draw = Path(folder), np.random.default_rng(0)
        sizes = {f"cat_{i}": size for i, size in enumerate(CRITEO)}
        spec = kr.data.FeatureSpec.default(
            [f"num_{i}" for i in range(13)], sizes, mappings=["train"], base_directory=path
        )
        spec.to_yaml()
        (path / "train").mkdir()
        for chunk in spec.source_spec["train"]:
            name, shape = chunk["features"][0], (BINARY_ROWS, len(chunk["features"]))
            values = draw.random(shape, np.float32) * sizes.get(name, 2)
            values.astype(spec.feature_spec[name]["dtype"]).tofile(path / chunk["files"][0])
        for batch, (dense, keys, _) in zip(_keyrow_binary(path), _numpy_binary(path), strict=True):
            np.testing.assert_array_equal(batch.dense_features, dense)
            np.testing.assert_array_equal(batch.sparse_features.values(), keys.reshape(-1))
        figures = _race({"Keyrow": _keyrow_binary, "NumPy": _numpy_binary}, path)
    yield speed_up("data/binary", figures, (1, 3))


class _Collator(Contender):
    batch_count = 32

    def __init__(self) -> None:
        from tokenizers import Tokenizer, models
        from transformers import PreTrainedTokenizerFast

        words = Tokenizer(models.WordLevel({"pad": 0}, "pad"))
        self.tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="pad")
        draw = random.Random(0)
        self.batches = [[self._pair(draw) for _ in range(64)] for _ in range(self.batch_count)]

    @staticmethod
    def _pair(draw: random.Random) -> dict[str, list[int]]:
        pair: dict[str, list[int]] = {}
        for side in ("chosen", "rejected"):
            ids = draw.choices(range(50_000), k=draw.randint(64, 1024))
            pair |= {
                f"{side}_input_ids": ids,
                f"{side}_attention_mask": [1] * len(ids),
                f"{side}_labels": ids[:],
            }
        return pair


class KeyrowCollator(_Collator):
    def run(self, batch: int) -> torch.Tensor:
        collate = kr.data.PairwiseDataCollatorWithPadding(self.tokenizer, pad_to_multiple_of=8)
        ids: torch.Tensor = collate(self.batches[batch])["input_ids"]
        return ids


class TransformersCollator(_Collator):
    def run(self, batch: int) -> torch.Tensor:
        from transformers import DataCollatorForSeq2Seq

        rows = [
            {field: pair[f"{side}_{field}"] for field in ("input_ids", "attention_mask", "labels")}
            for side in ("chosen", "rejected") * 2
            for pair in self.batches[batch]
        ]
        ids: torch.Tensor = DataCollatorForSeq2Seq(self.tokenizer, pad_to_multiple_of=8)(rows)[
            "input_ids"
        ]
        return ids


def pairs() -> Iterator[Result]:
    def check(_peer: str, ours: list[Any], theirs: list[Any]) -> None:
        np.testing.assert_array_equal(ours[0], theirs[0])

    with contenders(KeyrowCollator, {"transformers": TransformersCollator}, (), check) as remotes:
        yield speed_up("data/pairs", race(remotes), (10, 40))
