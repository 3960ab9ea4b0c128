"""What PyTorch users do with `model.parameters()` reaches the tables, or says what to write."""

import copy
import gc
import io
import math
import operator
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from lightning.pytorch.callbacks import BaseFinetuning, EMAWeightAveraging
from test_training_tools import Lit, fit
from torch.distributed.checkpoint.state_dict import get_model_state_dict, get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.testing import assert_close

import keyrow as kr
import stored
from helpers import FIXTURES, contents
from keyrow._base import _core
from ranks import on_ranks
from twins import DIM, ROWS, Model, assert_trains_like_torch, batches

KEY = torch.tensor([42])
SKIP = r"if p\.numel\(\)"


def step(model, optimizer, rows):
    model(rows).backward()
    optimizer.step()
    optimizer.zero_grad()


def by_parent(module, flag):
    torch.nn.Sequential(module).requires_grad_(flag)


def by_attribute(module, flag):
    for parameter in torch.nn.Sequential(module).parameters():
        parameter.requires_grad = flag


def by_name(module, flag):
    for _, parameter in module.named_parameters(recurse=False):
        parameter.requires_grad_(flag)


def by_detaching(module, flag):
    for parameter in module.parameters():
        parameter.requires_grad_() if flag else parameter.detach_()


def by_lightning(module, flag):
    (Lit(module).unfreeze if flag else Lit(module).freeze)()


def by_finetuning(module, flag):
    (BaseFinetuning.make_trainable if flag else BaseFinetuning.freeze)(module)


@pytest.mark.parametrize(
    "route", [by_parent, by_attribute, by_name, by_detaching, by_lightning, by_finetuning]
)
def test_freezing_and_thawing(route):
    def train(model):
        optimizer, flags = model.sgd(), []
        for number, rows in enumerate(batches()):
            route(model.bag, number % 3 == 2)
            flags.append([parameter.requires_grad for parameter in model.parameters()])
            step(model, optimizer, rows)
        return flags

    assert_trains_like_torch(train)


def test_a_gradient_outlasts_a_freeze_that_ends_before_the_step():
    def train(model):
        optimizer = model.sgd()
        for pair in batches().split(2):
            for rows in pair:
                model.requires_grad_(False).requires_grad_()  # As Lightning's toggle_optimizer.
                model.bag.requires_grad_(False).requires_grad_()
                model(rows).backward()
            optimizer.step()
            optimizer.zero_grad()

    assert_trains_like_torch(train)


def test_a_step_drops_the_gradient_of_a_table_that_is_still_frozen():
    module = kr.nn.Embedding(1, init=kr.Constant(1))
    optimizer, [anchor] = kr.optim.Adam(module), module.parameters()
    module(KEY).backward()
    assert anchor.grad == 1
    module.table.requires_grad = False
    assert (anchor.requires_grad, anchor.grad) == (False, None)
    optimizer.step()
    module.requires_grad_()
    optimizer.step()
    assert (module.table.get(42), optimizer.state_dict()["state"][0]["step"]) == (1, 0)


def test_optimizers_over_the_parameters_that_learn():
    model = Model(sparse=True)
    model.bag.requires_grad_(False)
    before = model.weights()
    step(model, torch.optim.SGD(p for p in model.parameters() if p.requires_grad), batches()[0])
    step(model, torch.optim.SGD(model.parameters()), batches()[0])
    assert (model.weights() != before).tolist() == [False] * ROWS * DIM + [True] * (DIM + 1)

    def train(model):
        model.requires_grad_(False).bag.requires_grad_()
        kind = kr.optim.SGD if model.sparse else torch.optim.SGD
        step(model, kind(filter(lambda p: p.requires_grad, model.parameters()), 1), batches()[0])

    assert_trains_like_torch(train)


@pytest.mark.parametrize("set_to_none", [True, False])
@pytest.mark.parametrize("compiled", [False, True])
def test_zero_grad_and_clipping_through_the_model(set_to_none, compiled):
    def train(model):
        optimizer = model.sgd()

        def take_step(dropped, kept):
            model(dropped).backward()
            model.zero_grad(set_to_none)
            model(kept).backward()
            norm = clip_grad_norm_(model.parameters(), 0.3, foreach=set_to_none or None)
            optimizer.step()
            return norm

        if compiled and model.sparse:
            torch.compiler.reset()
            take_step = torch.compile(take_step, backend="eager")
        return [take_step(*pair) for pair in batches().split(2)]

    assert_trains_like_torch(train)


