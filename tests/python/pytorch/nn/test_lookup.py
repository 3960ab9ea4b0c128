import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.nn import functional
from torch.testing import assert_close

import keyrow as kr
from helpers import contents, dense_rows, fill, jagged, spread

ROWS = 12


def applied_gradient(module, table=None):
    """The tables' pending gradient, read off one step of SGD."""
    table = module.table if table is None else table
    before = dense_rows(table, ROWS)
    kr.optim.SGD(table, lr=1).step()
    return before - dense_rows(table, ROWS)


@given(
    dim=st.sampled_from([1, 3, 16, 17, 64, 200]),
    mode=st.sampled_from(["sum", "mean"]),
    lengths=st.lists(st.integers(0, 5), min_size=1, max_size=9),
    include_last=st.booleans(),
    weighted=st.booleans(),
    padding=st.none() | st.integers(0, ROWS - 1),
    index_type=st.sampled_from([torch.int32, torch.int64]),
)
def test_bags_match_torch(dim, mode, lengths, include_last, weighted, padding, index_type):
    weight = torch.randn(ROWS, dim, dtype=torch.float64, requires_grad=True)
    padding_key = None if padding is None else spread(torch.tensor(padding)).item()
    module = kr.nn.EmbeddingBag(dim, mode, include_last, padding_idx=padding_key)
    kept = torch.tensor([row for row in range(ROWS) if row != padding])
    module.table.set(spread(kept), weight.detach()[kept])
    rows = torch.randint(ROWS, (sum(lengths),))
    offsets = torch.tensor([0, *lengths]).cumsum(0)[: None if include_last else -1]
    ours = torch.randn(len(rows), requires_grad=True) if weighted else None
    theirs = ours.detach().double().requires_grad_() if weighted else None

    def reference(table, **options):
        return functional.embedding_bag(
            rows, table, offsets, include_last_offset=include_last, padding_idx=padding, **options
        )

    if weighted and mode == "mean":  # Torch has no weighted mean.
        counts = reference(torch.ones(ROWS, 1), mode="sum").clamp(min=1)
        expected = reference(weight, mode="sum", per_sample_weights=theirs) / counts
    else:
        expected = reference(weight, mode=mode, per_sample_weights=theirs)
    output = module(spread(rows), offsets.to(index_type), ours)
    gradient = torch.randn_like(output)
    output.backward(gradient)
    expected.backward(gradient.double())
    assert_close(output, expected.float())
    assert_close(applied_gradient(module), weight.grad.float())
    if weighted:
        assert_close(ours.grad, theirs.grad.float())


@pytest.mark.parametrize("dim", [1, 3, 17])
@pytest.mark.parametrize(
    "view",
    [
        lambda ids: ids.T,
        lambda ids: ids[::2, 1::2],
        lambda ids: ids[:1].expand(3, -1),
        lambda ids: ids[:, :1].expand(-1, 3),
        lambda ids: ids.int(),
    ],
)
@pytest.mark.parametrize(
    "loss",
    [
        lambda out: out.sum(),
        lambda out: out.sum(0).square().sum(),
        lambda out: out.sum(-1).square().sum(),
        lambda out: out.mT.contiguous().square().sum(),
        lambda out: torch.cat([out, out * 2], -1).relu_().square().sum(),
        lambda out: out.mul_(3).square().sum(),
    ],
)
def test_any_layout_of_ids_and_gradients(dim, view, loss):
    for kind, extra in (("Embedding", {}), ("EmbeddingBag", {"mode": "sum"})):
        theirs = getattr(torch.nn, kind)(ROWS, dim, **extra)
        ours = getattr(kr.nn, kind)(dim, **extra)
        ours.table.set(range(ROWS), theirs.weight)
        ids = view(torch.randint(ROWS, (4, 6)))
        assert_close(ours(ids), theirs(ids))
        loss(ours(ids)).backward()
        loss(theirs(ids)).backward()
        kr.optim.SGD(ours, lr=0.01).step()
        assert_close(ours.table.get(range(ROWS)), theirs.weight - 0.01 * theirs.weight.grad)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (2, 1, 3)])
def test_embedding_takes_any_shape(shape):
    module = kr.nn.Embedding(4)
    output = module(torch.zeros(shape, dtype=torch.int64))
    assert output.shape == (*shape, 4)
    output.sum().backward()
    kr.optim.AdamW(module).step()


