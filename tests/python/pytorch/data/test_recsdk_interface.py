"""`RandomRecDataset` as the users of RecSDK call it."""

import pytest
import torch
from torch.utils.data import DataLoader

from keyrow.data import RandomRecDataset, make_loaders

pytestmark = pytest.mark.cpu_engine

ARGUMENTS = 50, 4, [["phone", "clothes"], ["user"]], [3, 5, 1000]


def contents(batches):
    return [(batch.sparse_features.values().tolist(), batch.labels.tolist()) for batch in batches]


def test_its_attributes():
    dataset = RandomRecDataset(*ARGUMENTS)
    assert (dataset.names, dataset.id_ranges) == (["phone", "clothes", "user"], [3, 5, 1000])
    expected = contents(DataLoader(dataset, batch_size=None))
    assert (len(dataset.data), contents(dataset.data)) == (4, expected)
    assert contents([dataset.data[-1], *dataset.data[:3:2]]) == [expected[i] for i in (3, 0, 2)]
    endless = RandomRecDataset(50, 10**15, *ARGUMENTS[2:]).data
    assert (len(endless), contents(endless[:4])) == (10**15, expected)


def test_generating_one_more_batch():
    dataset, state = RandomRecDataset(*ARGUMENTS), torch.get_rng_state()
    before = contents(dataset)
    extra = [dataset.generate_one_batch(50), dataset.generate_one_batch(batch_size=50)]
    assert len(set(map(str, before + contents(extra)))) == 6
    assert contents(dataset) == before
    assert contents([RandomRecDataset(*ARGUMENTS).generate_one_batch(50)]) == contents(extra[:1])
    assert torch.equal(state, torch.get_rng_state())
    batch = dataset.generate_one_batch(300)
    assert (batch.sparse_features.keys(), batch.labels.shape) == (dataset.names, (300,))
    assert batch.sparse_features["clothes"].values().unique().tolist() == list(range(5))
    with pytest.raises(ValueError, match="2\\^31 ids"):
        dataset.generate_one_batch(2**30)


def test_integer_labels_suit_cross_entropy():
    dataset = RandomRecDataset(*ARGUMENTS, label_dtype=torch.int64)
    assert contents(dataset) == contents(RandomRecDataset(*ARGUMENTS))
    train, test = make_loaders(dataset)
    for batch in (*dataset, dataset.data[0], dataset.generate_one_batch(50), *train, *test):
        loss = torch.nn.functional.cross_entropy(torch.zeros(50, 2), batch.labels)
        assert loss.exp().item() == pytest.approx(2)
    with pytest.raises(TypeError, match="label_dtype must be"):
        RandomRecDataset(*ARGUMENTS, label_dtype="int64")


def test_a_subclass_or_an_assignment_decides_the_batches():
    class AllClicks(RandomRecDataset):
        def generate_one_batch(self, batch_size):
            batch = super().generate_one_batch(batch_size)
            batch.labels = torch.ones(batch_size)
            return batch

    dataset = AllClicks(*ARGUMENTS)
    assert [batch.labels.sum().item() for batch in dataset] == [50] * 4
    dataset.data = dataset.data[:1] * 2
    assert (len(dataset), list(dataset)) == (2, dataset.data)
    with pytest.raises(ValueError, match="batches were replaced"):
        make_loaders(dataset)