@pytest.mark.parametrize("dense_first", [True, False])
def test_a_separate_dense_optimizer_leaves_the_tables_gradient_alone(dense_first):
    def train(model):
        scaler = torch.amp.GradScaler("cpu", 1024)
        dense = torch.optim.Adagrad((model if model.sparse else model.top).parameters(), 0.1)
        rows = kr.optim.SGD(model, 1) if model.sparse else torch.optim.SGD([model.bag.weight], 1)
        optimizers = [dense, rows] if dense_first else [rows, dense]
        for batch in batches():
            scaler.scale(model(batch)).backward()
            for optimizer in optimizers:
                scaler.unscale_(optimizer)
            clip_grad_norm_(model.parameters(), 0.3)
            for optimizer in optimizers:
                scaler.step(optimizer)
                optimizer.zero_grad()
            scaler.update()
        return dense.state_dict()

    assert_trains_like_torch(train)


def test_a_dense_optimizer_has_only_the_dense_parameters():
    model = torch.nn.Sequential(kr.nn.Embedding(2), torch.nn.Linear(2, 1))
    assert [name for name, _ in model.named_parameters()] == [
        "0.anchor_table",
        "1.weight",
        "1.bias",
    ]
    assert sum(p.numel() for p in model.parameters()) == 3
    [group] = torch.optim.Adam(model.named_parameters()).state_dict()["param_groups"]
    assert (group["params"], group["param_names"]) == ([0, 1], ["1.weight", "1.bias"])


@pytest.mark.parametrize("how", ["plain", "closure", "keyword", "combined", "added"])
def test_a_dense_optimizer_alone_says_what_to_write_at_its_first_step(how):
    model = Model(sparse=True)
    before = model.weights()
    optimizer = torch.optim.Adam((model.top if how == "added" else model).parameters())
    if how == "added":
        optimizer.add_param_group({"params": model.bag.parameters()})
    if how == "combined":
        optimizer = kr.optim.Combined(optimizer)

    def closure():
        model(batches()[0]).backward()

    calls = {
        "closure": lambda: optimizer.step(closure),
        "keyword": lambda: optimizer.step(closure=closure),
    }
    with pytest.raises(RuntimeError, match=r"Combined\(kr.optim.Adam\(model\), optimizer\)"):
        calls.get(how, lambda: (closure(), optimizer.step()))()
    assert torch.equal(model.weights(), before)
    kr.optim.Combined(kr.optim.Adam(model), optimizer).step()
    assert model.weights()[-1] != before[-1]
    assert not torch.equal(model.weights()[: ROWS * DIM], before[: ROWS * DIM])


def initialize_matrices(model):
    for parameter in model.parameters():
        if parameter.dim() > 1:
            torch.nn.init.xavier_uniform_(parameter)


def descend_by_hand(model):
    with torch.no_grad():
        for parameter in model.parameters():
            parameter -= parameter.grad


def average_by_hand(model):
    for average, parameter in zip(
        copy.deepcopy(model).parameters(), model.parameters(), strict=True
    ):
        average.data = 0.9 * average.data + 0.1 * parameter.data


def average_into_clones(model):
    for parameter in model.parameters():
        parameter.detach().clone().lerp_(parameter.detach(), 0.1)


REFUSED = {
    "clip by value": lambda m: clip_grad_value_(m.parameters(), 1),
    "clip by the maximum": lambda m: clip_grad_norm_(m.parameters(), 1, math.inf),
    "clip by the 1-norm": lambda m: clip_grad_norm_(m.parameters(), 1, 1, foreach=True),
    "clip in a hook": lambda m: [p.register_hook(torch.tanh) for p in m.parameters()],
    "initialize matrices": initialize_matrices,
    "initialize all": lambda m: [torch.nn.init.normal_(p) for p in m.parameters()],
    "initialize data": lambda m: [p.data.uniform_() for p in m.parameters()],
    "descend by hand": descend_by_hand,
    "average by hand": average_by_hand,
    "average into clones": average_into_clones,
    "foreach average": lambda m: get_ema_multi_avg_fn()(*[list(m.parameters())] * 2, 1),
    "penalty": lambda m: sum(p.square().sum() for p in m.parameters()).backward(),
    "backward to inputs": lambda m: m(batches()[0]).backward(inputs=list(m.parameters())),
    "autograd.grad": lambda m: torch.autograd.grad(m(batches()[0]), list(m.parameters())),
}


