import copy
import io
import pickle

import pytest
import torch
from torch.testing import assert_close

import keyrow as kr
from helpers import contents, jagged

OPTIMIZERS = {
    "SGD": {"lr": 0.1},
    "Adagrad": {"initial_accumulator_value": 0.5, "lr_decay": 0.1},
    "RowwiseAdagrad": {},
    "Adam": {"amsgrad": True},
    "AdamWOptimizer": {},
    "FTRL": {},
}


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bags = kr.nn.EmbeddingBagCollection(
            [
                kr.TableConfig("a.b", 3, features=["a"], min_count=2, max_rows=6, eviction="lfu"),
                kr.TableConfig("a", 2, dtype=torch.bfloat16, ttl_steps=2),
            ]
        )
        self.single = kr.nn.Embedding(5, dtype=torch.float16, max_rows=9)
        self.top = torch.nn.Linear(5, 1)

    def forward(self, ids):
        pooled = self.bags(jagged(a=ids.tolist())).values()
        return (self.top(pooled + self.single(ids).sum(1)) - 1).square().sum()


def build(name, seed):
    torch.manual_seed(seed)
    model = Model()
    sparse = getattr(kr.optim, name)(model, **OPTIMIZERS[name])
    return model, kr.optim.Combined(torch.optim.Adam(model.parameters()), sparse)


def train(model, optimizer, steps):
    for step in steps:
        model(torch.randint(30, (4, 3), generator=torch.Generator().manual_seed(step))).backward()
        kr.clip_grad_norm_(model, 1)
        optimizer.step()
        optimizer.zero_grad()
        for group in optimizer.param_groups:
            group["lr"] *= 0.9
    return model, optimizer


def assert_identical(first, second):
    assert_close(first[0].state_dict(), second[0].state_dict(), rtol=0, atol=0)
    ours, theirs = (run[1].state_dict()["state"].values() for run in (first, second))
    for one, other in zip(ours, theirs, strict=True):
        assert one.pop("table", None) == other.pop("table", None)
        assert_close(one, other, rtol=0, atol=0)


def through_a_file(value, weights_only=True):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=weights_only)


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("order", [(0, 1), (1, 0)], ids=["model first", "optimizer first"])
@pytest.mark.parametrize("used_steps", [0, 3])
def test_a_resumed_run_is_bit_equal(name, order, used_steps):
    saved = through_a_file([part.state_dict() for part in train(*build(name, 0), range(5))])
    resumed = train(*build(name, 1), range(100, 100 + used_steps))
    for i in order:
        resumed[i].load_state_dict(saved[i])
    assert_identical(train(*resumed, range(5, 10)), train(*build(name, 0), range(10)))


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize(
    "duplicate",
    [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), lambda x: through_a_file(x, False)],
    ids=["deepcopy", "pickle", "torch.save"],
)
@pytest.mark.parametrize("direction", [1, -1], ids=["model first", "optimizer first"])
def test_a_copy_goes_on_alike_and_apart(name, duplicate, direction):
    original = train(*build(name, 0), range(5))
    twin = duplicate(original[::direction])[::direction]
    train(*twin, range(5, 10))
    assert_identical(original, train(*build(name, 0), range(5)))
    assert_identical(twin, train(*original, range(5, 10)))


def test_a_copy_keeps_settings():
    module = kr.nn.EmbeddingBag(2, "sum", True, padding_idx=3, seed=2**64 - 1).double().eval()
    twin = copy.deepcopy(module.requires_grad_(False))
    assert (twin.table.config, twin.table.requires_grad) == (module.table.config, False)
    assert twin(torch.tensor([1]), torch.tensor([0, 1])).dtype == torch.float64
    optimizer = copy.deepcopy(kr.optim.AdamWOptimizer([{"params": module, "tag": 1}], name="x"))
    assert (optimizer.name, optimizer.param_groups[0]["tag"]) == ("x", 1)


def test_a_state_dict_is_a_snapshot_with_exact_keys():
    keys = [-(2**63), 2**53 + 1, 2**63 - 1]
    module = kr.nn.Embedding(1, init=kr.Constant(1))
    optimizer = kr.optim.Adagrad(module, lr=lambda: 0.5)
    module(torch.tensor(keys)).sum().backward()
    optimizer.step()
    model_state, optimizer_state = through_a_file((module.state_dict(), optimizer.state_dict()))
    module.table.erase(keys)
    module(torch.tensor([4]))
    optimizer.load_state_dict(optimizer_state)
    module.load_state_dict(model_state)
    assert contents(module.table) == (keys, [[0.5]] * 3)
    assert optimizer.state_dict()["state"][0]["keys"].tolist() == keys
    assert callable(optimizer.param_groups[0]["lr"])


