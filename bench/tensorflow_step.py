"""An Adam step in `tf.function`, against TFRA and against our own PyTorch step."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench.contenders import Keyrow
from bench.harness import THREADS, TUNED, Remote, race
from bench.lookups import check_agreement
from bench.results import Result, speed_up
from bench.workloads import WORKLOADS, Workload, spread

TFRA_PYTHON = "build/tfra/bin/python"
SEPARATE = "Separate layers"
SPEED_UP_TARGETS = (5, 15)
OVER_PYTORCH_TARGETS = (2, 1.1)


def write_workload(workload: Workload, path: Path) -> None:
    """No two tables share a key, since TFRA keeps them all in one."""
    *starts, total = accumulate(workload.sizes, initial=0)
    rows = torch.stack([torch.stack(batch.rows) for batch in workload.batches()])
    np.savez(
        path,
        sizes=workload.sizes,
        keys=spread(torch.arange(total)).numpy(),
        block=workload.weight_block().numpy(),
        batches=spread(rows + torch.tensor(starts)[:, None]).numpy(),
        gradient=workload.gradient().numpy(),
    )


@contextmanager
def started(
    python: str, name: str, workload: Path, settings: Mapping[str, str]
) -> Iterator[Callable[..., Any]]:
    """Starts a contender, and gives a function that calls its methods."""
    environment = {key: value for key, value in os.environ.items() if key not in TUNED}
    with subprocess.Popen(
        [python, "-m", "bench.tensorflow_contenders", name, workload, str(THREADS)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={**environment, "TF_CPP_MIN_LOG_LEVEL": "2", **settings},
    ) as process:

        def call(method: str, *_: object) -> Any:
            assert process.stdin is not None
            assert process.stdout is not None
            print(method, file=process.stdin, flush=True)
            if not (answer := process.stdout.readline()):
                raise RuntimeError(f"{name}'s process has failed")
            return json.loads(answer)

        try:
            yield call
        finally:
            process.kill()


def training_step(name: str) -> Iterator[Result]:
    workload = WORKLOADS[name]
    with ExitStack() as stack:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "workload.npz")
        write_workload(workload, path)
        legacy = {"TF_USE_LEGACY_KERAS": "1"}
        remotes: dict[str, Callable[..., Any]] = {
            "Keyrow": stack.enter_context(started(sys.executable, "Keyrow", path, {})),
            SEPARATE: stack.enter_context(started(sys.executable, SEPARATE, path, {})),
            "TFRA": stack.enter_context(started(TFRA_PYTHON, "TFRA", path, legacy | TUNED)),
            "PyTorch": stack.enter_context(Remote(Keyrow, workload, "adamw")),
        }
        samples = {who: [np.array(call("sample")) for _ in "12"] for who, call in remotes.items()}
        for peer in (SEPARATE, "TFRA", "PyTorch"):
            check_agreement("adamw", peer, samples["Keyrow"], samples[peer])
        figures = race(remotes, method="steady_seconds")
    ours, pytorch, separate = figures["Keyrow"], figures.pop("PyTorch"), figures.pop(SEPARATE)
    note = f"with a layer for each table {separate.milliseconds()}"
    yield speed_up(f"tensorflow/{name}", figures, SPEED_UP_TARGETS, note)
    yield Result(
        f"tensorflow/{name}",
        "time over our PyTorch step",
        ours.median / pytorch.median,
        *OVER_PYTORCH_TARGETS,
        higher_is_better=False,
        details=f"TensorFlow {ours.milliseconds()}, PyTorch {pytorch.milliseconds()}",
        raw={"seconds": {"TensorFlow": ours.rounds, "PyTorch": pytorch.rounds}},
    )


ROWS: dict[str, Callable[[], Iterator[Result]]] = {
    f"tensorflow/{name}": partial(training_step, name) for name in ("onehot16", "onehot64")
}
