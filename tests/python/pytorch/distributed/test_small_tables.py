"""Tables that are small for a lookup are replicated, and no result shows it."""

from unittest import mock

import pytest
import torch

import keyrow as kr
from keyrow._torch.distributed.table_wise import TableRequest
from keyrow.distributed import shard
from ranks import on_ranks
from sharded import assert_same, own_part

pytestmark = pytest.mark.cpu_engine
NAMES = ["tiny", "also_tiny", "growing", "large", "lopsided"]
SAMPLES = 250


def _model():
    options = {"init": kr.Normal(0, 0.3), "seed": 1, "padding_idx": 1}
    tables = [
        kr.TableConfig("tiny", 3, features=NAMES[:2], pooling="mean", min_count=70, **options),
        kr.TableConfig("large", 8, **options),
        kr.TableConfig("growing", 16, max_rows=200, eviction="lfu", **options),
        kr.TableConfig("lopsided", 5, ttl_steps=2, **options),
    ]
    return kr.nn.EmbeddingBagCollection(tables, is_weighted=True)


def _batch(step, samples):
    """`growing` has many keys in steps 2 and 3, and `lopsided` has them in the last samples."""
    generator = torch.Generator().manual_seed(step)
    lengths = torch.randint(4, (len(NAMES), SAMPLES), generator=generator)
    sizes = torch.tensor([9, 9, 400 if step in (2, 3) else 6, 400, 4])[:, None].repeat(1, SAMPLES)
    sizes[-1, -70:] = 400
    ids = (torch.rand(len(NAMES), SAMPLES, 3, generator=generator) * sizes[..., None]).long()
    weights = torch.rand(ids.shape, generator=generator)
    kept = (torch.arange(3) < lengths[..., None])[:, samples]
    return kr.KeyedJaggedTensor(
        NAMES,
        ids[:, samples][kept],
        weights[:, samples][kept],
        lengths=lengths[:, samples].flatten(),
    )


def _train(model, optimizer, steps, rank=0, size=1):
    for step in steps:
        output = model(_batch(step, own_part(list(range(SAMPLES)), rank, size))).values()
        ((output.tanh() - 0.5).square().sum() * size / SAMPLES).backward()
        kr.clip_grad_norm_(model, 0.3)
        optimizer.step()


def _with_optimizer(model):
    return model, kr.optim.Adam(model, lr=0.02, eps=1e-3)


def _trains(rank, size, folder):
    whole = _with_optimizer(_model())
    _train(*whole, range(6))
    for replicates in (False, True):
        parts = _with_optimizer(shard(_model(), "tables", replicate_small=replicates))
        with mock.patch.object(
            TableRequest, "__init__", autospec=True, side_effect=TableRequest.__init__
        ) as spy:
            _train(*parts, range(6), rank, size)
            parts[0].eval()(_batch(0, list(range(SAMPLES))))
        pooled = [
            sorted(NAMES[p] for positions in call.args[2].positions for p in positions)
            for call in spy.call_args_list
        ]
        few, more, every = ["large", "lopsided"], ["growing", "large", "lopsided"], sorted(NAMES)
        assert pooled == ([few, few, more, more, few, few, every] if replicates else [every] * 7)
        assert_same(parts, whole)
    kr.save(folder, *parts)
    loaded = _with_optimizer(shard(_model(), dict.fromkeys(parts[0].tables, size - 1)))
    kr.load(folder, *loaded)
    _train(*loaded, range(6, 8), rank, size)
    _train(*whole, range(6, 8))
    assert_same(loaded, whole)


@pytest.mark.parametrize("size", [2, 3])
def test_a_table_is_replicated_while_all_ranks_have_few_keys_in_it(size, tmp_path):
    on_ranks(size, _trains, tmp_path / "run")
    kr.load(tmp_path / "run", model := _model())
    assert len(model.tables["growing"]) == 200