@pytest.mark.parametrize("habit", REFUSED)
def test_what_cannot_reach_the_rows_says_what_to_write(habit):
    model = Model(sparse=True)
    model(batches()[0]).backward()
    before = contents(model.bag.table)
    with pytest.raises(RuntimeError, match=SKIP):
        REFUSED[habit](model)
    assert contents(model.bag.table) == before
    assert [p for p in model.parameters() if p.numel()] == [model.top.weight, model.top.bias]


@pytest.mark.filterwarnings("ignore")
def test_weight_averaging_is_refused_before_training(tmp_path):
    model = Model(sparse=True)
    before = model.weights()
    with pytest.raises(RuntimeError, match=r"AveragedModel\(model.top\)"):
        AveragedModel(model)
    with pytest.raises(RuntimeError, match=r"AveragedModel\(model.top\)"):
        fit(model, tmp_path, 1, callbacks=EMAWeightAveraging())
    assert torch.equal(model.weights(), before)
    assert torch.equal(AveragedModel(model.top).module.weight, model.top.weight)


@pytest.mark.parametrize("clip", [kr.clip_grad_norm_, clip_grad_norm_])
@pytest.mark.parametrize("bad", [math.inf, math.nan])
def test_clipping_can_refuse_a_norm_that_is_not_finite(clip, bad):
    model = torch.nn.Sequential(kr.nn.Embedding(1))
    model.dense = torch.nn.Parameter(torch.zeros(()))
    (model(KEY) * bad + model.dense * 3).backward()
    with pytest.raises(RuntimeError, match="non-finite"):
        clip(
            model if clip is kr.clip_grad_norm_ else model.parameters(), 1, error_if_nonfinite=True
        )
    assert model.dense.grad == 3


def test_conversions_keep_the_parameter_and_its_gradient():
    model = torch.nn.Sequential(kr.nn.Embedding(2, init=kr.Constant(0)))
    optimizer, [anchor] = kr.optim.SGD(model, lr=1), model.parameters()
    model(KEY).backward(torch.tensor([[3.0, 4.0]]))
    for dtype in (torch.half, torch.double):
        assert next(model.to(dtype).share_memory().parameters()) is anchor
        assert anchor.dtype == next(copy.deepcopy(model).parameters()).dtype == dtype
    assert clip_grad_norm_(model.parameters(), 1) == 5
    optimizer.step()
    assert_close(model[0].table.get(42), torch.tensor([-0.6, -0.8]))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copys_parameters_reach_its_own_tables(duplicate):
    model = kr.nn.EmbeddingCollection([kr.TableConfig(name, 1) for name in ("a.b", "a_b")])
    twin = duplicate(model)
    list(twin.parameters())[1].requires_grad = False
    tables = *model.tables.values(), *twin.tables.values()
    assert [table.requires_grad for table in tables] == [True, True, True, False]


@pytest.mark.cpu_engine
def test_a_pickle_of_the_first_release_has_its_tables_among_its_parameters():
    path = FIXTURES / "release-370e650" / "deepfm-pickle.pt"
    model, [optimizer] = torch.load(path, weights_only=False)
    before = contents(model.sparse.tables["a"])
    model(stored.batch_of(0)).sum().backward()
    model.zero_grad()
    optimizer.step()
    assert contents(model.sparse.tables["a"]) == before
    assert not model.requires_grad_(False).sparse.tables["a"].requires_grad


def test_a_table_goes_with_its_model_without_a_collection_of_cycles():
    model = Model(sparse=True)
    step(model, model.sgd(), batches()[0])
    table = weakref.ref(model.bag.table)
    gc.collect()
    gc.disable()
    try:
        del model
        assert table() is None
    finally:
        gc.enable()


def test_rolling_back_drops_pending_gradients():
    module = kr.nn.Embedding(1)
    module.table.set([42], torch.ones(1, 1))
    optimizer, state = kr.optim.SGD(module, lr=1), module.state_dict()
    module(KEY).backward()
    module.load_state_dict(state)
    optimizer.step()
    assert module.table.get(42) == 1


@pytest.mark.parametrize(
    "write",
    [
        lambda t: operator.iadd(t, t),
        lambda t: t.data.copy_(t),
        lambda t: t.detach().lerp_(t, 0.1),
        lambda t: torch._foreach_lerp_([t], [t], 0.1),
    ],
)
def test_averaging_in_a_state_dict_says_what_to_write(write):
    module = kr.nn.Embedding.from_pretrained(torch.ones(2, 1))
    state = module.state_dict()
    with pytest.raises(RuntimeError, match=r"state\[name\].clone\(\)"):
        write(state["table.rows"])
    state["table.rows"] *= 3
    state["table.rows"][0] = torch.ones(1)
    state["table.rows"] = state["table.rows"].clone().add_(torch.ones(2, 1))
    module.load_state_dict(state)
    assert contents(module.table) == ([0, 1], [[2], [4]])


