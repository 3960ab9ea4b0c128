"""A frozen model gives the engine's outputs: eagerly, exported, and in ONNX Runtime."""

import copy
import pickle

import pytest
import torch
from torch.export import Dim, ShapesCollection
from torch.testing import assert_close

import keyrow as kr

pytestmark = [pytest.mark.cpu_engine, pytest.mark.filterwarnings("ignore::FutureWarning")]

LOWEST, HIGHEST = -(2**63), 2**63 - 1
# Neighbours that a double or an int32 cannot tell apart. Every other one is known.
KEYS = torch.tensor(
    [
        base + step
        for base in (LOWEST, -(2**53), -3, 2**31 - 3, 2**32, 2**53, 2**62, HIGHEST - 6)
        for step in range(7)
    ]
)
NAMES = ["c", "extra", "a", "b"]


def filled(model):
    for number, table in enumerate(p.table for p in model.parameters() if not p.numel()):
        keys = KEYS[number % 2 :: 2]
        keys = keys[keys != (table.config.padding_idx or 12345)]
        if table.name != "empty":
            table.set(keys, torch.randn(len(keys), table.dim))
    return model


def inputs(samples, longest=3):
    lengths = torch.randint(longest + 1, (len(NAMES) * samples,))
    ids = KEYS[torch.randint(len(KEYS), (int(lengths.sum()),))]
    return ids, lengths, torch.rand(len(ids)), KEYS[torch.randint(len(KEYS), (samples, 3))]


class Doubled(kr.nn.Embedding):
    def forward(self, ids):
        return super().forward(ids) * self.embedding_dim + self.table.get(ids)


class EveryModule(torch.nn.Module):
    def __init__(self):
        super().__init__()
        configs = [
            kr.TableConfig("x", 2, features=["a", "b"], pooling="mean", padding_idx=HIGHEST),
            kr.TableConfig("y", 2, features=["b", "c"]),
            kr.TableConfig("z", 3, features=["a"], dtype="bfloat16"),
            kr.TableConfig("empty", 2, features=["c"], pooling="mean"),
        ]
        self.rows = Doubled(2, dtype="float16")
        self.mean = kr.nn.EmbeddingBag(2, padding_idx=-1)
        self.sum = kr.nn.EmbeddingBag(2, "sum", include_last_offset=True)
        self.pooled = kr.nn.EmbeddingBagCollection(configs, is_weighted=True)
        self.sequences = kr.nn.EmbeddingCollection(configs[1:3], need_indices=True)

    def forward(self, ids, lengths, weights, matrix):
        features = kr.KeyedJaggedTensor.from_lengths_sync(NAMES, ids, lengths, weights)
        sequences = self.sequences(features)
        return (
            self.rows(matrix),
            self.mean(matrix),
            self.mean(ids, features.offsets()[:-1]),
            self.sum(ids, features.offsets(), weights),
            self.pooled(features).values(),
            sequences["a"].to_padded_dense(2),
            sequences["c"].values(),
            sequences["b"].weights(),
        )


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return filled(EveryModule()).eval().requires_grad_(False)


@pytest.fixture(scope="module")
def program(model):
    shapes = [{0: Dim.DYNAMIC}] * 4
    return torch.export.export(kr.nn.freeze(model), inputs(5), dynamic_shapes=shapes)


def cases():
    return [inputs(1), inputs(2), inputs(40, 9), inputs(3, 0)]


def session_of(onnx_program):
    import onnxruntime

    session = onnxruntime.InferenceSession(onnx_program.model_proto.SerializeToString())
    names = [one.name for one in session.get_inputs()]

    def run(*tensors):
        feed = {name: tensor.numpy() for name, tensor in zip(names, tensors, strict=True)}
        return tuple(map(torch.from_numpy, session.run(None, feed)))

    return run, names


def test_a_frozen_copy_gives_the_same_outputs(model):
    frozen = kr.nn.freeze(model)
    for each in (frozen, pickle.loads(pickle.dumps(frozen)), kr.nn.freeze(frozen)):
        for case in [*cases(), inputs(0)]:
            assert_close(each(*case), model(*case))
    assert not list(frozen.parameters())
    assert_close(frozen.pooled.tables["y"].keys(), model.pooled.tables["y"].keys())
    assert frozen.pooled.embedding_bag_configs() == model.pooled.embedding_bag_configs()
    assert "rows=28" in repr(frozen.rows)


def test_the_model_is_left_as_it_was():
    model = filled(torch.nn.Sequential(kr.nn.Embedding(2), torch.nn.Linear(2, 1)))
    before, frozen = copy.deepcopy(model.state_dict()), kr.nn.freeze(model)
    scores = frozen(KEYS)
    assert (model.training, frozen.training, scores.requires_grad) == (True, False, False)
    assert all(parameter.requires_grad for parameter in model.parameters())
    assert_close(model.state_dict(), before)
    model[0].table.set(KEYS, torch.ones(len(KEYS), 2))
    torch.nn.init.ones_(model[1].weight)
    assert_close(frozen.train()(KEYS), scores)
    assert_close(frozen.double()(KEYS), scores.double())


@pytest.mark.parametrize("size", [1, 2, 3, 16, 17, 1009])
def test_keys_that_share_a_bucket(size):
    keys = (torch.arange(2 * size) - size) * (2 * 3 * 17 * 1009)
    module = kr.nn.Embedding.from_pretrained(torch.randn(size, 1), keys=keys[::2])
    assert torch.equal(kr.nn.freeze(module)(keys), module(keys))


