"""`kr.export` of PyTorch models, and quantized rows against FBGEMM's."""

import numpy as np
import pytest
import torch
import torch.distributed as dist

import keyrow as kr
from keyrow._serve.writing import TableSource, write_export

pytestmark = pytest.mark.cpu_engine

KEYS = torch.arange(-5, 20) * 77


class Towers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.user = kr.nn.Embedding(3, dtype=torch.bfloat16)
        self.tags = kr.nn.EmbeddingBag(4, padding_idx=0)
        self.left = kr.nn.EmbeddingBagCollection([kr.TableConfig(n, 2) for n in ("item", "shop")])
        self.right = kr.nn.EmbeddingCollection([kr.TableConfig("item", 5)])
        self.tied = self.user
        self.head = torch.nn.Linear(3, 1)
        for table in self.tables().values():
            table.set(KEYS[KEYS != 0], torch.randn(len(KEYS) - 1, table.dim))

    def tables(self):
        return {
            "user": self.user.table,
            "tags": self.tags.table,
            "left.item": self.left.tables["item"],
            "shop": self.left.tables["shop"],
            "right.item": self.right.tables["item"],
        }


def assert_holds(path, tables):
    exported = kr.serving.Tables(path)
    assert sorted(exported) == sorted(tables)
    for name, table in tables.items():
        np.testing.assert_array_equal(exported[name].lookup(KEYS), table.get(KEYS).float())
    return exported


@pytest.fixture
def one_rank(tmp_path):
    dist.init_process_group("gloo", f"file://{tmp_path}/store", world_size=1, rank=0)
    yield
    dist.destroy_process_group()


def test_tables_get_the_shortest_names_that_differ(tmp_path):
    model = Towers()
    kr.export(tmp_path, model, dtype=torch.float32)
    tables = assert_holds(tmp_path, model.tables())
    assert [tables[path].dim for path in ("tied", "user.table", "left.shop")] == [3, 3, 2]
    offsets = torch.tensor([0, 7, 7, len(KEYS)])
    expected = model.tags.eval()(KEYS, offsets[:-1]).detach()
    np.testing.assert_allclose(tables["tags"].lookup(KEYS, offsets.numpy()), expected, atol=1e-6)
    kr.export(tmp_path, model.user)
    assert_holds(tmp_path, {"table": model.user.table})
    with pytest.raises(ValueError, match="this Linear has no Keyrow table"):
        kr.export(tmp_path, model.head)


@pytest.mark.slow
def test_tables_that_a_module_holds_itself_are_exported_too(tmp_path):
    model, held = Towers(), {name: kr.Table(kr.TableConfig(name, 2)) for name in "abc"}
    for table in held.values():
        table.set(KEYS, torch.randn(len(KEYS), 2))
    model.prices, model.head.more, model.named = held["a"], [held["b"]], {"x": held["c"]}
    model.alias = model.user.table
    kr.export(tmp_path, model)
    assert_holds(tmp_path, model.tables() | held)


def test_wrappers_change_no_name(tmp_path, one_rank):
    model = Towers()
    wrapped = torch.compile(torch.nn.parallel.DistributedDataParallel(model), backend="eager")
    kr.export(tmp_path / "export", wrapped)
    assert_holds(tmp_path / "export", model.tables())


def test_a_sharded_model_is_exported_from_its_checkpoint(tmp_path, one_rank):
    model = Towers()
    sharded = kr.distributed.shard(Towers())
    kr.save(tmp_path / "first", model)
    kr.load(tmp_path / "first", sharded)
    with pytest.raises(ValueError, match=r"sharded.*kr\.arrays\.load\(checkpoint\)\.tables"):
        kr.export(tmp_path / "export", sharded)
    kr.save(tmp_path / "checkpoint", sharded)
    kr.export(tmp_path / "export", kr.arrays.load(tmp_path / "checkpoint").tables)
    assert_holds(tmp_path / "export", model.tables())


@pytest.mark.slow
@pytest.mark.parametrize("dim", [2, 7, 16, 36, 130])
def test_quantized_values_equal_fbgemms(tmp_path, dim):
    pytest.importorskip("fbgemm_gpu")
    ops, random = torch.ops.fbgemm, np.random.default_rng(dim)
    scales = 10.0 ** random.integers(-9, 4, (3000, 2, 1))
    rows = random.normal(size=(3000, dim)) * scales[:, 0] + random.normal() * scales[:, 1]
    rows[:20] = random.normal(size=(20, 1))
    rows[20:60] = random.integers(0, 31, (40, dim))  # Ties.
    rows[60] = 0
    keys = np.arange(3000)
    write_export(tmp_path, [TableSource(dtype, (keys, rows), dtype) for dtype in ("int8", "int4")])
    # FBGEMM takes only some widths, and repeating a column changes no scale or bias.
    padded = torch.tensor(np.pad(rows, [(0, 0), (0, -dim % 4)], "edge"), dtype=torch.float32)
    expected = {
        "int8": ops.Fused8BitRowwiseQuantizedToFloat(ops.FloatToFused8BitRowwiseQuantized(padded)),
        "int4": ops.FusedNBitRowwiseQuantizedSBHalfToFloat(
            ops.FloatToFusedNBitRowwiseQuantizedSBHalf(padded, 4), 4
        ),
    }
    for dtype, table in kr.serving.Tables(tmp_path).items():
        np.testing.assert_array_equal(table.lookup(keys), expected[dtype][:, :dim])
