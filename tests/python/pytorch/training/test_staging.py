"""The way of the trainer's batches to a GPU, with stand-ins for CUDA's streams and pinning."""

import threading
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from helpers import figures
from keyrow._readers.batch import ArrayBatch
from keyrow._torch.data.prefetch import prefetch
from keyrow._torch.training import staging
from keyrow._torch.training.staging import Staging
from logs import planted, write_log

pytestmark = pytest.mark.cpu_engine


@pytest.fixture
def cuda(monkeypatch):
    """A copy to the GPU is a clone that knows how it was made."""
    state = SimpleNamespace(events=0, awaited=[], recorded=threading.Semaphore(0))
    real_to = torch.Tensor.to

    def pin_memory(tensor):
        pinned = tensor.clone()
        pinned.is_stand_in_pinned = True
        return pinned

    def to(tensor, *arguments, **options):
        if not arguments or not str(arguments[0]).startswith("cuda"):
            return real_to(tensor, *arguments, **options)
        copy = tensor.clone()
        overlaps = hasattr(tensor, "is_stand_in_pinned") and options.get("non_blocking")
        copy.made = bool(overlaps), threading.current_thread().name, state.events
        return copy

    def record_event():
        state.events += 1
        state.recorded.release()
        return state.events - 1

    side = SimpleNamespace(device=torch.device("cuda:0"), record_event=record_event)
    current = SimpleNamespace(wait_event=state.awaited.append)
    monkeypatch.setattr(torch.Tensor, "pin_memory", pin_memory)
    monkeypatch.setattr(torch.Tensor, "to", to)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: None)
    monkeypatch.setattr(torch.cuda, "Stream", lambda _: side)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: current)
    return state


def arrays(number):
    values = np.full(2, number, np.float32)
    lengths = np.ones((1, 2), np.int32)
    return ArrayBatch(["a"], np.full(2, number), lengths, values, values[:, None], values)


@pytest.mark.parametrize("moves_ids", [True, False])
def test_the_next_batch_is_pinned_and_copied_before_this_step_ends(cuda, moves_ids):
    def batches():
        yield from map(arrays, range(3))
        raise ValueError("a bad line")

    stage = Staging(torch.device("cuda"), moves_ids, weight_mean=4)
    staged = stage.staged(batches())
    assert cuda.events == 0
    for number in range(3):
        batch = stage.tensors(next(staged))
        for _ in range([2, 1, 0][number]):  # The next one's copy needs no further call.
            assert cuda.recorded.acquire(timeout=60)
        assert cuda.awaited == list(range(number + 1))
        made, ids = (True, "keyrow-prefetch", number), batch.sparse_features.values()
        assert [t.made for t in (batch.labels, batch.dense_features, batch.weights)] == [made] * 3
        assert getattr(ids, "made", None) == (made if moves_ids else None)
        assert (ids.tolist(), batch.weights.tolist()) == ([number] * 2, [number / 4] * 2)
    with pytest.raises(ValueError, match="a bad line"):
        next(staged)


def test_a_batch_to_score_is_copied_without_waiting(cuda):
    batch = Staging(torch.device("cuda"), True).tensors(arrays(1))
    assert batch.dense_features.made[0]
    assert batch.sparse_features.values().made[0]
    assert batch.weights is None


def test_staging_changes_no_bit_of_a_run(cuda, keyrow, tmp_path, monkeypatch):
    columns = planted(200) | {"w": [row % 5 for row in range(200)]}
    words = ["train", write_log(tmp_path / "log", columns), "--model", "dlrm", "--weight", "w"]
    words += ["--batch-size", 50, "--epochs", 2, "--shuffle-buffer", 70, "--json"]
    plain = figures(keyrow(*words))
    monkeypatch.setattr(Staging, "ahead", lambda *both: staging._StagedSplit(*both))
    monkeypatch.setattr(staging, "prefetch", lambda items, _: prefetch(items, "cuda"))
    assert figures(keyrow(*words)) == plain
    assert len(cuda.awaited) == plain["steps"] == 8
