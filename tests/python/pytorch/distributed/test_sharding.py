import copy
import os
import pickle
import re
import signal
import time
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import keyrow as kr
from helpers import ROOT
from keyrow._torch.distributed import row_wise
from keyrow._torch.distributed.columns import OutputColumns
from keyrow._torch.distributed.communicator import Communicator
from keyrow._torch.nn.module import tables_in
from keyrow.distributed import shard
from ranks import free_port, gathered, on_ranks
from sharded import (
    FEATURES,
    assert_same,
    batch_of,
    loss_of,
    model_of,
    optimizer_of,
    own_part,
    samples_of,
    train,
)

pytestmark = pytest.mark.cpu_engine
PLACEMENTS = ["rows", "tables"]

# An Adam whose eps is tiny would blow the rounding of a sum near zero up to a whole step.
CASES = [
    ("SGD", {}, {"learns_weights": True}),
    ("Adagrad", {"initial_accumulator_value": 0.1}, {"min_count": 3}),
    ("RowwiseAdagrad", {}, {"ttl_steps": 2}),
    (
        "Adam",
        {"eps": 1e-3, "amsgrad": True},
        {"min_count": 2, "ttl_steps": 3, "learns_weights": True},
    ),
    ("AdamW", {"eps": 1e-3}, {}),
    ("FTRL", {"l1": 0.001}, {"max_rows": 1000, "eviction": "lfu"}),
]


def pair(rank, placement, name="AdamW", settings=None, **options):
    """A sharded model and a whole one, each with its optimizer. Only rank 0's seeds are right."""
    whole, model = model_of(**options), shard(model_of(rank, **options), placement)
    settings = {"eps": 1e-3} if settings is None else settings
    return (DDP(model), optimizer_of(model, name, **settings)), (
        whole,
        optimizer_of(whole, name, **settings),
    )


def _equals_one_process(rank, size, placement):
    bounded = [("SGD", {}, {"max_rows": 9, "eviction": e, "min_count": 2}) for e in ("lru", "lfu")]
    for name, settings, options in CASES + bounded * (placement == "tables"):
        sharded, whole = pair(rank, placement, name, settings, **options)
        train(*sharded, range(20), rank, size)
        train(*whole, range(20))
        assert_same(sharded, whole)
        for training, records in ((False, True), (True, False)):
            keys = [len(table) for table in tables_in(sharded[0])]
            batch = batch_of([{**s, "user": [10**9 + rank]} for s in samples_of(4 * rank + 100)])
            with torch.set_grad_enabled(records):
                assert_close(
                    sharded[0].module.train(training)(batch), whole[0].train(training)(batch)
                )
            assert [len(table) for table in tables_in(sharded[0])] == keys


@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize("size", [3, *(pytest.param(n, marks=pytest.mark.slow) for n in (2, 4))])
def test_ranks_train_as_one_process_on_the_joined_batches(size, placement):
    on_ranks(size, _equals_one_process, placement)


@pytest.mark.parametrize("on_host", [True, False])
@pytest.mark.parametrize("samples", [0, 1, 9000])
def test_pooled_vectors_find_their_columns(on_host, samples):
    owners, dims = [2, 2, 0, 3, 0, 2], [3, 16, 1, 5, 8, 2]
    output = torch.randn(samples, sum(dims), generator=torch.Generator().manual_seed(0))
    ranks = torch.tensor(owners).repeat_interleave(torch.tensor(dims))
    blocks = torch.cat([output[:, ranks == rank].flatten() for rank in range(5)])
    columns = OutputColumns(owners, dims, 5)
    parted = torch.empty_like(blocks)
    with mock.patch.object(torch.Tensor, "is_cpu", on_host):
        joined = columns.from_blocks(blocks, samples)
        columns.to_blocks(output, parted)
    assert torch.equal(joined, output)
    assert torch.equal(parted, blocks)