def test_a_state_dicts_rows_serve_as_ordinary_tensors():
    state = kr.nn.Embedding.from_pretrained(torch.ones(2, 1)).state_dict()
    torch.save(state, file := io.BytesIO())
    for other in (torch.load(io.BytesIO(file.getvalue()), weights_only=True), copy.deepcopy(state)):
        assert {type(tensor) for tensor in other.values()} == {torch.Tensor}
    dense = torch.nn.Embedding.from_pretrained(state["table.rows"], freeze=False)
    for own in (copy.deepcopy(dense), dense):
        own(state["table.keys"]).sum().backward()
        torch.optim.SGD(own.parameters(), lr=0.25).step()
        assert own.weight.tolist() == [[0.75]] * 2


@pytest.mark.filterwarnings("ignore")
def test_torchs_distributed_checkpoint_names_kr_save(tmp_path):
    model = torch.nn.Sequential(kr.nn.Embedding.from_pretrained(torch.ones(2, 1), freeze=False))
    fresh = torch.nn.Sequential(kr.nn.Embedding(1))
    dcp.save({"model": copy.deepcopy(model.state_dict())}, checkpoint_id=tmp_path / "plain")
    for call in (
        lambda: dcp.save({"model": model.state_dict()}, checkpoint_id=tmp_path / "new"),
        lambda: dcp.load({"model": fresh.state_dict()}, checkpoint_id=tmp_path / "plain"),
        lambda: dcp.load({"model": fresh}, checkpoint_id=tmp_path / "plain"),
        lambda: get_state_dict(model, kr.optim.SGD(model)),
        lambda: get_model_state_dict(kr.nn.EmbeddingCollection([kr.TableConfig("a", 1)])),
    ):
        with pytest.raises((RuntimeError, dcp.CheckpointException), match=r"kr\.save"):
            call()


@pytest.mark.parametrize(
    "enlarge",
    [
        lambda g: g.resize_(50, 2),
        lambda g: g.resize_as_(torch.empty(50, 2)),
        lambda g: torch.ones(50, 2, out=g),
        lambda g: g.view(-1).resize_(50, 2),
        lambda g: g.detach().resize_(50, 2),
    ],
)
@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
def test_a_gradient_may_be_enlarged_before_the_step(enlarge, borrowing):
    module = kr.nn.Embedding(2, init=kr.Constant(0))
    optimizer, gradient = kr.optim.SGD(module, lr=1), torch.ones(1, 2)
    (module(KEY) + module(KEY)).backward(gradient)
    assert enlarge(gradient).fill_(3).sum() == 300
    optimizer.step()
    assert module.table.get(42).tolist() == [-2, -2]
    assert type(gradient) is torch.Tensor


def test_a_held_gradient_may_also_reach_a_compiled_function(borrowing):
    module, dense = kr.nn.Embedding(2, init=kr.Constant(0)), torch.zeros(1, 2, requires_grad=True)
    other = torch.compile(lambda x: x * 5, backend="aot_eager")(dense)
    (other + module(KEY)).backward(torch.ones(1, 2))
    kr.optim.SGD(module, lr=1).step()
    assert (module.table.get(42).tolist(), dense.grad.tolist()) == ([-1, -1], [[5, 5]])


def test_an_optimizers_tables_are_measured_in_one_pass(monkeypatch):
    model = torch.nn.ModuleList(kr.nn.Embedding(dim) for dim in (1, 4, 9, 2))
    optimizer, passes, measure = kr.optim.SGD(model), [], _core.gradient_norms
    monkeypatch.setattr(_core, "gradient_norms", lambda t: passes.append(len(t)) or measure(t))
    sum(module(torch.tensor([5, 5])).sum() for module in model[:3]).backward()
    assert [p.grad and p.grad.item() for p in model.parameters()] == [2, 4, 6, None]
    model[1](torch.tensor([5])).sum().backward()
    assert [p.grad and p.grad.item() for p in model.parameters()] == [2, 6, 6, None]
    optimizer.step()
    assert [p.grad for p in model.parameters()] == [None] * 4
    assert passes == [4, 1, 4]