def test_a_table_that_a_model_holds_itself():
    class Prices(torch.nn.Module):
        def forward(self, ids):
            rows = [held[0].get(ids) for held in (self.listed, self.pair, self.named)]
            return (
                *rows,
                self.prices.get(ids),
                self.prices.contains(ids),
                kr.gather(self.dense, ids % 2),
            )

    model = Prices()
    model.prices, model.dense = kr.Table(kr.TableConfig("prices", 1)), torch.rand(2, 1)
    model.prices.set(KEYS[::3], torch.rand(len(KEYS[::3]), 1))
    model.listed, model.pair = [copy.deepcopy(model.prices)], (model.prices, 1)
    model.named = {0: model.prices}
    program = torch.export.export(kr.nn.freeze(model), (KEYS,))
    assert_close(program.module()(KEYS.flip(0)), model(KEYS.flip(0)))
    with pytest.raises(RuntimeError, match=r"kr\.nn\.freeze"):
        torch.export.export(model, (KEYS,))


def test_bad_input_is_refused(model, program):
    ids, lengths, weights, matrix = inputs(4)
    frozen = kr.nn.freeze(model)
    with pytest.raises(TypeError, match="int32 or int64"):
        frozen.rows(weights)
    with pytest.raises(ValueError, match="offsets"):
        frozen.mean(ids, torch.tensor([0, 2, 1]))
    with pytest.raises(RuntimeError, match="out of bounds"):
        program.module()(ids, lengths // 2, weights, matrix)
    with pytest.raises(TypeError, match="must be a module"):
        kr.nn.freeze(model.rows.table)


def test_export_at_any_size(model, program):
    assert {getattr(node.target, "namespace", "aten") for node in program.graph.nodes} == {"aten"}
    exported = program.module()
    for case in cases():
        assert_close(exported(*case), model(*case))


@pytest.mark.parametrize("strict", [False, True])
def test_only_a_frozen_model_is_exported(strict):
    features = kr.KeyedJaggedTensor(["a"], KEYS, lengths=torch.ones_like(KEYS))
    for module, example in [
        (kr.nn.Embedding(2), KEYS),
        (kr.nn.EmbeddingCollection([kr.TableConfig("a", 2)]), features),
        (kr.models.DLRM([kr.TableConfig("a", 2)]), kr.Batch(features, None)),
    ]:
        with pytest.raises(RuntimeError, match=r"kr\.nn\.freeze\(model\)"):
            torch.export.export(module, (example,), strict=strict)


@pytest.mark.slow
def test_every_module_in_onnx_runtime(model, program):
    run, _ = session_of(torch.onnx.export(program, verbose=False))
    for case in cases():
        assert_close(run(*case), model(*case))
    ids, lengths, weights, matrix = inputs(4)
    with pytest.raises(Exception, match="ut of range"):
        run(ids, lengths // 2, weights, matrix)


def batch_of(samples, keys=KEYS):
    lengths = torch.randint(3, (len(NAMES) * samples,), dtype=torch.int32)
    ids = keys[torch.randint(len(keys), (int(lengths.sum()),))]
    return kr.Batch(kr.KeyedJaggedTensor(NAMES, ids, lengths=lengths), None, torch.rand(samples, 2))


def tensors_of(batch):
    return batch.sparse_features.values(), batch.sparse_features.lengths(), batch.dense_features


def dynamic(batch):
    shapes = ShapesCollection()
    for tensor in tensors_of(batch):
        shapes[tensor] = {0: Dim.DYNAMIC}
    return shapes


@pytest.mark.parametrize(("kind", "strict"), [(kr.models.DCN, True), (kr.models.DeepFM, False)])
def test_a_batch_is_exported_as_it_is(kind, strict, tmp_path):
    model = filled(kind([kr.TableConfig(name, 2) for name in "abc"], 2, bottom=(), top=())).eval()
    example = batch_of(6)
    program = torch.export.export(
        kr.nn.freeze(model), (example,), dynamic_shapes=dynamic(example), strict=strict
    )
    torch.export.save(program, tmp_path / "model.pt2")
    loaded = torch.export.load(tmp_path / "model.pt2").module()
    for batch in map(batch_of, (1, 9)):
        assert_close(loaded(batch), model(batch))


def test_collections_return_their_own_types(model):
    ids, lengths, weights, _ = inputs(3)
    features = kr.KeyedJaggedTensor(NAMES, ids, weights, lengths)
    pooled, sequences = (
        torch.export.export(kr.nn.freeze(module), (features,), strict=True).module()(features)
        for module in (model.pooled, model.sequences)
    )
    assert_close(pooled.to_dict(), model.pooled(features).to_dict())
    assert_close(sequences["a"].to_dense(), model.sequences(features)["a"].to_dense())


@pytest.mark.slow
def test_a_dlrm_with_a_million_keys_in_onnx_runtime():
    model = kr.models.DLRM([kr.TableConfig(name, 4) for name in NAMES], 2).eval()
    keys = torch.cat([KEYS, torch.randint(LOWEST, HIGHEST, (500_000,))])
    for table in model.sparse.tables.values():
        table.set(keys[::2], torch.randn(len(keys[::2]), 4))
    example = batch_of(6)
    run, names = session_of(
        torch.onnx.export(
            kr.nn.freeze(model), (example,), dynamic_shapes=dynamic(example), verbose=False
        )
    )
    assert names == [
        "batch_sparse_features_values",
        "batch_sparse_features_lengths",
        "batch_dense_features",
    ]
    for batch in [batch_of(1, keys), batch_of(3000, keys), batch_of(200)]:
        assert_close(run(*tensors_of(batch))[0], model(batch))
