"""Under `torch.compile(fullgraph=True)`, tables learn what they learn eagerly."""

import copy
import gc
from functools import partial

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import keyrow as kr
from keyrow._torch.nn import operators

pytestmark = pytest.mark.cpu_engine

whole = partial(torch.compile, fullgraph=True, backend="aot_eager")
IDS = torch.tensor([3, 5, 3])


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def jagged(samples, seed):
    generator = torch.Generator().manual_seed(seed)
    lengths = torch.randint(4, (3 * samples,), generator=generator)
    ids = torch.randint(30, (int(lengths.sum()),), generator=generator) * (2**58 + 1)
    return ids, lengths


class EveryModule(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        configs = [
            kr.TableConfig("x", 2, features=["a", "b"], min_count=2, pooling="mean"),
            kr.TableConfig("y", 2, features=["b"], max_rows=6),
        ]
        self.rows, self.bag = kr.nn.Embedding(2, ttl_steps=1), kr.nn.EmbeddingBag(2, "sum")
        self.pooled = kr.nn.EmbeddingBagCollection(configs, is_weighted=True)
        self.sequences = kr.nn.EmbeddingCollection(configs)
        self.scale = torch.nn.Parameter(torch.ones(()))
        self.top = torch.nn.Linear(8, 1)

    def forward(self, ids, lengths):
        weights = (ids % 3 + 1) * self.scale
        features = kr.KeyedJaggedTensor.from_lengths_sync(["b", "c", "a"], ids, lengths, weights)
        bags = self.bag(ids, features.offsets()[:-1]).view(3, -1, 2).sum(0)
        both = torch.cat([self.pooled(features).values(), bags], 1)
        sequence = self.sequences(features)["a"].to_padded_dense(2)  # The others get no gradient.
        rows = self.rows(ids) * self.rows(ids + 1, insert=False).cos() * self.rows(ids)
        return self.top(both).float().sin().sum() + sequence.sin().sum() + rows.sum()


def train(model, forward, batches, scaled=False):
    dense = torch.optim.SGD(model.parameters(), lr=0.01)
    optimizer = kr.optim.Combined(kr.optim.AdamW(model, eps=1e-3), dense)
    scaler = torch.amp.GradScaler("cpu", 64, enabled=scaled)
    for pair in zip(batches[::2], batches[1::2], strict=True):
        for batch in pair:
            with torch.autocast("cpu", enabled=scaled):
                loss = forward(*batch).sum()
            scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        kr.clip_grad_norm_(model, 1)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    with torch.no_grad():
        preview = forward(*batches[0])
        model.eval()
        return preview, forward(*batches[1]), model.state_dict()


BATCHES = [jagged(samples, seed) for seed, samples in enumerate([5, 7, 4, 9, 6, 8])]


def test_compiled_training_gives_eagers_rows():
    counter = CompileCounterWithBackend("aot_eager")
    eager, model = EveryModule(), EveryModule()
    compiled = whole(model, backend=counter, dynamic=True)
    assert_close(train(model, compiled, BATCHES, True), train(eager, eager, BATCHES, True))
    assert counter.frame_count == 3  # For training, for no_grad and for eval mode.
    assert model.pooled.tables["y"].stats()["evictions"] > 0


@pytest.mark.parametrize("kind", [kr.models.DLRM, kr.models.DCN, kr.models.DeepFM])
def test_models_take_a_batch_of_any_size(kind):
    def batch(ids, lengths):
        features = kr.KeyedJaggedTensor(["a", "b", "c"], ids, lengths=lengths).sync()
        return kr.Batch(features, torch.ones(features.stride()), torch.rand(features.stride(), 2))

    batches = [batch(*one) for one in BATCHES]
    model = kind([kr.TableConfig(name, 4) for name in "ca"], 2, bottom=(), top=())
    eager, counter = copy.deepcopy(model), CompileCounterWithBackend("aot_eager")
    for one, forward in [(model, whole(model, backend=counter)), (eager, eager)]:
        optimizer = kr.optim.SGD(one, lr=0.5)
        for each in batches:
            forward(each).sin().sum().backward()
            optimizer.step()
    assert_close(model.state_dict(), eager.state_dict())
    assert counter.frame_count == 2  # For the first sizes, and for any.


def test_lookups_are_neither_merged_nor_dropped():
    def forward(module, ids):
        before = module(ids, insert=False)
        module(ids)
        return before, module(ids, insert=False), module(ids) + module(ids)

    module = kr.nn.Embedding(1, init=kr.Constant(1))
    optimizer = kr.optim.SGD(module, lr=1)

    @whole
    def step(ids):
        before, after, twice = forward(module, ids)
        return before.detach(), after.detach(), twice.sum()

    before, after, loss = step(IDS)
    loss.backward()
    optimizer.step()
    assert (before.sum(), after.sum()) == (0, 3)
    assert module.table.get([3, 5]).tolist() == [[-3], [-1]]


def test_copies_share_a_graph_but_no_table():
    counter = CompileCounterWithBackend("aot_eager")
    first = kr.nn.Embedding(1)
    second = copy.deepcopy(first)
    whole(first, backend=counter)(IDS)
    whole(second, backend=counter)(IDS + 1)
    assert (first.table.keys().tolist(), second.table.keys().tolist()) == ([3, 5], [4, 6])
    assert counter.frame_count == 1
    first.requires_grad_(False)
    assert not whole(first, backend=counter)(IDS + 9).requires_grad
    assert len(first.table) == 2


def test_only_a_whole_backward_reaches_a_table():
    module, weights = kr.nn.EmbeddingBag(1, init=kr.Constant(6)), torch.ones(1, 3).requires_grad_()
    [anchor] = module.parameters()
    compiled = whole(lambda: module(IDS[None], None, weights).sum())
    assert torch.autograd.grad(compiled(), weights)[0].tolist() == [[2, 2, 2]]
    assert anchor.grad is None
    compiled().backward()
    assert anchor.grad.item() == pytest.approx(5**0.5 / 3)


def test_a_plan_lives_as_long_as_a_backward_may_come():
    compiled = whole(kr.nn.Embedding(1))
    gc.collect()
    others = len(operators._plans)
    dropped, kept = compiled(IDS), compiled(IDS)
    assert len(operators._plans) == others + 2
    del dropped
    assert len(operators._plans) == others + 1
    kept.sum().backward()
    assert len(operators._plans) == others


def test_the_gradients_memory_may_be_reused():
    module, gradient = kr.nn.Embedding(1, init=kr.Constant(0)), torch.ones(3, 1)
    optimizer = kr.optim.SGD(module, lr=1)
    whole(module)(IDS).backward(gradient)
    gradient.numpy()[:] = 9
    optimizer.step()
    assert module.table.get([3, 5]).tolist() == [[-2], [-1]]


@pytest.mark.parametrize("fullgraph", [False, True])
def test_activation_checkpointing_inside_a_graph(fullgraph):
    def run(wrap):
        module = kr.nn.Embedding(1, init=kr.Constant(1), max_rows=9)
        optimizer = kr.optim.SGD(module, lr=1)
        block = lambda ids: module(ids).sin().sin()  # noqa: E731
        wrap(lambda ids: checkpoint(block, ids, use_reentrant=False))(IDS).sum().backward()
        optimizer.step()
        return {name: module.state_dict()[f"table.{name}"] for name in ("keys", "rows", "usage")}

    assert_close(run(partial(whole, fullgraph=fullgraph)), run(lambda function: function))


def test_bad_bags_are_refused_when_the_graph_runs():
    module = kr.nn.EmbeddingBagCollection([kr.TableConfig("a", 1)])
    compiled = whole(lambda n: module(kr.KeyedJaggedTensor(["a"], IDS, lengths=n)).values())
    compiled(torch.tensor([1, 2]))
    with pytest.raises(ValueError, match="lengths"):
        compiled(torch.tensor([2, 2]))
