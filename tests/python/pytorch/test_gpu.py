"""Modules and tensors on a CUDA GPU, against the same on the CPU.

Without a GPU they skip. With the harness as --engine, those that take `device` run with their
tables on the harness and their tensors on the CPU.
"""

import copy
import io
import re
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close

import keyrow as kr
import sharded
from helpers import ROOT, contents, figures, jagged, spread
from keyrow._base import _core
from keyrow._readers.batch import ArrayBatch
from keyrow._torch import devices
from keyrow._torch.training.staging import Staging
from ranks import on_ranks

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture
def device(pytestconfig):
    on_harness = pytestconfig.getoption("engine") not in (None, "cuda")
    if not on_harness and not torch.cuda.is_available():
        pytest.skip("there is no GPU, and --engine does not name the harness")
    yield torch.device("cpu" if on_harness else "cuda:0")
    kr.synchronize()


def cpu_back_end():
    """For the reference, which must stay off the harness."""
    return mock.patch.object(devices, "native", return_value=_core.Device())


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bags = kr.nn.EmbeddingBagCollection(
            [
                kr.TableConfig("a", 8, features=["a", "b"], pooling="mean", max_rows=30),
                kr.TableConfig("c", 3, min_count=2),
            ],
            is_weighted=True,
        )
        self.rows = kr.nn.EmbeddingCollection([kr.TableConfig("b", 4, ttl_steps=2)])
        self.single = kr.nn.Embedding(5, padding_idx=0)
        self.weight = torch.nn.Parameter(torch.rand(50, 1))
        self.top = torch.nn.Linear(19, 1)

    def forward(self, batch):
        weights = kr.gather(self.weight, batch.values().to(self.weight.device)).flatten()
        weighted = kr.KeyedJaggedTensor(
            batch.keys(), batch.values(), weights, lengths=batch.lengths()
        )
        rest = self.rows(batch)["b"].values().sum() + self.single(batch.values()).sum()
        return (self.top(self.bags(weighted).values()) + rest / 10 - 1).square().mean()

    def tables(self):
        return [*self.bags.tables.values(), self.rows.tables["b"], self.single.table]


def batch_at(step):
    generator = torch.Generator().manual_seed(step)
    lengths = torch.randint(4, (3 * 16,), generator=generator)
    ids = torch.randint(50, (int(lengths.sum()),), generator=generator)
    return kr.KeyedJaggedTensor(["a", "b", "c"], ids, lengths=lengths)


def twins():
    model = Model()
    sparse = kr.optim.AdamW(model, eps=1e-3)
    pair = model, kr.optim.Combined(sparse, torch.optim.SGD(model.parameters(), lr=0.01))
    with cpu_back_end():
        return pair, copy.deepcopy(pair)


def train(model, optimizer, steps, device="cpu"):
    for step in steps:
        model(batch_at(step).to(device)).backward()
        kr.clip_grad_norm_(model, 1.0)
        optimizer.step()
        optimizer.zero_grad()


def assert_same(ours, theirs):
    assert_close(ours.state_dict(), theirs.state_dict(), check_device=False, atol=1e-5, rtol=1e-4)


@pytest.mark.kernels
@pytest.mark.parametrize("ids_move", [True, False])
def test_a_model_moves_there_and_back_with_its_optimizer_state(device, ids_move):
    (model, optimizer), reference = twins()
    train(model, optimizer, range(3))
    model.to(device)
    assert {table.device for table in model.tables()} == {device}
    train(model, optimizer, range(3, 7), device if ids_move else "cpu")
    model.half().float()
    assert model.bags.device == device
    model.cpu()
    assert {table.device.type for table in model.tables()} == {"cpu"}

    with cpu_back_end():
        train(*reference, range(7))
        reference[0].half().float()
    assert_close(model.state_dict(), reference[0].state_dict(), atol=1e-3, rtol=1e-3)
    assert_close(
        optimizer.state_dict()["state"][0]["exp_avg"],
        reference[1].state_dict()["state"][0]["exp_avg"],
        atol=1e-5,
        rtol=1e-4,
    )