def test_empty_bags_and_batches():
    module = kr.nn.EmbeddingBagCollection(
        [kr.TableConfig("a", 3, pooling="mean", init=kr.Constant(1))]
    )
    optimizer = kr.optim.SGD(module, lr=0.5)
    output = module(jagged(a=[[], [5], []])).values()
    assert output.tolist() == [[0] * 3, [1] * 3, [0] * 3]
    nothing = module(jagged(a=[])).values()
    assert nothing.shape == (0, 3)
    (output.sum() + nothing.sum()).backward()
    optimizer.step()
    assert contents(module.tables["a"]) == ([5], [[0.5] * 3])
    assert kr.nn.EmbeddingBag(2)(torch.zeros(3, 0).long()).tolist() == [[0, 0]] * 3


@pytest.mark.parametrize("weighted", [False, True])
def test_a_collection_matches_torch_table_by_table(weighted):
    configs = [
        kr.TableConfig("user", 5),
        kr.TableConfig("item", 16, features=["history", "item"]),
        kr.TableConfig("wide", 1, features=["item"]),
    ]
    module = kr.nn.EmbeddingBagCollection(configs, is_weighted=weighted)
    weights = {c.name: torch.randn(ROWS, c.dim, requires_grad=True) for c in configs}
    for name, weight in weights.items():
        fill(module.tables[name], weight)
    keys = ["item", "unused", "user", "history"]
    lengths = torch.randint(4, (4 * 7,))
    rows = torch.randint(ROWS, (int(lengths.sum()),))
    factors = torch.randn(len(rows), requires_grad=True)
    output = module(kr.KeyedJaggedTensor(keys, spread(rows), factors, lengths))

    inputs = kr.KeyedJaggedTensor(keys, rows, factors, lengths)
    expected = torch.cat(
        [
            functional.embedding_bag(
                inputs[feature].values(),
                weights[config.name],
                inputs[feature].offsets()[:-1],
                mode="sum",
                per_sample_weights=inputs[feature].weights() if weighted else None,
            )
            for config in configs
            for feature in config.feature_names
        ],
        1,
    )
    assert output.keys() == ["user", "history", "item@item", "item@wide"]
    assert output.length_per_key() == [5, 16, 16, 1]
    assert_close(output.values(), expected)
    assert_close(output["item@item"], expected[:, 21:37])
    assert_close(output.to_dict()["item@wide"], expected[:, 37:])

    gradient = torch.randn_like(expected)
    output.values().backward(gradient)
    ours, factors.grad = factors.grad, None
    expected.backward(gradient)
    assert_close(ours, factors.grad)
    for name, weight in weights.items():
        assert_close(applied_gradient(module, module.tables[name]), weight.grad)


def test_a_collection_follows_the_order_of_each_batch():
    module = kr.nn.EmbeddingBagCollection([kr.TableConfig("a", 2), kr.TableConfig("b", 2)])
    first = module(jagged(a=[[1]], b=[[2]])).values()
    assert torch.equal(module(jagged(b=[[2]], a=[[1]])).values(), first)
    with pytest.raises(KeyError, match="'b'"):
        module(jagged(a=[[3]]))
    assert module.tables["a"].keys().tolist() == [1]


IDS = torch.arange(5)