def train_under_ddp(rank, size):
    for placement in ("rows", "tables"):
        model, twin = kr.distributed.shard(Model(sparse=True), placement), Model(sparse=False)
        wrapped = DistributedDataParallel(model)
        runs = [(wrapped, model.sgd()), (DistributedDataParallel(twin), twin.sgd())]
        for number, rows in enumerate(batches()):
            norms = []
            for own, optimizer in runs:
                own(rows[:1]).backward()
                own.zero_grad(number % 2 == 0)
                own(rows[rank::size]).backward()
                norms.append(clip_grad_norm_(own.parameters(), 0.3))
                optimizer.step()
            assert_close(*norms)
            if rank == 0:
                model.bag.zero_grad()  # After a step, the other ranks are not needed for this.
        dist.all_reduce(rows := model.weights()[: ROWS * DIM])
        assert_close(rows, twin.weights()[: ROWS * DIM])

        model(batches()[0]).backward()
        with pytest.raises(RuntimeError, match="joins the ranks' gradients itself"):
            dist.all_reduce(next(model.bag.parameters()).grad)
        wrapped.requires_grad_(False)
        assert not model.bag.table.requires_grad

    # A module with tables may be DDP's root, and a pickle of the first release ignores nothing.
    root = kr.nn.Embedding(1)
    root.scale = torch.nn.Parameter(torch.ones(1))
    wrapped = DistributedDataParallel(root)
    wrapped.parameters_to_ignore = set()
    for own in (DistributedDataParallel(root), copy.deepcopy(wrapped)):
        assert len(own.reducer._get_zeros_like_grad_buckets()[0].parameters()) == 1


def train_under_fsdp(rank, size):
    mesh = init_device_mesh("cpu", (size,))
    with pytest.raises(RuntimeError, match="ignored_params"):
        fully_shard(Model(sparse=True), mesh=mesh)
    model, twin = kr.distributed.shard(Model(sparse=True)), Model(sparse=False)
    fully_shard(model, mesh=mesh, ignored_params={p for p in model.parameters() if not p.numel()})
    runs = [(model, model.sgd()), (twin, twin.sgd())]
    for number, rows in enumerate(batches()):
        for own, optimizer in runs:
            by_attribute(own.bag, number != 2)
            step(own, optimizer, rows[:4][rank::size] if own is model else rows[:4])
    assert_close(model(batches()[0]), twin(batches()[0]))


def compile_on_a_thread():
    """Torch keeps the compiler's settings for each thread. This needs a process that then ends:
    torch 2.11 crashes in any compilation after such a thread has gone."""
    module = kr.nn.Embedding(1)
    module(KEY).backward()
    clear = torch.compile(lambda: module.zero_grad(), backend="eager")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(clear).result()
    assert next(module.parameters()).grad is None


def train_wrapped(rank, size):
    train_under_ddp(rank, size)
    train_under_fsdp(rank, size)
    if rank == 0:
        compile_on_a_thread()
    return True


def test_under_ddp_fsdp_and_a_compiler_on_a_thread():
    assert on_ranks(2, train_wrapped) == [True, True]


def with_gradient():
    """A row of zeros, whose gradient is [3, 4]."""
    module = kr.nn.Embedding(2, init=kr.Constant(0))
    optimizer = kr.optim.SGD(module, lr=1)
    module(KEY).backward(torch.tensor([[3.0, 4.0]]))
    return module, optimizer, next(module.parameters())


def test_dividing_the_data_of_a_gradient_scales_it_once():
    module, optimizer, anchor = with_gradient()
    anchor.grad.data /= 4
    with pytest.raises(RuntimeError, match="assigning to it"):
        anchor.grad.data = anchor.grad.data.clamp(-1, 1)
    optimizer.step()
    assert module.table.get(KEY).tolist() == [[-0.75, -1]]


def test_a_copy_of_a_gradient_is_a_plain_number():
    _, _, anchor = with_gradient()
    torch.save(anchor.grad, file := io.BytesIO())
    file.seek(0)
    for duplicate in (copy.deepcopy(anchor.grad), torch.load(file, weights_only=True)):
        assert type(duplicate) is torch.Tensor
        assert duplicate.mul_(2).tolist() == [10]
    assert anchor.grad.tolist() == [5]


def test_gradients_and_state_entries_format_as_numbers():
    module, _, anchor = with_gradient()
    assert f"{anchor.grad[0]:.1f} {module.state_dict()['table.inserts']:d}" == "5.0 1"


def test_new_tensors_like_the_first_parameter_are_ordinary_even_if_empty():
    first = next(kr.nn.Embedding(2).double().parameters())
    for empty in (first.new_zeros(0, 3), first.data.new()):
        assert_close(empty.resize_(2).fill_(1), torch.ones(2, dtype=torch.float64))