def _policies(rank, size):
    threads = set(os.listdir("/proc/self/task"))
    module = shard(kr.nn.Embedding(4))
    started = set(os.listdir("/proc/self/task")) - threads
    assert os.SCHED_BATCH in {os.sched_getscheduler(int(thread)) for thread in started}
    assert {os.sched_getscheduler(int(thread)) for thread in threads} == {os.SCHED_OTHER}
    with mock.patch.object(os, "sched_setscheduler", side_effect=PermissionError):
        assert shard(kr.nn.Embedding(4))(torch.tensor([rank])).shape == (1, module.table.dim)

    cores = os.sched_getaffinity(0)
    for ranks, follows in ((len(cores) - 1, False), (len(cores), True)):
        os.environ["LOCAL_WORLD_SIZE"] = str(ranks)
        earlier = set(os.listdir("/proc/self/task"))
        module = shard(kr.nn.Embedding(4))
        started = set(os.listdir("/proc/self/task")) - earlier
        for core in (min(cores), max(cores)):
            os.sched_setaffinity(0, [core])
            module(torch.tensor([rank]))
            os.sched_setaffinity(0, cores)
            places = [os.sched_getaffinity(int(thread)) for thread in started]
            assert places == [{core} if follows else cores] * len(started) != []
        assert all(os.sched_getaffinity(int(thread)) == cores for thread in threads)


@pytest.mark.skipif(os.sched_getscheduler(0) != os.SCHED_OTHER, reason="another policy is kept")
def test_only_our_own_threads_get_the_batch_policy_and_follow_their_caller():
    on_ranks(2, _policies)


def _global_inputs(rank, size):
    last = size - 1
    placement = {
        "user": 0,
        "item": last,
        "again": 0,
        "word": last,
        "past": 0,
        "grid": last,
        "weighted.table": 0,
    }
    names = {0: ["history", "user"], last: ["words", "unused", "item", "history"]}.get(rank, [])
    whole = model_of(learns_weights=True, min_count=2)
    model = shard(model_of(learns_weights=True, min_count=2), placement, inputs="global")
    optimizers = [optimizer_of(own, eps=1e-3) for own in (model, whole)]
    for step in range(20):
        features, grid, weights = batch_of(samples := samples_of(step), names)
        loss_of(
            model, (features, grid * (rank in (0, last)), weights), len(samples), size
        ).backward()
        # Only the owner's weights have a gradient, so DDP would need find_unused_parameters.
        for parameter in [p for p in model.parameters() if p.numel()]:
            parameter.grad = (
                torch.zeros_like(parameter) if parameter.grad is None else parameter.grad / size
            )
            dist.all_reduce(parameter.grad)
        optimizers[0].step()
        optimizers[0].zero_grad()
    train(whole, optimizers[1], range(20))
    assert_same((model, optimizers[0]), (whole, optimizers[1]))
    for module in (model.bags, model.sequences):
        with pytest.raises(ValueError, match="all ranks pass the same samples, but rank 0 has 13"):
            module(batch_of(samples_of(0)[: 13 - rank], names)[0])


@pytest.mark.parametrize("size", [2, 3])
def test_each_rank_may_pass_all_samples_of_its_own_features(size):
    on_ranks(size, _global_inputs)


def _accumulates_clips_and_scales(rank, size, placement):
    sharded, whole = pair(rank, placement, "SGD", {})
    scalers = [torch.amp.GradScaler("cpu", 1024.0) for _ in range(2)]
    for step in range(9):
        norms = []
        for (model, optimizer), scaler, place in zip(
            (sharded, whole), scalers, ((rank, size), (0, 1)), strict=True
        ):
            for samples in (samples_of(2 * step), samples_of(2 * step + 1)):
                loss = loss_of(model, batch_of(own_part(samples, *place)), len(samples), place[1])
                scaler.scale(loss).backward()
            if step in (3, 4):  # In one table, for a key that one rank has seen.
                ids = torch.tensor([5] * (place[0] == place[1] - 1), dtype=torch.int64)
                (getattr(model, "module", model).grid(ids).sum() * torch.inf).backward()
            if step % 3 < 2:
                scaler.unscale_(optimizer)
                parameters = [p for group in optimizer.param_groups for p in group["params"]]
                clip = [kr.clip_grad_norm_, torch.nn.utils.clip_grad_norm_][step % 3]
                norms.append(float(clip([model, parameters][step % 3], 0.5)))
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
        if norms and step not in (3, 4):
            assert norms[0] == pytest.approx(norms[1], rel=1e-5)
            assert norms[0] > 0.5
    assert [scaler.get_scale() for scaler in scalers] == [256, 256]
    assert_same(sharded, whole)


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_accumulation_clipping_and_one_ranks_infinity(placement):
    on_ranks(3, _accumulates_clips_and_scales, placement)