@pytest.mark.parametrize(
    ("values", "bags", "error", "message"),
    [
        (IDS, {"offsets": [0, 3, 2, 5, 5]}, ValueError, r"offsets\[2\] = 2 is less than .* 3"),
        (IDS, {"offsets": [0, 2, 4]}, ValueError, "= 4, is not the number of ids, 5"),
        (IDS, {"offsets": [0, 2, 6]}, ValueError, "= 6, is not the number of ids, 5"),
        (IDS, {"lengths": [3, 3, -1, 0]}, ValueError, r"lengths\[2\] = -1 is negative"),
        (IDS, {"lengths": [1, 1]}, ValueError, "add up to 2"),
        (IDS, {"lengths": [1, 1, 3]}, ValueError, "3 bags are not one for each of 2 keys"),
        (IDS, {"lengths": [2.0, 3.0]}, TypeError, "lengths must be int32 or int64"),
        (IDS.float(), {"lengths": [2, 3]}, TypeError, "ids must be int32 or int64, not float32"),
        (IDS[:, None], {"lengths": [2, 3]}, ValueError, "ids must be 1-D"),
    ],
)
def test_malformed_batches_change_nothing(values, bags, error, message):
    module = kr.nn.EmbeddingBagCollection([kr.TableConfig("a", 2), kr.TableConfig("b", 2)])
    bags = {name: torch.tensor(numbers) for name, numbers in bags.items()}
    with pytest.raises(error, match=message):
        module(kr.KeyedJaggedTensor(["a", "b"], values, **bags))
    assert [len(table) for table in module.tables.values()] == [0, 0]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((IDS,), ValueError, "1-D without offsets"),
        ((IDS[None], IDS[:1]), ValueError, "2-D with offsets"),
        ((IDS, torch.tensor([1, 2])), ValueError, r"offsets\[0\] = 1 must be 0"),
        ((IDS, torch.tensor([0, 6])), ValueError, "more than the number of ids"),
        ((IDS, torch.tensor([0.0])), TypeError, "offsets must be int32 or int64"),
        ((IDS, IDS[:1], torch.ones(4)), ValueError, "shape of per_sample_weights"),
        ((IDS, IDS[:1], IDS), TypeError, "weights must be floating-point"),
        (([[1, 2]],), TypeError, "must be a tensor, not list"),
        ((IDS[None].to("meta"),), ValueError, "must be on the CPU"),
    ],
)
def test_malformed_bag_arguments_change_nothing(arguments, error, message):
    module = kr.nn.EmbeddingBag(2)
    with pytest.raises(error, match=message):
        module(*arguments)
    assert len(module.table) == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_only_training_lookups_insert(dtype):
    module = kr.nn.EmbeddingBag(5, dtype=dtype, padding_idx=4)
    module(IDS[None, :2])
    known = contents(module.table)
    with torch.no_grad():
        previewed = module(IDS[None])
    only_known = module(IDS[None], insert=False)
    assert_close(only_known[0], torch.tensor(known[1]).sum(0) / 4)
    assert torch.equal(module.eval()(IDS[None]), only_known)
    frozen = module.train().requires_grad_(False)(IDS[None])
    assert torch.equal(frozen, only_known)
    assert not frozen.requires_grad
    assert contents(module.table) == known
    assert torch.equal(module.requires_grad_()(IDS[None]), previewed)
    assert len(module.table) == 4


def test_existing_rows_get_gradients_in_eval_mode():
    module = kr.nn.Embedding(1).eval()
    module.table.set([1], torch.ones(1, 1))
    module(IDS).sum().backward()
    kr.optim.SGD(module, lr=0.25).step()
    assert contents(module.table) == ([1], [[0.75]])


@pytest.mark.parametrize(
    "kind", ["torch", "lent to numpy", "lent by dlpack", "view", "from numpy", "shared"]
)
@pytest.mark.parametrize("borrows", [False, True])
def test_buffers_may_be_reused_at_once(kind, borrows, request):
    if borrows:
        request.getfixturevalue("borrowing")
    module = kr.nn.EmbeddingBag(2, "sum", init=kr.Constant(0))
    optimizer = kr.optim.SGD(module, lr=1)
    gradient = writer = torch.ones(2, 2)
    if kind == "lent to numpy":
        writer = gradient.numpy()
    elif kind == "lent by dlpack":
        writer = torch.from_dlpack(gradient)
    elif kind == "view":
        gradient = writer[:]
    elif kind == "from numpy":
        gradient = torch.from_numpy(writer := gradient.numpy().copy())
    elif kind == "shared":
        gradient.share_memory_()
    ids, offsets, weights = torch.tensor([1, 2, 2]), torch.tensor([0, 1]), torch.ones(3)
    output = module(ids, offsets, weights)
    for buffer in (ids, offsets, weights):
        buffer.zero_()
    output.backward(gradient)
    writer[:] = 99
    optimizer.step()
    assert contents(module.table) == ([1, 2], [[-1, -1], [-2, -2]])
    assert gradient.tolist() == [[99, 99]] * 2


