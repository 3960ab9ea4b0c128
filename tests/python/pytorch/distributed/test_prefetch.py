"""Ids that are sent ahead are used when they fit, and never change a result."""

import itertools
import re
from unittest import mock

import pytest
import torch

import keyrow as kr
from helpers import ROOT
from keyrow._torch.distributed.module import ModuleShards
from keyrow._torch.nn.module import tables_in
from keyrow.distributed import prefetch, shard
from ranks import on_ranks
from sharded import FEATURES, batch_of, loss_of, model_of, optimizer_of, own_part, samples_of

pytestmark = pytest.mark.cpu_engine


def _spy():
    return mock.patch.object(
        ModuleShards, "_send_ids", autospec=True, side_effect=ModuleShards._send_ids
    )


def _late_lookups(spy):
    """The collections whose lookups have had to send their own ids."""
    names = [call.args[1] for call in spy.call_args_list if "prefetch" not in call.args[1]]
    return [path for name in names for path in ("bags", "sequences") if repr(path) in name]


def _gives_the_same_bits(rank, size, placement):
    def batch_at(step):
        return batch_of(own_part(samples_of(step) * (1 + step % 3 * 20), rank, size))

    states = []
    for ahead in (None, "before the forward pass", "after it"):
        model = shard(model_of(min_count=2, ttl_steps=3), placement)
        optimizer = optimizer_of(model)
        with _spy() as spy:
            for step in range(7):
                coming = batch_at(step + 1)[0]
                for module in [model.bags, model.sequences] * (ahead == "before the forward pass"):
                    prefetch(module, coming)
                loss = loss_of(model, batch_at(step), 100)
                for module in [model.bags, model.sequences] * (ahead == "after it"):
                    prefetch(module, coming)
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
        assert _late_lookups(spy) == ["sequences", "bags"] * (1 if ahead else 7)
        states.append([table._state() for table in tables_in(model)])
    for state in states[1:]:
        torch.testing.assert_close(state, states[0], atol=0, rtol=0)


def _falls_back(rank, size, placement):
    model, whole = shard(model_of(), placement), model_of()
    batch = batch_of(samples_of(0))[0]
    prefetch(model.bags, batch)
    assert sum(map(len, tables_in(model))) == 0
    batch.values().numpy()[0] += rank == 1  # As a loader that fills its buffer again.
    with _spy() as spy:
        torch.testing.assert_close(model.bags(batch).values(), whole.bags(batch).values())
    assert _late_lookups(spy) == ["bags"]

    prefetch(model.bags, batch)
    other = batch_of(samples_of(2))[0]
    with _spy() as spy:
        for given, training in ((other, False), (batch, True), (batch, True)):
            outputs = [m.train(training).bags(given).values() for m in (model, whole)]
            assert outputs[0].shape == outputs[1].shape
    torch.testing.assert_close(*outputs)
    assert _late_lookups(spy) == ["bags"] * 2

    broken = kr.KeyedJaggedTensor(FEATURES, batch.values()[rank:], lengths=batch.lengths())
    with pytest.raises(ValueError, match="the lengths add up to"):
        prefetch(model.bags, broken)
    with pytest.raises(RuntimeError, match=r"rank 0 is in the prefetch of .* rank 1 in a training"):
        model.bags(batch) if rank else prefetch(model.bags, batch)
    torch.testing.assert_close(model.bags(batch).values(), whole.bags(batch).values())


def _weighs(rank, size, placement):
    def collection():
        return kr.nn.EmbeddingBagCollection([kr.TableConfig("a", 4, seed=0)], is_weighted=True)

    module, whole = shard(collection(), placement), collection()
    for learns, factor in ((False, 1), (False, 2), (True, 1)):
        weights = torch.tensor([1.0, 2, 3], requires_grad=learns)
        batches = [
            kr.KeyedJaggedTensor(["a"], torch.arange(3), w, lengths=torch.tensor([2, 1]))
            for w in (weights * 1, weights * factor)
        ]
        prefetch(module, batches[0])
        outputs = [m(batches[1]).values() for m in (module, whole)]
        torch.testing.assert_close(*outputs)
    gradients = [torch.autograd.grad(o.sum(), weights, retain_graph=True) for o in outputs]
    torch.testing.assert_close(*gradients)


def _follows_the_docs(rank, size, placement):
    model = kr.models.DLRM([kr.TableConfig("user", 2)], 0, top=[2])
    optimizer = kr.optim.SGD(shard(model, placement))
    batches = [kr.Batch(batch_of(samples_of(step))[0], None) for step in range(3)]
    names = {"itertools": itertools, "kr": kr, "loss": lambda pooled, _: pooled.values().sum()}
    code = re.search(r"```py\n(.*?)```", (ROOT / "docs/distributed.md").read_text(), re.DOTALL)
    with _spy() as spy:
        exec(code[1], names | {"model": model, "optimizer": optimizer, "batches": batches})
    assert ["prefetch" in call.args[1] for call in spy.call_args_list] == [False, True, True]


def _prefetches(rank, size):
    for placement in ("rows", "tables"):
        for check in (_gives_the_same_bits, _falls_back, _weighs, _follows_the_docs):
            check(rank, size, placement)


def test_prefetched_ids_are_used_if_they_fit_on_all_ranks():
    on_ranks(3, _prefetches, timeout=20)


def test_it_takes_any_collection_and_nothing_else():
    model, batch = model_of(), batch_of(samples_of(0))[0]
    prefetch(model.bags, batch)
    assert sum(map(len, tables_in(model))) == 0
    with pytest.raises(TypeError, match="not Embedding"):
        prefetch(model.grid, batch)