def _moves_a_row(rank, size, placement, gradient):
    module = shard(kr.nn.EmbeddingBag(1, init=kr.Constant(0)), placement, gradient=gradient)
    optimizer = kr.optim.SGD(module, lr=1)
    (module(torch.tensor([[3]])) * 0.5).sum().backward()
    optimizer.step()
    return sum(gathered(float(module.table.get(3))))


@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize(
    ("size", "gradient", "row"), [(1, "mean", -0.5), (2, "mean", -0.5), (2, "sum", -1)]
)
def test_gradients_are_averaged_as_by_ddp(size, placement, gradient, row):
    assert on_ranks(size, _moves_a_row, placement, gradient) == [row] * size


def _parts(rank, size):
    for keys in (
        torch.arange(30_000),
        torch.arange(30_000) << 32,
        torch.arange(30_000) << 48,
        torch.arange(30_000) * size,
    ):
        rows = (keys % 100).float()[:, None] + 1
        module = kr.nn.Embedding.from_pretrained(
            rows + rank, keys=keys, freeze=rank == 0, dtype=torch.bfloat16
        )
        table = shard(module).table
        assert abs(len(table) - 10_000) < 400
        assert sum(gathered(len(table))) == 30_000
        assert torch.equal(module(keys), rows)
        assert not module(keys).requires_grad
        table.set(keys, -rows)
        assert torch.equal(table.get(keys), -rows * table.contains(keys)[:, None])
        assert sum(gathered(table.erase(keys[:10]))) == 10
    bounded = shard(kr.nn.Embedding(2, max_rows=100))
    optimizer = kr.optim.SGD(bounded)
    bounded(torch.arange(1000) + 1000 * rank).sum().backward()
    optimizer.step()
    assert (gathered(len(bounded.table)), bounded.table.config.max_rows) == ([34, 33, 33], 100)


def test_rank_0s_rows_are_spread_evenly_and_so_is_max_rows():
    on_ranks(3, _parts)


def _traffic(rank, size, placement, keys):
    """The collectives of a step, and the bytes that this rank sends to others in it."""
    counts = []
    for tables in (2, 30):
        configs = [kr.TableConfig(f"t{t}", 8) for t in range(tables)]
        module = shard(kr.nn.EmbeddingBagCollection(configs), placement)
        optimizer, scaler = kr.optim.SGD(module), torch.amp.GradScaler("cpu")
        ids = (torch.arange(100) % keys).repeat(tables)
        batch = kr.KeyedJaggedTensor(
            [c.name for c in configs], ids, lengths=torch.full([50 * tables], 2)
        )
        start = Communicator.start_all_to_all
        with mock.patch.object(
            Communicator, "start_all_to_all", autospec=True, side_effect=start
        ) as spy:
            scaler.scale(module(batch).values().sum()).backward()
            sent = [call.args[1:3] for call in spy.call_args_list if call.args[2]]
            scaler.step(optimizer)
        counts.append(spy.call_count)
    assert counts[0] == counts[1]
    return sum((len(data) - sizes[rank]) * data.element_size() for data, sizes in sent)


def _traffic_of_each_way(rank, size):
    ways = [("rows", 10), ("tables", 26), ("tables", 25)]
    return [_traffic(rank, size, *way) for way in ways]


