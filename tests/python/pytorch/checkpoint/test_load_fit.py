"""A load into a model that is not the saved one: other outputs, or room for fewer rows."""

import io
import random
import warnings
from functools import partial

import numpy as np
import pytest
import safetensors.torch
import torch

import keyrow as kr
from helpers import FIXTURES, jagged

RELEASE = FIXTURES / "release-370e650"


def dlrm(order="abc", **changes):
    options = {"a": {}, "b": {"features": ["x", "y"]}, "c": {}} | changes
    return kr.models.DLRM([kr.TableConfig(name, 4, **options[name]) for name in order], top=(4,))


def bags(weighted):
    return kr.nn.EmbeddingBagCollection([kr.TableConfig("a", 4)], is_weighted=weighted)


def through_a_file(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize(
    ("saved", "other", "module", "difference"),
    [
        (dlrm, lambda: dlrm("cab"), "sparse", "sum of 'a' was saved where this has the sum of 'c'"),
        (dlrm, lambda: dlrm(c={"pooling": "mean"}), "sparse", "this has the mean of 'c'"),
        (dlrm, lambda: dlrm(b={"features": ["y", "x"]}), "sparse", "has the sum of 'y' in 'b'"),
        (
            dlrm,
            lambda: dlrm(a={"features": ["c"]}, c={"features": ["a"]}),
            "sparse",
            "has the sum of 'c' in 'a'",
        ),
        (lambda: bags(False), lambda: bags(True), "", "has the weighted sum"),
        (lambda: kr.nn.EmbeddingBag(4, "sum"), lambda: kr.nn.EmbeddingBag(4), "", "has the mean"),
    ],
)
def test_another_order_or_pooling_is_refused(tmp_path, saved, other, module, difference):
    saved, other = saved(), other()
    kr.save(tmp_path, saved)
    before = {name: value.clone() for name, value in other.state_dict().items()}
    with pytest.raises(ValueError, match=difference):
        kr.load(tmp_path, other)
    torch.testing.assert_close(dict(other.state_dict()), before, atol=0, rtol=0)
    assert kr.load(tmp_path, other, strict=False).missing == [f"outputs:{module}"]

    state = through_a_file(saved.state_dict())
    with pytest.raises(RuntimeError, match=difference):
        other.load_state_dict(state)
    [missing] = other.load_state_dict(state, strict=False).missing_keys
    assert missing.startswith(f"outputs:{module} ")


def test_a_renamed_feature_and_a_sorted_state_dict_give_the_same_scores(tmp_path):
    def scores(model, name):
        features = jagged(a=[[1]], x=[[2, 3]], c=[[5]], **{name: [[4]]})
        return model(kr.Batch(features, torch.zeros(1))).tolist()

    expected = scores(saved := dlrm("cab"), "y")
    kr.save(tmp_path, saved)
    first, second = (dlrm("cab", b={"features": ["x", "z"]}).eval() for _ in range(2))
    kr.load(tmp_path, first)
    second.load_state_dict(dict(sorted(saved.state_dict().items())))
    assert scores(first, "z") == scores(second, "z") == expected


def test_the_order_of_tables_is_checked_in_a_dict_that_was_rebuilt():
    wrapped = torch.nn.DataParallel(dlrm("abc")).state_dict()
    state = {name.removeprefix("module."): value for name, value in wrapped.items()}
    dlrm("abc").load_state_dict(state)
    with pytest.raises(RuntimeError, match="table 'a' was saved where this has 'c'"):
        dlrm("cab").load_state_dict(state)


def test_a_state_dict_loads_with_its_entries_in_any_order():
    model, draw = dlrm("cab"), random.Random(0)
    entries = list(model.state_dict().items())
    for _ in range(300):
        draw.shuffle(entries)
        assert model.load_state_dict(dict(entries)).missing_keys == []


def test_a_state_dict_loads_from_safetensors():
    saved, other = dlrm("cab"), dlrm("cab")
    saved.sparse.tables["a"].set([5], torch.ones(1, saved.sparse.tables["a"].dim))
    other.load_state_dict(safetensors.torch.load(safetensors.torch.save(saved.state_dict())))
    assert other.sparse.tables["a"].keys().tolist() == [5]


def test_the_order_of_tables_is_checked_in_what_an_earlier_release_stored():
    tables = [kr.TableConfig("b", 4, pooling="mean"), kr.TableConfig("a", 4)]
    model = kr.models.DeepFM(tables, 2, bottom=(4,), top=(8,))
    with pytest.raises(ValueError, match="table 'a' was saved where this has 'b'"):
        kr.load(RELEASE / "deepfm-checkpoint", model)
    with pytest.raises(RuntimeError, match="table 'a' was saved where this has 'b'"):
        model.load_state_dict(torch.load(RELEASE / "deepfm-state.pt", weights_only=True)[0])


def test_rows_beyond_max_rows_are_counted_and_warned_of(tmp_path):
    saved = kr.nn.Embedding.from_pretrained(torch.rand(100, 2), freeze=False)
    kr.save(tmp_path, saved)
    first, second = (kr.nn.Embedding(2, max_rows=30) for _ in range(2))
    with pytest.warns(UserWarning, match="evicts 70 loaded rows: 70 of 'table'"):
        assert kr.load(tmp_path, first).excess_rows == {"table": 70}
    with pytest.warns(UserWarning, match="evicts 70 loaded rows: 70 of 'table'"):
        second.load_state_dict(saved.state_dict())
    for module in (first, second):
        kr.optim.SGD(module).step()
        assert module.table.stats()["evictions"] == 70
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert kr.load(tmp_path, kr.nn.Embedding(2, max_rows=100)).excess_rows == {}


def trained_on_skewed_keys(rule, **options):
    """With the keys in the order of their uses, the busiest first."""
    generator = np.random.default_rng(0)
    keys = generator.permutation(3000)[(generator.zipf(1.1, (40, 500)) - 1) % 3000]
    optimizer = rule(module := kr.nn.Embedding(4, **options))
    for batch in torch.from_numpy(keys):
        module(batch).backward(torch.randn(500, 4))
        optimizer.step()
    return module, optimizer, np.argsort(-np.bincount(keys.ravel()))


@pytest.mark.parametrize("eviction", ["lfu", "lru"])
@pytest.mark.parametrize(
    "rule", [kr.optim.RowwiseAdagrad, kr.optim.Adagrad, kr.optim.AdamW, kr.optim.FTRL]
)
def test_the_busiest_rows_stay_although_the_saved_table_counted_nothing(tmp_path, rule, eviction):
    module, optimizer, busiest = trained_on_skewed_keys(rule)
    kr.save(tmp_path, module, optimizer)
    capped = kr.nn.Embedding(4, max_rows=600, eviction=eviction)
    other = kr.optim.SGD(capped)
    with pytest.warns(UserWarning, match="evicts"):
        kr.load(tmp_path, capped)
    capped(torch.arange(5000, 5200)).sum().backward()
    other.step()
    assert len(capped.table) == 600
    assert capped.table.contains(busiest[:50]).all()


@pytest.mark.parametrize("options", [{"max_rows": 5000}, {"ttl_steps": 99}])
def test_lfu_goes_by_the_counts_of_a_saved_table_that_evicted_by_age(tmp_path, options):
    module, _, busiest = trained_on_skewed_keys(kr.optim.SGD, **options)
    kr.save(tmp_path, module)
    capped = kr.nn.Embedding(4, max_rows=600, eviction="lfu")
    with pytest.warns(UserWarning, match="evicts"):
        kr.load(tmp_path, capped)
    kr.optim.SGD(capped).step()
    assert capped.table.contains(busiest[:400]).all()


@pytest.mark.parametrize("options", [{}, {"ttl_steps": 50}, {"dtype": torch.float16}])
def test_lru_keeps_the_rows_that_sgd_has_moved_most(tmp_path, options):
    module, optimizer, _ = trained_on_skewed_keys(partial(kr.optim.SGD, lr=1))
    kr.save(tmp_path, module, optimizer)
    keys = module.table.keys()
    capped = kr.nn.Embedding(4, max_rows=600, **options)
    with pytest.warns(UserWarning, match="evicts"):
        kr.load(tmp_path, capped)
    kr.optim.SGD(capped).step()
    assert len(capped.table) == 600
    assert capped.table.contains(keys[module.table.get(keys).norm(dim=1).topk(400).indices]).all()


def test_lfu_refuses_to_choose_among_rows_of_which_nothing_is_known(tmp_path):
    module, optimizer, _ = trained_on_skewed_keys(kr.optim.SGD)
    kr.save(tmp_path, module, optimizer)
    capped = kr.nn.Embedding(4, max_rows=600, eviction="lfu")
    with pytest.raises(ValueError, match="which are the busiest; raise"):
        kr.load(tmp_path, capped)
    with pytest.raises(ValueError, match="which are the busiest; raise"):
        capped.load_state_dict(module.state_dict())
    assert len(capped.table) == 0


@pytest.mark.parametrize("saved", [torch.float32, torch.bfloat16])
def test_rows_that_overflow_the_tables_dtype_are_refused(tmp_path, saved):
    wide, narrow = (kr.nn.Embedding(2, dtype=dtype) for dtype in (saved, torch.float16))
    narrow.table.set(torch.tensor([1]), torch.ones(1, 2))
    wide.table.set(torch.tensor([5, 7]), torch.tensor([[1, 2], [3, 2.0**20]]))
    kr.save(tmp_path, wide)
    with pytest.raises(ValueError, match="for key 7, which overflows"):
        kr.load(tmp_path, narrow)
    assert narrow.table.keys().tolist() == [1]
    wide.table.set(torch.tensor([7]), torch.tensor([[3, 2.0**15]]))
    kr.save(tmp_path, wide)
    kr.load(tmp_path, narrow)
    assert narrow.table.get(torch.tensor([7])).tolist() == [[3, 2**15]]