@needs_gpu
@pytest.mark.parametrize("ids_move", [True, False])
def test_tables_on_the_cpu_serve_dense_layers_elsewhere(device, ids_move):
    (model, optimizer), reference = twins()
    kr.nn.keep_on_cpu(model).to(device)
    train(model, optimizer, range(5), device if ids_move else "cpu")
    train(*reference, range(5))
    assert {table.device.type for table in model.tables()} == {"cpu"}
    assert_same(model, reference[0])
    assert kr.nn.keep_on_cpu(model, keep=False).bags.device == device


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"min_count": 3, "ttl_steps": 2},
        {"eviction": "lru"},
        {"eviction": "lfu", "min_count": 2},
        {"dtype": torch.bfloat16},
    ],
    ids=str,
)
def test_threads_that_race_for_the_same_keys_leave_the_cpus_table(device, options):
    """On a GPU the batches fill it several times over. Gradients are small whole numbers, so that
    their sums are exact in any order."""
    samples = 100_000 if device.type == "cuda" else 1000
    options = options | ({"max_rows": samples} if "eviction" in options else {})

    def trained(place):
        torch.manual_seed(0)
        configs = [
            kr.TableConfig(name, dim, **options)
            for name, dim in zip("abc", (3, 64, 132), strict=True)
        ]
        module = kr.nn.EmbeddingBagCollection(configs, device=place)
        optimizer, random = kr.optim.Adam(module), torch.Generator().manual_seed(1)
        for step in range(6):
            lengths = torch.randint(5, (3 * samples,), generator=random)
            skewed = (4 * samples) ** torch.rand(int(lengths.sum()), generator=random)
            ids = spread(skewed.long() + 50 * step)
            output = module(kr.KeyedJaggedTensor(list("abc"), ids, lengths=lengths).to(place))
            gradient = torch.randint(-2, 3, output.values().shape, generator=random)
            output.values().backward(gradient.float().to(place))
            optimizer.step()
        moments = [state["exp_avg_sq"] for state in optimizer.state_dict()["state"].values()]
        return output.values().cpu(), module.state_dict(), moments

    with cpu_back_end():
        expected = trained("cpu")
    assert_close(trained(device), expected, rtol=0, atol=0)


def test_a_table_takes_arguments_from_anywhere(device):
    table = kr.Table(kr.TableConfig("t", 2), device)
    keys, values = torch.tensor([5, -1]), torch.tensor([[1.0, 2], [3, 4]])
    table.set(keys.to(device), values)
    table.set([9], values[:1].to(device))
    assert table.erase(keys[:1].to(device)) == 1
    assert contents(table) == ([-1, 9], [[3, 4], [1, 2]])
    assert {table.keys().device, table.get(keys).device, table.contains(5).device} == {device}
    assert kr.nn.Embedding.from_pretrained(values.to(device)).device == device


def test_pickles_follow_map_location(device):
    module = kr.nn.Embedding(2, device=device)
    module(torch.arange(3))
    torch.save(module, file := io.BytesIO())
    for place, expected in ((None, device), ("cpu", torch.device("cpu"))):
        loaded = torch.load(io.BytesIO(file.getvalue()), place, weights_only=False)
        assert (loaded.device, contents(loaded.table)) == (expected, contents(module.table))


@pytest.mark.kernels
def test_bad_input_is_reported_by_synchronize_at_the_latest(device):
    module = kr.nn.EmbeddingBag(2, device=device)
    ids = torch.arange(5, device=device)
    with pytest.raises(ValueError, match=r"offsets\[2\] = 2 is less than"):  # noqa: PT012
        module(ids, torch.tensor([0, 3, 2, 5], device=device))
        kr.synchronize()
    with pytest.raises(IndexError, match="index 4"):  # noqa: PT012
        kr.gather(torch.ones(4, 3, device=device), ids)
        kr.synchronize()
    assert len(module.table) == 0
    assert module(ids[None]).isfinite().all()


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64, torch.complex64])
def test_gather_and_its_gradient(device, dtype):
    weight = torch.randint(9, (7, 33), device=device).to(dtype).requires_grad_()
    index = torch.randint(7, (40, 30), device=device)
    output = kr.gather(weight, index)
    assert torch.equal(output, weight[index])
    output.backward(torch.ones_like(output))
    counts = index.flatten().bincount(minlength=7)
    assert torch.equal(weight.grad, counts.to(dtype)[:, None].expand(7, 33))


