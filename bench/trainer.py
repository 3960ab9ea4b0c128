"""`keyrow train --model dlrm`: its speed against TorchRec's DLRM, and its quality."""

import io
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.nn.functional import binary_cross_entropy_with_logits

import keyrow as kr
from bench.contenders import load_fbgemm
from bench.harness import THREADS, Contender, Remote, race
from bench.results import Result, speed_up
from keyrow._cli import main
from keyrow._readers.criteo_generator import generate_criteo
from keyrow._runs.settings import Place
from keyrow._torch.training.backend import TorchBackend

BATCH, STEPS, DIM, BOTTOM, TOP = 4096, 200, 16, [64], [256, 64]

# Files under $KEYROW_TEST_DATA, their label, and the AUC of a tuned one-hot logistic regression.
SAMPLES = {
    "Criteo": ("criteo/kaggle_merged.tsv.gz", "label", 0.756),
    "Avazu": ("avazu/train_head10k.csv.gz", "click", 0.722),
    "MovieTweetings": ("movietweetings/liked_100k.csv.gz", "liked", 0.768),
}


class Command:
    """`keyrow train --model dlrm`, all but the start of Python and its imports."""

    def __init__(self, *arguments: object) -> None:
        self._arguments = arguments

    def report(self, *more: object) -> Any:
        line = [
            "keyrow",
            "train",
            "--model",
            "dlrm",
            "--json",
            *map(str, (*self._arguments, *more)),
        ]
        output, errors = io.StringIO(), io.StringIO()
        with mock.patch.object(sys, "argv", line), redirect_stdout(output), redirect_stderr(errors):
            try:
                main()
            except SystemExit as stop:
                if stop.code:
                    raise RuntimeError(errors.getvalue()) from None
        return json.loads(output.getvalue())

    def seconds(self, threads: int) -> float:
        """For each step."""
        torch.set_num_threads(threads)
        start = time.perf_counter()
        steps: int = self.report()["steps"]
        return (time.perf_counter() - start) / steps


class TorchRecDlrm(Contender):
    """Its batches are ready in memory, with row numbers for ids."""

    batch_count = 40

    def __init__(self, log: Path) -> None:
        ops = load_fbgemm()
        import torchrec
        from torchrec.models.dlrm import DLRM
        from torchrec.modules.fused_embedding_modules import FusedEmbeddingBagCollection
        from torchrec.optim import RowWiseAdagrad

        whole = next(iter(kr.data.ClickLog(log, BATCH * STEPS)))
        assert whole.dense_features is not None
        self.names = whole.sparse_features.keys()
        found = [
            whole.sparse_features[name].values().unique(return_inverse=True) for name in self.names
        ]
        configs = [
            torchrec.EmbeddingBagConfig(len(keys), DIM, name, feature_names=[name])
            for name, (keys, _) in zip(self.names, found, strict=True)
        ]
        self.tables = FusedEmbeddingBagCollection(
            configs, RowWiseAdagrad, {"lr": 0.05}, False, torch.device("cpu")
        )
        for module in self.tables.modules():
            if isinstance(module, ops.SplitTableBatchedEmbeddingBagsCodegen):
                module.bounds_check_mode_int = int(ops.BoundsCheckMode.NONE)
        self.model = DLRM(self.tables, 13, [*BOTTOM, DIM], [*TOP, 1])
        self.layers = [m for m in self.model.modules() if isinstance(m, torch.nn.Linear)]
        self.optimizer = torch.optim.Adam(torch.nn.ModuleList(self.layers).parameters(), fused=True)
        ones = torch.ones(len(self.names) * BATCH, dtype=torch.int32)
        self.batches = [
            (
                dense.clone(),
                torchrec.KeyedJaggedTensor(self.names, rows.flatten(), lengths=ones),
                labels,
            )
            for dense, rows, labels in zip(
                whole.dense_features.split(BATCH),
                torch.stack([rows for _, rows in found]).split(BATCH, 1),
                whole.labels.split(BATCH),
                strict=True,
            )
        ][: self.batch_count]

    def run(self, batch: int) -> torch.Tensor:
        dense, ids, labels = self.batches[batch]
        logits: torch.Tensor = self.model(dense, ids).squeeze(1)
        binary_cross_entropy_with_logits(logits, labels).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return logits

    @torch.no_grad()
    def check(self) -> None:
        """With the same weights, Keyrow's model must give the same logits."""
        dense, ids, labels = self.batches[0]
        configs = [kr.TableConfig(name, DIM) for name in self.names]
        ours = kr.models.DLRM(configs, 13, bottom=BOTTOM, top=TOP)
        for name, rows in self.tables(ids).to_dict().items():
            ours.sparse.tables[name].set(ids[name].values(), rows)
        layers = [m for m in ours.modules() if isinstance(m, torch.nn.Linear)]
        for layer, theirs in zip(layers, self.layers, strict=True):
            layer.load_state_dict(theirs.state_dict())
        # TorchRec lists the products in the order of the upper triangle.
        low, high = torch.triu_indices(len(self.names) + 1, len(self.names) + 1, 1)
        products = ours.top.get_parameter("0.weight")[:, DIM:]
        products[:, high * (high - 1) // 2 + low] = products.clone()
        logits = ours(kr.Batch(ids, labels, dense))
        torch.testing.assert_close(logits, self.model(dense, ids).squeeze(1))


def speed() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        log, test = Path(folder, "log.tsv"), Path(folder, "test.tsv")
        generate_criteo(log, BATCH * STEPS, 0, lambda _: None)
        generate_criteo(test, BATCH, 0, lambda _: None)
        bottom, top = (",".join(map(str, sizes)) for sizes in (BOTTOM, TOP))
        shape = "--batch-size", BATCH, "--dim", DIM, "--bottom", bottom, "--top", top
        ours, halved = (
            stack.enter_context(Remote(Command, log, "--test", test, *shape, flag))
            for flag in ("--no-amp", "--amp")
        )
        peers = [stack.enter_context(Remote(TorchRecDlrm, log, tuned=t)) for t in (False, True)]
        for peer in peers:
            peer("check")
            peer("seconds", THREADS, range(4))
        peer = min(peers, key=lambda remote: remote("seconds", THREADS, range(4, 12)))
        figures = race({"Keyrow": ours, "TorchRec": peer})
        note = f"{BATCH / figures['Keyrow'].median:,.0f} samples/s"
        if TorchBackend(Place()).has_bfloat16():
            note += (
                f"; in bfloat16 {min(halved('seconds', THREADS) for _ in range(2)) * 1e3:.3g} ms"
            )
    yield speed_up("trainer", figures, (1.8, 3), note)


def quality() -> Iterator[Result]:
    if not (folder := os.environ.get("KEYROW_TEST_DATA")):
        print("quality: left out, since KEYROW_TEST_DATA names no click logs", file=sys.stderr)
        return
    aucs = {}
    with Remote(Command) as command:
        for name, (path, label, _) in SAMPLES.items():
            aucs[name] = statistics.mean(
                command("report", Path(folder, path), "--label", label, "--seed", seed)["auc"]
                for seed in range(3)
            )
    worst = min(auc - SAMPLES[name][2] for name, auc in aucs.items())
    details = ", ".join(
        f"{name} {auc:.4f} against {SAMPLES[name][2]}" for name, auc in aucs.items()
    )
    yield Result(
        "quality", "AUC over logistic regression", worst, -0.035, 0, details=details, raw=aucs
    )
