"""Against the real TorchRec."""

import copy

import pytest
import torch
import torchrec
from torch.testing import assert_close
from torchrec.models.dlrm import DLRM
from torchrec.modules.embedding_configs import DataType, PoolingType

import keyrow as kr

ROWS = 50


def random_batch(keys, samples=16, weighted=False):
    lengths = torch.randint(4, (len(keys) * samples,), dtype=torch.int32)
    values = torch.randint(ROWS, (int(lengths.sum()),))
    weights = torch.rand(len(values)) if weighted else None
    return torchrec.KeyedJaggedTensor(keys, values, weights, lengths)


def bag_config(name, dim=8, **settings):
    return torchrec.EmbeddingBagConfig(
        name=name, embedding_dim=dim, num_embeddings=ROWS, **settings
    )


def move_over(modules, collection):
    for name, module in modules.items():
        collection.tables[name].set(torch.arange(ROWS), module.weight)
    return collection


@pytest.mark.parametrize("name", ["SGD", "Adagrad"])
def test_dlrm_follows_the_original_for_100_steps(name):
    configs = [
        bag_config("t1", feature_names=["a", "b"]),
        bag_config("t2", feature_names=["c"], pooling=PoolingType.MEAN),
    ]
    original = torchrec.EmbeddingBagCollection(configs)
    theirs = DLRM(original, 5, [16, 8], [16, 1])
    ours = DLRM(
        move_over(original.embedding_bags, kr.nn.EmbeddingBagCollection(configs)),
        5,
        [16, 8],
        [16, 1],
    )
    dense_state = {k: v for k, v in theirs.state_dict().items() if "sparse_arch" not in k}
    assert not ours.load_state_dict(dense_state, strict=False).unexpected_keys
    settings = {"lr": 0.1} | ({"initial_accumulator_value": 0.1} if name == "Adagrad" else {})
    dense_kind, sparse_kind = getattr(torch.optim, name), getattr(kr.optim, name)
    runs = [
        (theirs, dense_kind(theirs.parameters(), **settings), []),
        (
            ours,
            kr.optim.Combined(
                sparse_kind(ours, **settings), dense_kind(ours.parameters(), **settings)
            ),
            [],
        ),
    ]
    for _ in range(100):
        dense, sparse = torch.randn(16, 5), random_batch(["c", "a", "b"])
        labels = (dense[:, :1] > 0).float()
        for model, optimizer, losses in runs:
            loss = torch.nn.functional.binary_cross_entropy_with_logits(
                model(dense, sparse), labels
            )
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
    assert runs[1][2] == pytest.approx(runs[0][2], abs=1e-5)
    assert max(runs[0][2][-10:]) < max(runs[0][2][:10]) - 0.05  # The curves are not flat.
    table = ours.sparse_arch.embedding_bag_collection.tables["t2"]
    assert_close(table.get(range(ROWS)), original.embedding_bags["t2"].weight)


def test_a_weighted_collection_with_shared_features():
    configs = [
        bag_config("t1", 4, feature_names=["a", "b"]),
        bag_config("t2", feature_names=["a"]),
        bag_config("c"),
    ]
    ours = kr.nn.EmbeddingBagCollection(copy.deepcopy(configs), is_weighted=True)
    theirs = torchrec.EmbeddingBagCollection(configs, is_weighted=True)
    batch = random_batch(["b", "extra", "c", "a"], weighted=True)
    actual, expected = move_over(theirs.embedding_bags, ours)(batch), theirs(batch)
    assert (actual.keys(), actual.length_per_key()) == (expected.keys(), expected.length_per_key())
    assert_close(actual.to_dict(), expected.to_dict())


def test_a_sequence_collection():
    configs = [
        torchrec.EmbeddingConfig(
            name=name, embedding_dim=3, num_embeddings=ROWS, feature_names=names
        )
        for name, names in (("t1", ["a", "b"]), ("t2", ["b"]))
    ]
    theirs = torchrec.EmbeddingCollection(configs, need_indices=True)
    ours = move_over(theirs.embeddings, kr.nn.EmbeddingCollection(configs, need_indices=True))
    batch = random_batch(["b", "a"])
    actual, expected = ours(batch), theirs(batch)
    assert list(actual) == list(expected)
    for name in expected:
        for part in ("values", "lengths", "offsets", "weights"):
            assert_close(getattr(actual[name], part)(), getattr(expected[name], part)())
    for question in ("embedding_dim", "embedding_names_by_table", "need_indices"):
        assert getattr(ours, question)() == getattr(theirs, question)()