@pytest.mark.kernels
@pytest.mark.parametrize(("features", "dim"), [(26, 128), (5, 7), (0, 4)])
def test_the_dot_interaction_gives_the_cpus_bits(device, features, dim):
    given = torch.randn(300, dim), torch.randn(300, features * dim)

    def results(place):
        inputs = [tensor.to(place).requires_grad_() for tensor in given]
        output = kr.nn.dot_interaction(*inputs)
        return [t.cpu() for t in (output, *torch.autograd.grad(output, inputs, output))]

    with cpu_back_end():
        expected = results("cpu")
    assert all(map(torch.equal, results(device), expected))


def test_a_loss_scaler_skips_an_infinite_step(device):
    module = kr.nn.Embedding(2, init=kr.Constant(0), device=device)
    optimizer, scaler = kr.optim.SGD(module, lr=1), torch.amp.GradScaler(device.type)
    for factor in (torch.inf, 3):
        scaler.scale(module(torch.tensor([7], device=device)).sum() * factor).backward()
        if device.type == "cuda":
            torch.cuda._sleep(100_000_000)
        scaler.step(optimizer)
        scaler.update()
    assert module.table.get(7).tolist() == [-3, -3]


def test_the_command_line(device, keyrow, tmp_path):
    users, items, prices = torch.randint(50, (5000,)), torch.randint(20, (5000,)), torch.rand(5000)
    clicks = torch.rand(5000) < 0.1 + 0.4 * (users % 2) + 0.3 * (items % 2)
    columns = {"label": clicks.long(), "price": prices, "user_id": users, "item_id": items}
    log, dlrm = tmp_path / "log.parquet", ("--model", "dlrm", "--json")
    pq.write_table(pa.table({name: cells.numpy() for name, cells in columns.items()}), log)
    with cpu_back_end():
        expected = figures(keyrow("train", log, *dlrm))
    assert expected["auc"] > 0.7
    for more in ([], ["--tables-on-cpu"]):
        result = figures(keyrow("train", log, *dlrm, "--device", device, *more))
        assert result == pytest.approx(expected, abs=2e-3)


def _routes_on_the_device(rank, size, device):
    options = {"min_count": 2, "ttl_steps": 3}
    names = {"user": 0, "item": 1, "again": 0, "word": 1, "past": 0, "grid": 1, "weighted": 0}
    for placement, inputs, learns in [
        ("rows", "local", True),
        ("tables", "local", False),
        (names, "global", False),
    ]:
        with cpu_back_end():
            whole = sharded.model_of(learns_weights=learns, **options)
        model = sharded.model_of(learns_weights=learns, **options).to(device)
        kr.distributed.shard(model, placement, inputs=inputs)
        pairs = [(m, kr.optim.Adagrad(m, initial_accumulator_value=0.1)) for m in (model, whole)]
        for step in range(6):
            # The long batches have few keys for their bags, so that tables are replicated.
            samples = sharded.samples_of(step) * (40 if step % 2 else 1)
            own = samples if inputs == "global" else sharded.own_part(samples, rank, size)
            batch = [part.to(device) for part in sharded.batch_of(own)]
            if step % 3 == 0:
                kr.distributed.prefetch(model.bags, batch[0])
            sharded.loss_of(model, batch, len(samples), size).backward()
            sharded.loss_of(whole, sharded.batch_of(samples), len(samples)).backward()
            for _, optimizer in pairs:
                optimizer.step()
        if inputs == "local":
            good = batch[0]
            bad = kr.KeyedJaggedTensor(good.keys(), good.values()[rank:], lengths=good.lengths())
            with pytest.raises(ValueError, match=r"\d"):
                model.bags(bad)
        model.cpu()
        sharded.assert_same(*pairs)


def test_sharded_tables_train_as_one_process_on_the_cpu(device):
    """Both ranks share the GPU, so they use Gloo."""
    on_ranks(2, _routes_on_the_device, device)


def _shards_over_nccl(rank, size):
    torch.cuda.set_device(0)
    group = dist.new_group([0], backend="nccl")
    module = kr.distributed.shard(
        kr.nn.Embedding(2, init=kr.Constant(0), device="cuda"), group=group
    )
    optimizer = kr.optim.SGD(module, lr=1)
    module(torch.tensor([7, 7])).sum().backward()
    optimizer.step()
    return module(torch.tensor([7])).tolist()


@needs_gpu
def test_a_subgroup_of_one_rank_shards_over_nccl():
    assert on_ranks(1, _shards_over_nccl) == [[[-2, -2]]]