def test_tables_travel_together_and_keys_once():
    # The formulas of docs/distributed.md. On two ranks with equal batches, each key is remote once.
    by_rows, by_tables, replicated = zip(*on_ranks(2, _traffic_of_each_way), strict=True)
    assert sum(by_rows) == 300 * (8 + 8 * 8)
    assert by_tables == ((8 * 3000 + 4 * 1500 + 8 * 50 * 240) // 2,) * 2
    assert replicated == (750 * (8 + 8 * 8) // 2,) * 2


def _refusals(rank, size, placement):
    model = shard(model_of(), placement)
    optimizer = optimizer_of(model)
    good = batch_of(samples_of(0))[0]
    broken = kr.KeyedJaggedTensor(FEATURES, good.values()[1:], lengths=good.lengths())
    floats = kr.KeyedJaggedTensor(FEATURES, good.values().float(), lengths=good.lengths())
    for bad, kind, message in [
        (broken, ValueError, r"\d"),
        (floats, TypeError, "float32"),
        (good.permute([0]), KeyError, "no feature"),
        (None, TypeError, "NoneType"),
    ]:
        for module in (model.bags, model.sequences):
            with pytest.raises(kind, match=("" if rank == 1 else "rank 1 failed: .*") + message):
                module(bad if rank == 1 else good)
    with pytest.raises(
        RuntimeError,
        match=r"rank 0 is in a training lookup in 'bags', and rank 2 .* 'sequences'",
    ):
        (model.sequences if rank == 2 else model.bags)(good)
    assert sum(map(len, tables_in(model))) == 0
    output = model.bags(good).values()
    with pytest.raises(
        RuntimeError, match=r"rank 0 is in the backward pass of .* and rank 1 in a training lookup"
    ):
        model.bags(good) if rank else output.sum().backward()
    train(model, optimizer, range(2), rank, size)


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_a_refusal_reaches_all_ranks_and_changes_nothing(placement):
    on_ranks(3, _refusals, placement)


def _misuse(rank, size):
    with pytest.raises(RuntimeError, match=r"Call kr\.distributed\.shard"):
        DDP(model_of())(batch_of(samples_of(0)))
    for table in tables_in(frozen := model_of()):
        table.requires_grad_(False)
    DDP(frozen)(batch_of(samples_of(0))).sum().backward()
    optimizer = optimizer_of(optimized := model_of())
    for model, arguments, message in [
        (optimized, {}, "has an optimizer"),
        (shard(model_of()), {}, "sharded already"),
        (torch.nn.Linear(1, 1), {}, "no Keyrow table"),
        (model_of(), {"placement": "columns"}, "must be 'rows', 'tables' or a dict"),
        (model_of(), {"placement": {"user": 0}}, "no rank for table 'item'"),
        (model_of(), {"placement": {"usr": 0}}, "names 'usr'"),
        (kr.nn.Embedding(1), {"placement": {"table": 2}}, "on rank 2, and there are 2"),
        (model_of(), {"inputs": "global"}, "needs whole tables"),
        (model_of(), {"gradient": ["mean", "max"][rank]}, "gradient = 'max'"),
        (model_of(), {"replicate_small": rank == 0}, "rank 1 has replicate_small=False"),
        (model_of(max_rows=1), {}, "too few for 2 ranks"),
        (kr.nn.Embedding(4 + rank), {}, "rank 0 has .*dim=4.* rank 1 has .*dim=5"),
    ]:
        with pytest.raises(ValueError, match=message):
            shard(model, **arguments)
    train(optimized, optimizer, range(1))


def test_mistakes_are_named():
    with pytest.raises(RuntimeError, match="init_process_group"):
        shard(model_of())
    on_ranks(2, _misuse)


def _state_dicts(rank, size, placement):
    sharded, whole = pair(rank, placement, min_count=2)
    train(*sharded, range(5), rank, size)
    train(*whole, range(8))
    model, optimizer = sharded[0].module, sharded[1]
    fresh = shard(model_of(9, min_count=2), placement)
    (other := optimizer_of(fresh)).load_state_dict(optimizer.state_dict())
    fresh.load_state_dict(model.state_dict())
    for twin, own in (
        (fresh, other),
        copy.deepcopy((model, optimizer)),
        pickle.loads(pickle.dumps((model, optimizer))),
    ):
        train(DDP(twin), own, range(5, 8), rank, size)
        assert_same((twin, own), whole)
    for ours, single in zip((model, optimizer), whole, strict=True):
        neighbours = gathered(ours.state_dict())[1 - rank]
        for target, state in (
            (ours, neighbours),
            (ours, single.state_dict()),
            (single, neighbours),
        ):
            with pytest.raises(ValueError, match=r"kr\.save"):
                target.load_state_dict(state)
    with pytest.raises(ValueError, match=r"kr\.save"):
        pickle.loads(gathered(pickle.dumps(model))[1 - rank])


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_a_state_dict_is_one_ranks(placement):
    on_ranks(2, _state_dicts, placement)


def _documented(rank, size, folder, port):
    dist.destroy_process_group()
    os.chdir(folder)
    os.environ.update(
        RANK=str(rank), WORLD_SIZE=str(size), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port)
    )
    page = (ROOT / "docs/distributed.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})


def test_the_code_in_the_docs_runs(tmp_path):
    on_ranks(2, _documented, tmp_path, free_port())
    kr.load(
        tmp_path / "run",
        model := torch.nn.Sequential(kr.nn.EmbeddingBag(16), torch.nn.Linear(16, 1)),
    )
    assert model[0].table.keys().tolist() == [0, 1, 7]


def _subgroup(rank, size):
    group = [dist.new_group([0, 2]), dist.new_group([1, 3])][rank % 2]
    module = shard(kr.nn.Embedding(1, init=kr.Constant(0)), group=group, gradient="sum")
    optimizer = kr.optim.SGD(module, lr=1)
    (module(torch.arange(9)) * rank).sum().backward()
    optimizer.step()
    return module(torch.arange(9)).unique().tolist()


def test_groups_are_apart():
    assert on_ranks(4, _subgroup) == [[-2], [-4], [-2], [-4]]


def _loses_a_rank(rank, size, placement, fate):
    model = shard(model_of(), placement)
    train(model, optimizer := optimizer_of(model), range(2), rank, size)
    if rank == 1 and fate == "is killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if rank == 1 and fate == "stays away":
        return fate
    if rank == 1:
        failure = mock.Mock(side_effect=MemoryError)
        with (
            mock.patch.object(row_wise.RowRequest, "serve", failure),
            pytest.raises(MemoryError),
        ):
            train(model, optimizer, range(2), rank, size)
        with pytest.raises(RuntimeError, match="an earlier call failed halfway"):
            train(model, optimizer, range(2), rank, size)
        return fate
    began = time.monotonic()
    with pytest.raises(RuntimeError, match=f"rank {rank} has lost another rank"):
        train(model, optimizer, range(2), rank, size)
    return time.monotonic() - began < 90


@pytest.mark.parametrize(
    ("placement", "fate"),
    [
        ("rows", "is killed"),
        ("tables", "is killed"),
        ("rows", "fails halfway"),
        ("rows", "stays away"),
    ],
)
def test_no_rank_waits_for_one_that_is_lost(placement, fate):
    timeout, killed = 6 if fate == "stays away" else 100, 1 if fate == "is killed" else None
    results = on_ranks(3, _loses_a_rank, placement, fate, timeout=timeout, killed=killed)
    assert results == [True, None if killed else fate, True]


def _zeros(placement="rows", **options):
    module = shard(kr.nn.EmbeddingBag(1, "sum", init=kr.Constant(0)), placement, **options)
    return module, kr.optim.SGD(module, lr=1)


def _lone_changes(rank, size):
    original, _ = _zeros()
    copies = [copy.deepcopy(original) for _ in range(1 + rank)]
    module, optimizer = copies[-1], kr.optim.SGD(copies[-1], lr=1)
    (100 * module(torch.arange(1, 5)[:, None])).sum().backward()
    [anchor] = optimizer.param_groups[0]["params"]
    assert anchor.grad.item() == kr.clip_grad_norm_(module, 1e9).item() == 200
    assert anchor.grad.item() == 200
    left = gathered(len(module.table))[1]
    if rank == 0:
        module.table.erase(module.table.keys())
    assert anchor.grad.item() == 200
    assert kr.clip_grad_norm_(module, 1e9).item() == pytest.approx(100 * left**0.5)


def test_norms_agree_after_one_rank_has_copied_or_erased():
    on_ranks(2, _lone_changes, timeout=20)


def _out_of_step(rank, size, placement):
    module, optimizer = _zeros(placement)
    losses = [module(torch.tensor([[key + rank]])).sum() for key in (10, 20)]
    with pytest.raises(RuntimeError, match=r"backward pass .* rank 1 in the backward pass"):
        losses[rank].backward()
    module(torch.arange(6)[:, None]).sum().backward()
    for own in (optimizer, kr.optim.Combined(optimizer)):
        optimizer.param_groups[0]["lr"] = 1 - 2 * rank
        with pytest.raises(ValueError, match="lr"):
            own.step()
    optimizer.param_groups[0]["lr"] = 1
    with pytest.raises(RuntimeError, match="rank 0 is in a step, and rank 1 in a training lookup"):
        module(torch.tensor([[0]])) if rank else optimizer.step()
    assert not module.table.get(module.table.keys()).any()
    optimizer.step()
    assert module(torch.arange(6)[:, None]).unique().tolist() == [-1]

    model = shard(model_of(), placement)
    model.bags.tables["user"].requires_grad_(rank == 0)
    with pytest.raises(RuntimeError, match=r"with \['user'\] frozen"):
        model.bags(batch_of(samples_of(0))[0])


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_ranks_that_are_out_of_step_change_nothing(placement):
    on_ranks(2, _out_of_step, placement, timeout=20)


class _Recomputed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.gain = kr.nn.Embedding(1), torch.nn.Parameter(torch.ones(1))

    def forward(self, ids):
        return checkpoint(lambda gain: self.table(ids) * gain, self.gain + 0, use_reentrant=True)


def _recomputes(rank, size):
    ids = torch.tensor([[rank]])
    with pytest.raises(RuntimeError, match=r"Call kr\.distributed\.shard"):
        DDP(_Recomputed())(ids).sum().backward()
    module, optimizer = _zeros()
    checkpoint(module, ids, use_reentrant=False).sum().backward()
    optimizer.step()
    assert module(ids).item() == -0.5


def test_activation_checkpointing():
    on_ranks(2, _recomputes, timeout=20)


def _frozen_global(rank, size):
    module, _ = _zeros("tables", inputs="global", gradient="sum")
    module.requires_grad_(False).table.set([1, 2], torch.tensor([[3.0], [4.0]]))
    weights = torch.ones(2, 1, requires_grad=True)
    module(torch.tensor([[1], [2]]), per_sample_weights=weights).sum().backward()
    return None if weights.grad is None else weights.grad.tolist()


def test_global_weights_learn_on_a_frozen_table():
    assert on_ranks(2, _frozen_global, timeout=20) == [[[3], [4]], None]


def _overlapping(rank, size):
    for group in [dist.new_group([0, 1]), dist.new_group([1, 2])] * 2:
        if dist.get_rank(group) >= 0:
            _zeros(group=group)
    dist.barrier(dist.new_group([0, 1, 2]))
    return _zeros()[0](torch.tensor([[1]])).item()


def test_groups_can_be_made_after_a_subgroup_has_sharded():
    assert on_ranks(3, _overlapping, timeout=20) == [0] * 3


def _shards_among_unequals(rank, size):
    """Rank 0 belongs to more groups than rank 1, and rank 2 takes no part."""
    dist.new_group([0, 2])
    group = dist.new_group([0, 1])
    if rank == 2:
        return None
    with mock.patch.object(dist, "new_group", side_effect=AssertionError("rank 2 is not here")):
        pairs = [_zeros(group=group, gradient="sum") for _ in range(2)]
    for factor, (module, optimizer) in enumerate(pairs, 1):
        (factor * module(torch.arange(6)[:, None])).sum().backward()
        optimizer.step()
    return [module(torch.arange(6)[:, None]).unique().tolist() for module, _ in pairs]


def test_a_subgroup_shards_without_the_other_ranks():
    assert on_ranks(3, _shards_among_unequals, timeout=20) == [[[-2], [-4]], [[-2], [-4]], None]


def _fails_in_a_subgroup(rank, size):
    module, _ = _zeros(group=dist.new_group([0, 1]))
    failure = mock.Mock(side_effect=MemoryError)
    if rank == 1:
        mock.patch.object(row_wise.RowRequest, "serve", failure).start()
    with pytest.raises((RuntimeError, MemoryError)[rank]) as error:  # noqa: PT012
        module(torch.arange(6)[:, None]).sum().backward()
        module(torch.arange(6)[:, None])
    return str(error.value)


def test_a_subgroup_does_not_wait_for_a_rank_that_has_failed():
    assert re.search(
        "lost another rank.* by peer", on_ranks(2, _fails_in_a_subgroup, timeout=20)[0]
    )
