"""`count_parameters` against torch's count for a model with dense tables of the same rows."""

import pytest
import torch

import keyrow as kr
from ranks import on_ranks

IDS = torch.tensor([3, -1, 3, 2**60, 8])


def model_of(table):
    layer = torch.nn.Linear(4, 2)
    return torch.nn.ModuleList([table, layer, torch.nn.BatchNorm1d(2), torch.nn.Sequential(table)])


@pytest.mark.parametrize("frozen", [None, 0, 1])
def test_it_counts_as_torch_does_for_dense_tables(frozen):
    model, twin = model_of(kr.nn.Embedding(4)), model_of(torch.nn.Embedding(4, 4))
    kr.optim.Adam(model)
    model[0](IDS)
    for one in (model, twin) if frozen is not None else ():
        one[frozen].requires_grad_(False)
    total = kr.count_parameters(model)
    assert (type(total), total) == (int, sum(p.numel() for p in twin.parameters()))
    trainable = sum(p.numel() for p in twin.parameters() if p.requires_grad)
    assert kr.count_parameters(model, trainable_only=True) == trainable
    assert kr.count_parameters(twin) == total


def test_only_rows_that_exist_count():
    module = kr.nn.Embedding(4, min_count=2, padding_idx=8, dtype=torch.bfloat16)
    optimizer = kr.optim.SGD(module)
    assert kr.count_parameters(module) == 0
    module(IDS).sum().backward()
    optimizer.step()
    assert kr.count_parameters(module) == 4  # Only the key 3 has occurred twice.


def test_it_takes_a_module():
    with pytest.raises(TypeError, match="must be a module, not generator"):
        kr.count_parameters(kr.nn.Embedding(1).parameters())


def _sharded(rank, size):
    modules = [kr.nn.Embedding(dim) for dim in (1, 10, 100)]
    kr.distributed.shard(modules[0], "rows")
    kr.distributed.shard(modules[1], "tables")
    for module in modules:
        module(IDS)
    modules[1].requires_grad_(False)
    model = torch.nn.ModuleList(modules)
    return kr.count_parameters(model), kr.count_parameters(model, trainable_only=True)


@pytest.mark.cpu_engine
def test_sharded_tables_count_over_all_ranks():
    assert on_ranks(2, _sharded) == [(444, 404)] * 2