def parts(batch):
    tensors = batch.values(), batch.weights(), batch.lengths(), batch.offsets()
    return batch.keys(), batch.stride(), batch.length_per_key(), [t.tolist() for t in tensors]


@pytest.mark.parametrize(
    "operation",
    [
        lambda batch: batch.permute([2, 0]),
        lambda batch: batch.permute([1, 1, 0, 2]),
        lambda batch: batch.split([1, 2])[1],
        lambda batch: type(batch).concat(batch.split([2, 1])[::-1]),
        lambda batch: type(batch).from_jt_dict(batch.to_dict()),
        lambda b: type(b).from_offsets_sync(b.keys(), b.values(), b.offsets(), b.weights()),
        lambda b: type(b).from_lengths_sync(b.keys(), b.values(), b.lengths(), b.weights()),
    ],
)
def test_jagged_operations_agree(operation):
    for samples in (1, 2, 9):
        theirs = random_batch(["a", "b", "c"], samples, weighted=True)
        ours = kr.KeyedJaggedTensor(
            theirs.keys(), theirs.values(), theirs.weights(), theirs.lengths()
        )
        assert parts(operation(ours)) == parts(operation(theirs))
    assert_close(ours["b"].to_dense(), theirs["b"].to_dense())
    for arguments in ((), (2, 7), (6,)):
        assert_close(ours["b"].to_padded_dense(*arguments), theirs["b"].to_padded_dense(*arguments))


def test_what_is_read_from_a_config():
    configs = [
        bag_config("a", data_type=DataType.FP16),
        bag_config("b", weight_init_min=1, weight_init_max=2),
    ]
    collection = kr.nn.EmbeddingBagCollection(configs, device=torch.device("meta"))
    a, b = collection.embedding_bag_configs()
    assert (a.dtype, a.init.high, b.init) == (
        torch.float16,
        pytest.approx(ROWS**-0.5),
        kr.Uniform(1, 2),
    )
    ids = torch.arange(200) << 40
    collection(torchrec.KeyedJaggedTensor(["a", "b"], ids, offsets=torch.tensor([0, 100, 200])))
    assert len(collection.tables["a"]) == 100  # num_embeddings sets no limit.


@pytest.mark.parametrize(
    "setting",
    [
        {"init_fn": torch.nn.init.xavier_normal_},
        {"data_type": DataType.INT8},
        {"pooling": PoolingType.NONE},
        {"need_pos": True},
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        kr.nn.EmbeddingBagCollection([bag_config("a", **setting)])


def test_variable_batches_are_refused_by_name():
    batch = torchrec.KeyedJaggedTensor(
        ["a", "b"], torch.arange(3), lengths=torch.ones(3).int(), stride_per_key_per_rank=[[1], [2]]
    )
    with pytest.raises(ValueError, match="variable batch"):
        kr.nn.EmbeddingBagCollection([bag_config("a")])(batch)


def test_our_batches_also_feed_torchrecs_collection():
    collection, theirs = torchrec.EmbeddingBagCollection([bag_config("a")]), random_batch(["a"])
    ours = kr.KeyedJaggedTensor(["a"], theirs.values(), lengths=theirs.lengths())
    assert torch.equal(collection(ours).values(), collection(theirs).values())


def test_torchrecs_optimizer_wrapper_is_refused_at_once():
    parameters = {"w": torch.nn.Parameter(torch.ones(1))}
    with pytest.raises(TypeError, match="the torch optimizer itself"):
        kr.optim.Combined(torchrec.optim.KeyedOptimizerWrapper(parameters, torch.optim.Adam))


@pytest.mark.parametrize("kind", [kr.nn.EmbeddingBagCollection, kr.nn.EmbeddingCollection])
def test_a_length_per_key_that_disagrees_with_the_bags_is_refused(kind):
    module = kind([kr.TableConfig("user", 1), kr.TableConfig("item", 1)])
    features = torchrec.KeyedJaggedTensor(
        ["user", "item"], torch.arange(8), lengths=torch.tensor([4, 4]), length_per_key=[3, 5]
    )
    with pytest.raises(ValueError, match=r"length_per_key|number of ids"):
        module(features)
    assert len(module.tables["user"]) == 0
