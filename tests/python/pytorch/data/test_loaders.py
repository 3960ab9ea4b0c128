"""Generated batches, `make_loaders` and `prefetch`."""

import gc
import threading
from itertools import count, islice

import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch.utils.data import DataLoader

import keyrow as kr
from keyrow.data import RandomRecDataset, make_loaders, prefetch

pytestmark = pytest.mark.cpu_engine


def contents(batches):
    return [
        (
            b.labels.tolist(),
            b.sparse_features.values().tolist(),
            b.sparse_features.lengths().tolist(),
        )
        for b in batches
    ]


def samples(batches, names):
    return [
        row
        for b in batches
        for row in zip(
            b.labels.tolist(),
            *([bag.tolist() for bag in b.sparse_features[n].to_dense()] for n in names),
            strict=True,
        )
        if len(b.labels)
    ]


def generated(batch_size=10, batch_num=7, **options):
    return RandomRecDataset(
        batch_size, batch_num, [["C1"], ["C2", "C3"]], [5, 1000, 2**63 - 1], **options
    )


@pytest.fixture(params=["log", "binary", "generated"])
def source(request, keyrow, log):
    if request.param == "binary":
        keyrow("convert", log, "--out", log.with_name("binary"))
    return {
        "log": log,
        "binary": log.with_name("binary"),
        "generated": generated(100, 8, bag_lengths=(0, 3), dense_features=2),
    }[request.param]


def test_a_batch_depends_only_on_the_seed_the_rank_and_its_number():
    state = torch.get_rng_state()
    batches = contents(dataset := generated())
    assert (
        batches
        == contents(dataset)
        == contents(generated(batch_num=9))[:7]
        == contents(dataset[i] for i in range(7))
    )
    assert (
        len(
            {str(b) for b in [*batches, *contents(generated(seed=1)), *contents(generated(rank=1))]}
        )
        == 21
    )
    assert torch.equal(state, torch.get_rng_state())
    with pytest.raises(ValueError, match="one bound for each"):
        RandomRecDataset(1, 1, ["a", "b"], [5])


def test_bounds_lengths_and_skew():
    [batch] = generated(20_000, 1, bag_lengths=(0, 4), dense_features=3)
    assert batch.sparse_features["C1"].values().bincount().float().div(
        8000
    ).tolist() == pytest.approx([1] * 5, abs=0.06)
    assert batch.sparse_features.lengths().unique().tolist() == [0, 1, 2, 3, 4]
    assert batch.dense_features.shape == (20_000, 3)
    for skew in (0.5, 1, 1.5):
        [batch] = generated(100_000, 1, skew=skew)
        counts = batch.sparse_features["C2"].values().bincount()
        assert len(counts) <= 1000
        assert counts[9:19].sum() / counts[99:199].sum() == pytest.approx(10 ** (skew - 1), rel=0.1)


def test_generated_labels_can_be_learnt():
    train, test = make_loaders(
        RandomRecDataset(256, 60, ["a", "b"], [50, 50], dense_features=2), test_batch_size=4000
    )
    model = kr.models.DeepFM([kr.TableConfig(name, 4) for name in "ab"], 2, top=())
    optimizer = kr.optim.Combined(
        kr.optim.Adam(model, lr=0.05), torch.optim.Adam(model.parameters())
    )
    for batch in train:
        torch.nn.functional.binary_cross_entropy_with_logits(model(batch), batch.labels).backward()
        optimizer.step()
        optimizer.zero_grad()
    [batch] = test
    assert roc_auc_score(batch.labels, model(batch).detach()) > 0.75


def test_ranks_share_out_samples_or_features(source):
    names = ["C1", "C2", "C3"]
    whole, test = make_loaders(source, 133, test_batch_size=64, shuffle=True)
    assert (len(whole), len(test)) == (7, 4)
    batches = list(whole)
    assert contents(whole) != contents(batches)
    shares = [
        list(make_loaders(source, 133, shuffle=True, rank=r, world_size=3)[0]) for r in range(3)
    ]
    in_turn = [batch for own in zip(*shares, strict=True) for batch in own]
    assert samples(in_turn, names) == samples(batches, names)

    features = batches[0].sparse_features.keys()
    mapping = kr.distributed.device_mapping(range(len(features)), 5)
    for rank, own in enumerate(mapping["embedding"]):
        mine, own = (
            list(make_loaders(source, 133, shuffle=True, device_mapping=mapping, rank=rank)[0]),
            [features[i] for i in own],
        )
        assert (mine[0].sparse_features.keys(), mine[0].dense_features is None) == (own, rank > 0)
        assert samples(mine, own) == samples(batches, own)


def test_workers_and_abandoned_epochs(source):
    threads = threading.active_count()
    for loader in (make_loaders(source, 100, shuffle=True)[0], generated()):
        expected = contents(loader)
        for wrap in (
            lambda own: DataLoader(own, None, num_workers=2),
            prefetch,
            lambda own: prefetch(DataLoader(own, None, num_workers=2), "cpu"),
        ):
            wrapped = wrap(loader)
            for taken in (1, None):
                loader.set_epoch(0)
                assert contents(islice(wrapped, taken)) == expected[:taken]
    gc.collect()
    assert not [thread for thread in threading.enumerate()[threads:] if "keyrow" in thread.name]


def test_generated_batches_can_be_kept():
    train, test = make_loaders(generated(), keep_on_device=True, shuffle=True)
    first, second = list(train), list(train)
    assert first != second
    assert set(first) == set(second)
    assert not set(map(str, contents(first))) & set(map(str, contents(test)))


def test_prefetch_passes_errors_on_in_turn_and_closes_its_source():
    def failing():
        yield {"x": [torch.ones(1)], "text": "a"}
        raise KeyError("broken")

    batches = iter(prefetch(failing(), "meta"))
    assert next(batches)["x"][0].is_meta
    with pytest.raises(KeyError, match="broken"):
        next(batches)

    made = []

    def endless():
        try:
            for number in count():
                made.append(number)
                yield number
        finally:
            made.append("closed")

    assert list(islice(prefetch(endless(), depth=2), 3)) == [0, 1, 2]
    assert made[-1] == "closed"
    assert len(made) <= 8


@pytest.mark.parametrize("kind", ["log", "binary", "generated"])
def test_a_loader_resumes_where_its_prefetcher_was(keyrow, log, tmp_path, kind):
    keyrow("convert", log, "--out", tmp_path / "binary")
    generated = kr.data.RandomRecDataset(90, 9, ["a"], [1000])
    source = {"log": log, "binary": tmp_path / "binary", "generated": generated}[kind]

    def make():
        (loader := kr.data.make_loaders(source, 90, shuffle=True)[0]).set_epoch(2)
        return loader

    def ids(batches):
        return [batch.sparse_features.values().tolist() for batch in batches]

    for taken in range(10):
        first = kr.data.prefetch(make())
        before = ids(islice(first, taken))
        (second := kr.data.make_loaders(source, 90, shuffle=True)[0]).load_state_dict(
            first.state_dict()
        )
        assert before + ids(second) == ids(make())


def test_make_loaders_can_drop_the_short_training_batch(log):
    train, test = kr.data.make_loaders(log, 300, drop_last_batch=True)
    assert ([len(b.labels) for b in (*train, *test)], len(train)) == ([300, 300, 201], 2)