@pytest.mark.cpu_engine
def test_a_gradient_is_held_without_a_copy_and_given_back_as_it_was(borrowing):
    module = kr.nn.Embedding(2, init=kr.Constant(0))
    optimizer = kr.optim.SGD(module, lr=1)
    gradient = torch.ones(5, 2)
    address = gradient.data_ptr()
    for _ in range(2):
        module(IDS).backward(gradient)
    assert torch._C._is_cow_tensor(gradient)
    optimizer.step()
    assert not torch._C._is_cow_tensor(gradient)
    assert gradient.data_ptr() == address
    assert gradient.resize_(50, 2).fill_(3).sum() == 300
    assert module.table.get(IDS).unique().tolist() == [-2]


def test_tensors_whose_memory_does_not_hold_their_values():
    module = kr.nn.EmbeddingBag(2, "sum", init=kr.Constant(1))
    optimizer = kr.optim.SGD(module, lr=1)
    weights = torch.ones(1, 5, requires_grad=True)
    module(IDS[None], None, weights).sgn().sum().backward()  # Its gradient is a lazy zero.
    module(IDS[None]).backward(torch.ones(1, 2)._neg_view())
    optimizer.step()
    assert (weights.grad.tolist(), module.table.get(0).tolist()) == ([[0] * 5], [2, 2])
    assert module(AsyncCollectiveTensor(IDS[None])).tolist() == [[10, 10]]
    with FakeTensorMode(), pytest.raises(TypeError, match="FakeTensor"):
        module(torch.zeros(1, 5, dtype=torch.int64))