def test_the_models_own_options_win():
    source = kr.nn.Embedding(2, min_count=2)
    source.table.set(range(5), torch.full((5, 2), 1 + 2**-10))
    target = kr.nn.Embedding(2, dtype=torch.bfloat16, max_rows=2)
    with pytest.warns(UserWarning, match="evicts 3 loaded rows"):
        target.load_state_dict(source.state_dict())
    kr.optim.SGD(target).step()
    assert contents(target.table) == ([3, 4], [[1, 1]] * 2)


@pytest.mark.parametrize(
    ("entry", "change", "error", "message"),
    [
        ("rows", lambda t: t[:, :1], ValueError, "rows has shape"),
        ("rows", lambda t: t[1:], ValueError, "rows has shape"),
        ("keys", lambda t: t.float(), TypeError, "keys cannot be torch.float32"),
        ("keys", lambda t: t * 0, ValueError, "must ascend"),
        ("usage", lambda t: t - torch.tensor([0, 0, 99]), ValueError, "negative"),
        ("usage", lambda t: t[1:], ValueError, "other keys"),
        ("seed", lambda t: 5, TypeError, "must be a tensor"),
    ],
)
def test_a_damaged_state_changes_no_table_of_its_module(entry, change, error, message):
    state = train(*build("SGD", 0), range(5))[0].bags.state_dict()
    state[f"tables.a.{entry}"] = change(state[f"tables.a.{entry}"])
    module = train(*build("SGD", 1), range(3))[0].bags
    before = module.state_dict()
    with pytest.raises(error, match=message):
        module.load_state_dict(state)
    assert_close(module.state_dict(), before)


def test_missing_and_unexpected_tables():
    def collection(*names):
        return kr.nn.EmbeddingBagCollection([kr.TableConfig(name, 1) for name in names])

    source, target = collection("a", "b"), collection("a", "c")
    source.tables["a"].set([1], torch.ones(1, 1))
    result = target.load_state_dict(source.state_dict(), strict=False)
    assert contents(target.tables["a"]) == ([1], [[1]])
    assert {key.split(".")[1] for key in result.missing_keys} == {"c"}
    assert {key.split(".")[1] for key in result.unexpected_keys} == {"b"}
    with pytest.raises(RuntimeError, match=r"tables\.c\.keys"):
        target.load_state_dict(source.state_dict())


@pytest.mark.parametrize("other", ["Adagrad", "FTRL", "SGD", "AdamWOptimizer"])
def test_the_state_of_another_optimizer_changes_nothing(other):
    state = train(*build(other, 0), range(2))[1].state_dict()
    run = train(*build("RowwiseAdagrad", 0), range(3))
    with pytest.raises(ValueError, match=r"\[load\]"):
        run[1].load_state_dict(state)
    assert_identical(run, train(*build("RowwiseAdagrad", 0), range(3)))


def test_amsgrad_cannot_be_loaded_into_plain_adam():
    module = kr.nn.Embedding(2)
    state = kr.optim.Adam(module, amsgrad=True).state_dict()
    optimizer = kr.optim.Adam(module)
    with pytest.raises(ValueError, match="max_exp_avg_sq"):
        optimizer.load_state_dict(state)
    assert not optimizer.param_groups[0]["amsgrad"]


def test_tables_in_another_order_are_refused():
    def optimizer(*names):
        return kr.optim.Adam(
            kr.nn.EmbeddingBagCollection([kr.TableConfig(name, 1) for name in names])
        )

    with pytest.raises(ValueError, match="that of table 'user'"):
        optimizer("item", "user").load_state_dict(optimizer("user", "item").state_dict())


def test_a_shallow_copy_takes_nothing_over():
    model, optimizer = build("Adam", 0)
    copy.copy(optimizer.optimizers[1])
    assert_identical(train(model, optimizer, range(2)), train(*build("Adam", 0), range(2)))


def test_a_deep_copy_of_a_state_dict_keeps_its_entries_apart():
    state = torch.nn.ModuleList(kr.nn.Embedding(1) for _ in range(8)).state_dict()
    torch.testing.assert_close(copy.deepcopy(state), state)