@pytest.mark.cpu_engine
def test_the_first_use_of_a_gpu_warns(monkeypatch, recwarn):
    for name in ("_core", "_has_gpu"):
        monkeypatch.setattr(devices, name, mock.Mock())
    monkeypatch.setattr(torch.cuda, "init", mock.Mock())
    try:
        for _ in range(2):
            devices.resolve("cuda:63")
    finally:
        devices.native.cache_clear()
    [warning] = recwarn
    assert "has not yet run on a GPU" in str(warning.message)


@pytest.mark.cpu_engine
@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_the_error_says_what_is_missing():
    with pytest.raises(RuntimeError, match=r"built without CUDA|no GPU with a driver"):
        kr.nn.Embedding(2, device="cuda")
    with pytest.raises(ValueError, match="neither the CPU nor a CUDA GPU"):
        kr.nn.Embedding(2, device="mps")


@needs_gpu
def test_a_steady_step_on_a_side_stream_does_not_wait():
    configs = [kr.TableConfig(name, 4, init=kr.Constant(0), max_rows=9) for name in "ab"]
    module = kr.nn.EmbeddingBagCollection(configs, device="cuda")
    optimizer = kr.optim.SGD(module, lr=1)
    batch = jagged(a=[[1, 2], []], b=[[3], [3]]).to("cuda")

    def step():
        module(batch).values().sum().backward()
        optimizer.step()

    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        for _ in range(5):
            step()
        stream.synchronize()
        torch.cuda._sleep(2_000_000_000)
        step()
        assert not stream.query()
    assert module.tables["b"].get(3).tolist() == [-12] * 4


@needs_gpu
@pytest.mark.parametrize("moves_ids", [True, False])
def test_the_trainers_batches_arrive_while_the_gpu_is_busy(moves_ids):
    def arrays(number):
        values = np.full(4096, number, np.float32)
        lengths = np.ones((1, 4096), np.int32)
        return ArrayBatch(["a"], np.full(4096, number), lengths, values, values[:, None], values)

    def totals(count):
        staged = staging.staged(map(arrays, range(count)))
        return [
            (b.labels.sum() + b.dense_features.sum() + b.weights.sum(), b.sparse_features.values())
            for b in map(staging.tensors, staged)
        ]

    staging = Staging(torch.device("cuda"), moves_ids, weight_mean=1)
    totals(8)  # The first allocations may wait for the GPU.
    torch.cuda.synchronize()
    torch.cuda._sleep(4_000_000_000)
    found = totals(4)
    assert not torch.cuda.current_stream().query()
    assert [total.item() for total, _ in found] == [3 * 4096 * n for n in range(4)]
    assert [(ids.is_cuda, ids.unique().item()) for _, ids in found] == [
        (moves_ids, n) for n in range(4)
    ]


@needs_gpu
def test_exhausted_memory_leaves_the_table_usable():
    module = kr.nn.EmbeddingBag(8192, "sum", init=kr.Constant(1), device="cuda")
    rows = torch.cuda.mem_get_info()[1] // (4 * 8192) + 1
    with pytest.raises(MemoryError, match="the GPU has no room"):
        module(torch.arange(rows, device="cuda")[None])
    assert module(torch.tensor([[1, 2]], device="cuda")).unique().tolist() == [2]
    assert len(module.table) == 2


@needs_gpu
def test_moving_warns_of_a_pending_gradient():
    module = kr.nn.Embedding(2, device="cuda")
    module(torch.arange(3)).sum().backward()
    with pytest.warns(UserWarning, match="lost its gradient"):
        module.cpu()


def test_the_code_in_the_docs_runs(device):
    page = (ROOT / "docs/gpu.md").read_text()
    training, offloading = (
        block.replace('"cuda"', "device")
        for block in re.findall(r"```py\n(.*?)```", page, re.DOTALL)
    )
    model = torch.nn.Sequential(kr.nn.Embedding(2, init=kr.Constant(0)))
    names = {"kr": kr, "device": device, "model": model, "loss": torch.sum}
    exec(training, names | {"loader": [torch.tensor([7])] * 3, "optimizer": kr.optim.SGD(model, 1)})
    model.cpu()
    exec(offloading, names)
    assert model[0].table.get(torch.tensor([7])).tolist() == [[-3, -3]]
    assert model[0].table.device.type == "cpu"