@pytest.mark.parametrize(
    "spell",
    [
        lambda t: t.int(),
        lambda t: torch.cat([t[:1], t])[1:],
        lambda t: t.repeat_interleave(2)[::2],
        lambda t: (-t)._neg_view(),
    ],
)
def test_ids_and_offsets_are_read_in_any_layout(spell):
    weight, offsets = torch.randn(9, 2), torch.tensor([0, 1, 3])
    ids, bag = torch.tensor([4, 8, 1, 4]), kr.nn.EmbeddingBag.from_pretrained(weight)
    expected = torch.nn.functional.embedding_bag(ids, weight, offsets)
    assert torch.equal(bag(spell(ids), offsets), expected)
    assert torch.equal(bag(ids, spell(offsets)), expected)
    assert torch.equal(kr.nn.Embedding.from_pretrained(weight)(spell(ids)), weight[ids])
    assert torch.equal(
        bag(torch._efficientzerotensor(5, dtype=torch.int64)[1:], offsets)[0], weight[0]
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no jit.trace")
def test_tracing_is_refused():
    with pytest.raises(RuntimeError, match="as a constant"):
        torch.jit.trace(kr.nn.Embedding(2), IDS)


def test_padding_adds_nothing_whatever_its_weight():
    module = kr.nn.EmbeddingBag(1, "sum", init=kr.Constant(2), padding_idx=0)
    arguments = torch.tensor([[1, 0]]), None, torch.tensor([[3, -torch.inf]])
    with torch.no_grad():
        assert module(*arguments).item() == 6
    assert module(*arguments).item() == 6


def test_sequences_match_torch_table_by_table():
    configs = [
        kr.TableConfig("item", 3, features=["a", "b"]),
        kr.TableConfig("c", 17, features=["b"]),
    ]
    module = kr.nn.EmbeddingCollection(configs, need_indices=True)
    weights = {c.name: torch.randn(ROWS, c.dim, requires_grad=True) for c in configs}
    for name, weight in weights.items():
        fill(module.tables[name], weight)
    rows = jagged(b=[[4], [], [5, 4, 0]], unused=[[1], [], []], a=[[1, 2], [4], []])
    output = module(
        kr.KeyedJaggedTensor(rows.keys(), spread(rows.values()), offsets=rows.offsets())
    )
    assert list(output) == ["a", "b@item", "b@c"]
    loss = 0
    for name, feature, table in (("a", "a", "item"), ("b@item", "b", "item"), ("b@c", "b", "c")):
        expected = weights[table][rows[feature].values()]
        assert torch.equal(output[name].values(), expected)
        assert torch.equal(output[name].lengths(), rows[feature].lengths())
        assert torch.equal(output[name].weights(), spread(rows[feature].values()))
        if name != "a":  # An output may go unused.
            loss += output[name].to_padded_dense().square().sum() + expected.square().sum()
    loss.backward()
    for name, weight in weights.items():
        assert_close(applied_gradient(module, module.tables[name]), weight.grad)
    assert module(jagged(a=[], b=[]))["b@c"].values().shape == (0, 17)


def test_sequences_of_one_lookup_go_backward_one_at_a_time():
    module = kr.nn.EmbeddingCollection([kr.TableConfig(n, 1, init=kr.Constant(0)) for n in "abc"])
    module.tables["b"].requires_grad_(False)
    batch = jagged(a=[[1, 1]], b=[[2]], c=[[3]])
    output = module(batch)
    batch.lengths().zero_()
    assert [bags.lengths().tolist() for bags in output.values()] == [[2], [1], [1]]
    assert [bags.values().requires_grad for bags in output.values()] == [True, False, True]
    output["c"].values().mul_(5).sum().backward()
    output["a"].values().sum().backward()
    kr.optim.SGD(module, lr=1).step()
    assert (module.tables["a"].get(1).item(), module.tables["c"].get(3).item()) == (-2, -5)


def test_sequences_of_one_lookup_are_independent():
    configs = [kr.TableConfig(n, 1, features=["f"], init=kr.Constant(0)) for n in "abc"]
    module = kr.nn.EmbeddingCollection(configs)
    a, b, c = module(jagged(f=[[1, 1]])).values()
    c.values().register_hook(lambda gradient: gradient / 2)
    loss = (a.values() * a.lengths().add_(1)).sum() + (b.values() * b.lengths().add_(2)).sum()
    assert [bags.lengths().item() for bags in (a, b, c)] == [3, 4, 2]
    loss.backward(inputs=[a.values()])
    kr.optim.SGD(module, lr=1).step()
    assert [module.tables[name].get(1).item() for name in "bc"] == [0, 0]
    assert a.values().grad.tolist() == [[3], [3]]


def test_from_pretrained():
    dense = torch.nn.Embedding(5, 3, padding_idx=2)
    frozen = kr.nn.Embedding.from_pretrained(dense.weight, padding_idx=2)
    assert torch.equal(frozen(IDS), dense(IDS))
    assert frozen(IDS + 10).count_nonzero() == 0
    assert frozen.table.keys().tolist() == [0, 1, 3, 4]
    half = dense.weight.bfloat16()
    bag = kr.nn.EmbeddingBag.from_pretrained(half, keys=spread(IDS), freeze=False, mode="sum")
    assert_close(bag(spread(IDS)[None])[0], half.float().sum(0))
    assert (bag.table.config.dtype, bag.table.requires_grad) == (torch.bfloat16, True)
    with pytest.warns(UserWarning, match="padding_idx is not zero"):
        kr.nn.Embedding.from_pretrained(dense.weight, padding_idx=1)
    with pytest.raises(TypeError, match="always sparse"):
        kr.nn.Embedding.from_pretrained(dense.weight, sparse=True)
    for keys, message in (([1, 2, 3, 4, 1], "distinct"), ([1], "for 5 rows")):
        with pytest.raises(ValueError, match=message):
            kr.nn.Embedding.from_pretrained(dense.weight, keys=keys)


def test_outputs_that_are_kept_stay_intact():
    module = kr.nn.Embedding(64).eval()
    module.table.set(range(20), torch.arange(20.0)[:, None].expand(20, 64))
    outputs = [module(torch.full((1000,), key)) for key in range(20)]
    assert [output.unique().item() for output in outputs] == list(range(20))


def test_asking_only_for_the_weights_gradient_leaves_the_table_alone():
    module = kr.nn.EmbeddingBag(2, "sum", init=kr.Constant(1))
    weights = torch.ones(1, 5, requires_grad=True)
    [gradient] = torch.autograd.grad(module(IDS[None], None, weights).sum(), weights)
    kr.optim.SGD(module, lr=1).step()
    assert gradient.tolist() == [[2] * 5]
    assert module.table.get(IDS).unique().tolist() == [1]


def test_modules_have_no_dense_weight_and_to_sets_the_output_type():
    with torch.device("meta"):
        module = kr.nn.Embedding(2, device="meta")
    assert [(p.numel(), p.device.type) for p in module.parameters()] == [(0, "cpu")]
    assert module.to(torch.bfloat16)(IDS).dtype == torch.bfloat16
    assert module.to("cpu").table.config.dtype == torch.float32
    assert module.double()(IDS).dtype == torch.float64
    with pytest.raises(AttributeError, match="insert=False"):
        _ = module.weight
