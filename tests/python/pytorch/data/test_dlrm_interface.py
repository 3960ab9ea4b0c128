"""Programs as the users of NVIDIA's DLRM write them, with only the import changed."""

import functools
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, RandomSampler

from keyrow.data import (
    DatasetFactory,
    FeatureSpec,
    ParametricDataset,
    ParametricDatasetFactory,
    RandomDistributedSampler,
    RandomRecDataset,
    SyntheticDataset,
    SyntheticGpuDatasetFactory,
    collate_split_tensors,
    create_dataset_factory,
    prefetch,
)
from ranks import on_ranks

pytestmark = pytest.mark.cpu_engine

ROWS = 23
NUMERICAL = torch.arange(ROWS * 2.0).view(ROWS, 2) / 4
CATEGORICAL = torch.stack([torch.arange(ROWS), 1000 - torch.arange(ROWS)], 1)
LABELS = (torch.arange(ROWS) % 3 == 0).float()


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


def flags(**changes):
    defaults = {
        "dataset_type": "parametric",
        "batch_size": 5,
        "test_batch_size": 10,
        "base_device": "cpu",
        "shuffle_batch_order": False,
        "synthetic_dataset_num_entries": ROWS,
    }
    return SimpleNamespace(**defaults | changes)


def concatenated(loader):
    columns = zip(*loader, strict=True)
    return [None if tensors[0] is None else torch.cat(tensors) for tensors in columns]


@pytest.fixture
def spec(tmp_path):
    for folder in (tmp_path / "train", tmp_path / "test"):
        folder.mkdir()
        NUMERICAL.numpy().astype(np.float16).tofile(folder / "numerical.bin")
        LABELS.numpy().astype(bool).tofile(folder / "label.bin")
        CATEGORICAL[:, 0].numpy().astype(np.int8).tofile(folder / "cat_0.bin")
        CATEGORICAL[:, 1].numpy().astype(np.int16).tofile(folder / "cat_1.bin")
    return FeatureSpec.default(["x", "y"], {"a": 30, "b": 2000}, base_directory=tmp_path)


def test_a_parametric_dataset_takes_their_arguments_and_its_batches_unpack(spec):
    by_keyword = ParametricDataset(
        feature_spec=spec,
        mapping="train",
        batch_size=5,
        numerical_features_enabled=True,
        categorical_features_to_read=["b", "a"],
        prefetch_depth=0,
    )
    assert_equal(concatenated(by_keyword), [NUMERICAL, CATEGORICAL.flip(1), LABELS])
    by_position = ParametricDataset(spec, "test", 5, False, ["b"], 10, True)
    assert_equal(concatenated(by_position), [None, CATEGORICAL[:20, 1:], LABELS[:20]])
    assert len(ParametricDataset(spec, "train")) == ROWS

    batch = ParametricDataset(spec=spec, mapping="train", batch_size=5)[1]
    assert_equal([len(batch), batch[-1], batch[1]], [3, batch.labels, CATEGORICAL[5:10]])
    for copy in (batch.to("cpu"), pickle.loads(pickle.dumps(batch)), *prefetch([batch], "cpu")):
        assert_equal(tuple(copy), tuple(batch))
    with pytest.raises(TypeError, match="either feature_spec or spec"):
        ParametricDataset(spec, "train", spec=spec)


def test_the_parametric_factory(spec):
    factory = ParametricDatasetFactory(
        flags=flags(),
        feature_spec=spec,
        numerical_features_enabled=True,
        categorical_features_to_read=[],
    )
    train, test = factory.create_datasets()
    assert (len(train), len(test)) == (5, 3)
    loader = factory.create_data_loader(test, collate_fn=factory.create_collate_fn())
    assert_equal(concatenated(loader), [NUMERICAL, None, LABELS])
    assert type(create_dataset_factory(flags(), spec)) is ParametricDatasetFactory


def test_a_factory_of_the_users(spec):
    class HalfFactory(DatasetFactory):
        def create_collate_fn(self):
            return functools.partial(
                collate_split_tensors,
                device=self._flags.base_device,
                orig_stream=None,
                numerical_type=torch.float16,
            )

        def create_datasets(self):
            names = spec.cat_positions_to_names(self._device_mapping["embedding"][0])
            train = ParametricDataset(spec, "train", self._flags.batch_size, True, names)
            return train, [(NUMERICAL, None, LABELS)]

    factory = HalfFactory(flags(), {"embedding": [[1]]})
    train, test = factory.create_datasets()
    collate = factory.create_collate_fn()
    torch.manual_seed(0)
    batches = list(factory.create_data_loader(train, collate, factory.create_sampler(train)))
    torch.manual_seed(0)
    order = list(DataLoader(range(5), None, sampler=RandomSampler(range(5))))
    assert order != sorted(order)
    rows = torch.cat([torch.arange(ROWS).split(5)[i] for i in order])
    assert_equal(
        concatenated(batches), [NUMERICAL[rows].half(), CATEGORICAL[rows, 1:], LABELS[rows]]
    )
    assert_equal(
        list(factory.create_data_loader(test, collate)), [(NUMERICAL.half(), None, LABELS)]
    )
    for method in (DatasetFactory(flags()).create_datasets, DatasetFactory(None).create_collate_fn):
        with pytest.raises(NotImplementedError, match=method.__name__):
            method()


def test_collating_moves_the_tensors_and_refuses_bags():
    moved = collate_split_tensors((NUMERICAL.half(), CATEGORICAL, LABELS), "meta", None)
    assert [tensor.dtype for tensor in moved] == [torch.float32, torch.int64, torch.float32]
    assert all(tensor.is_meta for tensor in moved)
    with pytest.raises(ValueError, match="exactly one id"):
        collate_split_tensors(RandomRecDataset(4, 1, ["a"], [9], bag_lengths=2)[0], "cpu", None)


def test_a_synthetic_dataset_in_every_calling_form():
    dataset = SyntheticDataset(
        num_entries=1001, batch_size=500, numerical_features=3, categorical_feature_sizes=[2, 7]
    )
    batches = [batch.to("cpu") for batch in dataset]
    assert len(dataset) == len(batches) == 3
    numerical, categorical, labels = batches[2]
    assert (numerical.shape, numerical.dtype) == ((500, 3), torch.float32)
    assert [ids.unique().tolist() for ids in categorical.T] == [[0, 1], list(range(7))]
    assert_equal(labels.unique(), torch.tensor([0.0, 1]))
    for same in (
        SyntheticDataset(1001, "cpu", 500, 3, [2, 7]),
        SyntheticDataset(1001, 500, 3, [2, 7], device="cpu"),
        SyntheticDataset(1001, 500, 3, categorical_feature_sizes=np.array([2, 7]), device="cpu"),
    ):
        assert_equal(concatenated(same), concatenated(batches))
    numerical, categorical, labels = SyntheticDataset(1, "meta")[0]
    assert (numerical, categorical, labels.shape, labels.is_meta) == (None, None, (32768,), True)
    with pytest.raises(ValueError, match="batch_size = 0 must be at least 1"):
        SyntheticDataset(10, batch_size=0)


def test_synthetic_batches_need_no_collate_function(spec):
    direct = SyntheticGpuDatasetFactory(
        flags(test_batch_size=5),
        local_numerical_features_num=2,
        local_categorical_feature_sizes=[30, 2000],
    )
    chosen = create_dataset_factory(flags(dataset_type="synthetic_gpu"), spec)
    assert isinstance(chosen, SyntheticGpuDatasetFactory)
    generated = RandomRecDataset.from_spec(spec, 5, 5)
    expected = concatenated(collate_split_tensors(batch, "cpu") for batch in generated)
    for factory in (direct, chosen):
        train, test = factory.create_datasets()
        assert_equal(concatenated(factory.create_data_loader(train)), expected)
        assert not torch.equal(train[0][1], test[0][1][:5])


def _two_epochs(rank, size):
    sampler = RandomDistributedSampler(range(20))
    return [list(sampler), list(sampler)]


def test_every_rank_gets_the_order_of_rank_0():
    torch.manual_seed(100)  # That of rank 0. The other rank has another.
    expected = [list(RandomSampler(range(20))) for _ in range(2)]
    assert on_ranks(2, _two_epochs) == [expected, expected]


def test_the_sampler_needs_a_process_group_for_several_ranks(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(RuntimeError, match="init_process_group first"):
        iter(RandomDistributedSampler(range(20)))
