import copy
import json
import math
import os
import re
import shutil
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import xxhash
from safetensors.torch import load_file
from torch.testing import assert_close

import keyrow as kr
from helpers import FIXTURES, ROOT, contents
from keyrow._base import _core

FIXTURE = FIXTURES / "checkpoint-v1"
SPARSE = [
    kr.optim.SGD,
    kr.optim.Adagrad,
    kr.optim.RowwiseAdagrad,
    kr.optim.AdamW,
    lambda model: kr.optim.Adam(model, amsgrad=True),
    kr.optim.FTRL,
]


class Model(torch.nn.Module):
    def __init__(self, seed=0, names=("a", "b", "c"), dim=2, **options):
        super().__init__()
        torch.manual_seed(seed)
        own = {
            "b": {"min_count": 2, "max_rows": 9, "eviction": "lfu", "dtype": torch.bfloat16},
            "c": {"ttl_steps": 2},
        }
        self.sparse = kr.nn.EmbeddingBagCollection(
            [kr.TableConfig(name, dim, **own.get(name, {}) | options) for name in names]
        )
        self.norm = torch.nn.BatchNorm1d(dim * len(names))
        self.top = torch.nn.Linear(dim * len(names), 3)
        self.last = torch.nn.Linear(3, 1)

    def forward(self, step):
        names = list(self.sparse.tables)
        ids = torch.randint(40, (len(names) * 12,), generator=torch.Generator().manual_seed(step))
        batch = kr.KeyedJaggedTensor(names, ids, lengths=torch.full((len(names) * 6,), 2))
        return (self.last(self.top(self.norm(self.sparse(batch).values()))) - 1).square().mean()


def make(sparse=kr.optim.AdamW, **arguments):
    model = Model(**arguments)
    return model, kr.optim.Combined(sparse(model), torch.optim.Adam(model.parameters()))


def train(model, optimizer, steps):
    for step in steps:
        model(step).backward()
        optimizer.step()
        optimizer.zero_grad()
    return model, optimizer


def everything(model, optimizer):
    def plain(value):
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        return (value.dtype, value.tolist()) if isinstance(value, torch.Tensor) else value

    return plain(model.state_dict()), plain(copy.deepcopy(optimizer.state_dict()))


def manifest_of(path):
    return json.loads((path / "keyrow.json").read_text())


def reseal(path, edit):
    first, _, body = (path / "keyrow.json").read_text().partition("\n")
    body = edit(body)
    first = re.sub("[0-9a-f]{16}", xxhash.xxh64_hexdigest(body.encode()), first)
    (path / "keyrow.json").write_text(f"{first}\n{body}")


@pytest.mark.parametrize("incremental", [False, True])
@pytest.mark.parametrize("sparse", SPARSE)
def test_five_steps_a_save_and_five_more_are_ten_steps(tmp_path, sparse, incremental):
    first = make(sparse)
    for group in first[1].param_groups:
        group["lr"] *= 3
    whole = train(*copy.deepcopy(first), range(10))
    for step in range(5):
        kr.save(tmp_path, *train(*first, [step]), incremental=incremental)
    second = train(*make(sparse, seed=1), range(50, 53))  # It holds other keys, from another seed.
    assert kr.load(tmp_path, *second) == kr.LoadResult(None, [], [])
    assert second[0].sparse.tables["a"].config.seed == first[0].sparse.tables["a"].config.seed
    assert everything(*train(*second, range(5, 10))) == everything(*whole)


def test_an_evicted_key_stays_gone_and_a_broken_chain_is_refused(tmp_path):
    module = kr.nn.Embedding(2, ttl_steps=1)
    optimizer = kr.optim.SGD(module, lr=1)
    for keys, steps in (([1, 2], 1), ([2], 2), ([2], 1)):
        for _ in range(steps):
            module(torch.tensor(keys)).sum().backward()
            optimizer.step()
        kr.save(tmp_path, module, optimizer, incremental=True)
    parts = manifest_of(tmp_path)["tables"][0]["parts"]
    assert [(p["kind"], p["count"]) for p in parts] == [
        ("rows", 2),
        ("removed", 1),
        ("rows", 1),
        ("rows", 1),
    ]
    kr.load(tmp_path, loaded := kr.nn.Embedding(2))
    assert contents(loaded.table) == contents(module.table)
    assert 1 not in loaded.table

    _, removed, older, newer = (tmp_path / part["file"]["name"] for part in parts)
    for file, damage, cause in (
        (removed, Path.unlink, "is missing"),
        (newer, lambda file: shutil.copy(older, file), "is damaged or is another file"),
        (older, lambda file: os.truncate(file, 100), "is cut short"),
    ):
        whole = file.read_bytes()
        damage(file)
        with pytest.raises(ValueError, match=f"{file} {cause}"):
            kr.load(tmp_path, loaded)
        file.write_bytes(whole)
    kr.save(tmp_path, module, optimizer)
    assert len(manifest_of(tmp_path)["tables"][0]["parts"]) == 1
    assert len(list(tmp_path.glob("*.safetensors"))) == 3


def test_damage_to_any_file_is_named_and_changes_nothing(tmp_path):
    kr.save(tmp_path, *train(*make(), range(3)), extra={"note": torch.ones(3)})
    target = train(*make(seed=1), range(9, 11))
    before, generator = everything(*target), np.random.default_rng(0)
    for file in tmp_path.glob("[!.]*"):
        whole = file.read_bytes()
        for at in (0, 9, len(whole) - 1, *generator.integers(len(whole), size=3)):
            for broken in (whole[:at], whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :]):
                file.write_bytes(broken)
                with pytest.raises(ValueError, match=re.escape(str(file))):
                    kr.load(tmp_path, *target)
        file.write_bytes(whole)
    assert everything(*target) == before


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (lambda: make(dim=3), "'sparse.a' was saved with dim 2, and has dim 3"),
        (lambda: make(names="abd"), "it lacks 'sparse.d'; it also has 'sparse.c'"),
        (
            lambda: make(kr.optim.Adagrad),
            "the state of adam, and its optimizer here needs that of adagrad",
        ),
        (lambda: make(kr.optim.Adam), "saved with AdamW, and has Adam here"),
        (lambda: make(padding_idx=20), "a row for key 20, which is the table's padding_idx"),
        (lambda: (m := Model(), kr.optim.AdamW(m)), "it also has 'optimizer:norm.weight'"),
    ],
)
def test_another_model_is_refused_and_left_as_it_was(tmp_path, target, message):
    kr.save(tmp_path, *train(*make(), range(9)))
    target = train(*target(), [7])
    before = everything(*target)
    with pytest.raises(ValueError, match=f"{tmp_path}.*{message}"):
        kr.load(tmp_path, *target)
    assert everything(*target) == before


def test_foreign_and_newer_files(tmp_path):
    with pytest.raises(FileNotFoundError, match="nothing"):
        kr.load(tmp_path / "nothing", Model())
    with pytest.raises(FileNotFoundError, match="there is no checkpoint"):
        kr.load(tmp_path, Model())
    manifest = tmp_path / "keyrow.json"
    manifest.write_text('{"mine": 1}')
    for call in (kr.save, kr.load):
        with pytest.raises(ValueError, match=r"keyrow\.json is not a Keyrow manifest"):
            call(tmp_path, Model())
        with pytest.raises(NotADirectoryError):
            call(manifest, Model())
    assert manifest.read_text() == '{"mine": 1}'
    manifest.unlink()

    kr.save(tmp_path, *train(*make(), [0]))
    whole = manifest.read_text()
    manifest.write_text(whole.replace('"version": 1', '"version": 2'))
    with pytest.raises(ValueError, match="format version 2, and this Keyrow reads up to 1"):
        kr.load(tmp_path, Model())
    for edit, cause in (
        (
            lambda body: re.sub(r'"(count|rows)": \d+', rf'"\1": {2**50}', body),
            "more keys than its file",
        ),
        (
            lambda body: re.sub('"name": "(.{24}-)', r'"name": "../\1', body),
            "not one that Keyrow gives",
        ),
    ):
        manifest.write_text(whole)
        reseal(tmp_path, edit)
        with pytest.raises(ValueError, match=cause):
            kr.load(tmp_path, Model())


def test_files_of_others_stay(tmp_path):
    kr.save(tmp_path, model := Model())
    [own] = tmp_path.glob("*-model.safetensors")
    others = [
        "model.safetensors",
        f"{own.name}.bak",
        f"{'0' * 24}-0.safetensors",
        f"{own.stem} copy.safetensors",
    ]
    for name in others:
        shutil.copy(own, tmp_path / name)
    kr.save(tmp_path, model)
    assert not own.exists()
    assert all((tmp_path / name).exists() for name in others)


def test_without_strict_a_model_with_other_features_starts_warm(tmp_path):
    old, _ = saved = train(*make(), range(3))
    kr.save(tmp_path, *saved)
    new, optimizer = make(seed=1, names="dace")
    result = kr.load(tmp_path, new, optimizer, strict=False)
    norm = [f"norm.{name}" for name in ("weight", "bias", "running_mean", "running_var")]
    assert result.missing == ["sparse.d", "sparse.e", *norm, "top.weight"]
    assert result.unexpected == ["sparse.b"]
    assert contents(new.sparse.tables["a"]) == contents(old.sparse.tables["a"])
    assert torch.equal(new.last.weight, old.last.weight)
    assert_close(optimizer.state[new.last.bias], saved[1].state[old.last.bias])
    assert new.top.weight not in optimizer.state
    train(new, optimizer, [0])
    assert [int(s["step"]) for s in list(optimizer.state_dict()["state"].values())[:2]] == [1, 4]


def test_the_models_own_options_win_and_state_files_are_read_only_if_wanted(tmp_path):
    old, _ = saved = train(*make(), range(3))
    kr.save(tmp_path, *saved)
    for file in [*tmp_path.glob("*-state.*"), *tmp_path.glob("*-optimizer.*")]:
        file.unlink()
    new, optimizer = make(dtype=torch.float16, max_rows=4, min_count=1)
    with pytest.warns(UserWarning, match="the next step evicts"):
        kr.load(tmp_path, new)
    for name, table in old.sparse.tables.items():
        assert torch.equal(
            new.sparse.tables[name].get(table.keys()), table.get(table.keys()).half().float()
        )
    train(new, optimizer, [0])
    assert [len(table) for table in new.sparse.tables.values()] == [4, 4, 4]


@pytest.mark.cpu_engine
def test_wrappers_are_no_part_of_a_path(tmp_path):
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

    model, optimizer = train(*make(), [0])
    before = everything(model, optimizer)
    model.top, model.sparse = torch.compile(model.top), checkpoint_wrapper(model.sparse)
    model.last = checkpoint_wrapper(model.last)
    kr.save(tmp_path, torch.compile(torch.nn.DataParallel(model, [])), optimizer)
    plain = make(seed=1)
    kr.load(tmp_path, *plain)
    assert everything(*plain) == before
    kr.load(tmp_path, torch.compile(model), optimizer)


def test_extra_keeps_its_types_and_refuses_what_would_need_pickle(tmp_path):
    extra = {
        "text": ["=1+1", "\ud800\0é", "", b"\xff", Path("a b")],
        "numbers": (2**80, -0.0, 1e-320, math.inf, True, None),
        "$tensor": {3: {1, 2}, (1, "a"): Counter({5: 2})},
    }
    tensors = {
        "strided": torch.arange(6).view(2, 3).T,
        "complex": torch.tensor([1 + 2j]).conj(),
        "__json__": torch.tensor(True),
        "empty": torch.ones(0, 3).bfloat16(),
        "large": torch.rand(3, 2_200_000).T[:, :2].T,
        "array": np.arange(3, dtype=">f4")[::-1],
    }
    kr.save(tmp_path, model := Model(), extra=[extra, tensors])
    loaded, loaded_tensors = kr.load(tmp_path, model).extra
    assert repr(loaded) == repr(extra)
    assert loaded_tensors.pop("array").tolist() == tensors.pop("array").tolist()
    assert_close(loaded_tensors, tensors, atol=0, rtol=0)

    files = os.listdir(tmp_path)
    with pytest.raises(
        TypeError, match=r"extra\.a\.0 is a Model, and a checkpoint holds no pickle"
    ):
        kr.save(tmp_path, model, extra={"a": [model]})
    extra["itself"] = extra
    with pytest.raises(ValueError, match="contains itself"):
        kr.save(tmp_path, model, extra=extra)
    assert os.listdir(tmp_path) == files


def test_odd_names_extra_state_and_a_load_that_fails_late(tmp_path):
    class Fussy(torch.nn.Module):
        notes = None

        def get_extra_state(self):
            return {"notes": torch.arange(3)}

        def set_extra_state(self, state):
            if self.notes == "refuse":
                raise KeyError("no")
            self.notes = state["notes"]

    def build():
        tables = kr.nn.EmbeddingBagCollection([kr.TableConfig('../"\n😀', 1)])
        return torch.nn.ModuleDict({"a/b": tables, "fussy": Fussy()}), next(
            iter(tables.tables.values())
        )

    model, table = build()
    table.set([4], torch.ones(1, 1))
    kr.save(path := tmp_path / "new" / os.fsdecode(b"\xff"), model)
    model, table = build()
    model.fussy.notes = "refuse"
    with pytest.raises(KeyError):
        kr.load(path, model)
    with pytest.raises(RuntimeError, match="until a load succeeds"):
        table.get(4)
    model.fussy.notes = None
    kr.load(path, model)
    assert (contents(table), model.fussy.notes.tolist()) == (([4], [[1]]), [0, 1, 2])


def test_saving_and_loading_while_another_thread_trains(tmp_path):
    def build():
        module = kr.nn.Embedding(4, init=kr.Constant(0))
        return module, kr.optim.Adagrad(module, lr=0)

    module, optimizer = build()
    done = threading.Event()

    def work():
        while not done.is_set():
            module(torch.arange(2000)).sum().backward()
            optimizer.step()
            if os.urandom(1)[0] < 16:
                kr.save(tmp_path, module, optimizer, incremental=True)

    (thread := threading.Thread(target=work)).start()
    try:
        for number in range(15):
            kr.save(tmp_path, module, optimizer, incremental=number % 2)
            kr.load(tmp_path, *(loaded := build()))
            state = loaded[1].state_dict()["state"][0]
            assert (state["sum"] == state["step"]).all()
    finally:
        done.set()
        thread.join()


def test_a_stranger_reads_a_chain_with_the_code_in_the_docs(tmp_path):
    model, optimizer = make()
    for step in range(6):
        kr.save(tmp_path, *train(model, optimizer, [step]), incremental=True)
    [code] = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/checkpoint-format.md").read_text(), re.DOTALL
    )
    exec(code, reader := {})
    for name, table in model.sparse.tables.items():
        rows = reader["read_table"](tmp_path, "sparse", name)
        assert (sorted(rows), [rows[key].tolist() for key in sorted(rows)]) == contents(table)

    first, _, rest = (tmp_path / "keyrow.json").read_bytes().partition(b"\n")
    assert xxhash.xxh64_hexdigest(rest).encode() in first
    record = manifest_of(tmp_path)["files"]["model"]
    assert xxhash.xxh64_hexdigest((tmp_path / record["name"]).read_bytes()) == record["xxh64"]
    assert torch.equal(load_file(tmp_path / record["name"])["top.weight"], model.top.weight)


def test_the_version_1_fixture_loads():
    """A chain of three saves. Never make it anew: every later release must load these very
    files."""
    model, optimizer = make(seed=5)
    result = kr.load(FIXTURE, model, optimizer)
    assert result.extra == {"step": 6, "best": (0.5, math.inf)}
    expected = json.loads(FIXTURE.with_suffix(".json").read_text())
    assert json.loads(json.dumps(everything(model, optimizer), default=str))[0] == expected[0]
    actual = json.loads(json.dumps(everything(model, optimizer)[1]["state"], default=str))
    assert actual == expected[1]


def test_an_interrupt_at_any_moment_of_a_load_leaves_no_mixed_model(tmp_path, monkeypatch):
    class Interrupted(_core.Loader):
        def apply(self):
            super().apply()
            raise KeyboardInterrupt

    kr.save(tmp_path, *train(*make(), [0]))
    model = Model(seed=1)
    monkeypatch.setattr(_core, "Loader", Interrupted)
    with pytest.raises(KeyboardInterrupt):
        kr.load(tmp_path, model)
    with pytest.raises(RuntimeError, match="until a load succeeds"):
        model(0)


def test_a_save_within_a_save_is_refused_and_does_not_hang(tmp_path, monkeypatch):
    class Signalled(_core.Saver):
        def commit(self):
            with pytest.raises(RuntimeError, match="in the middle of a save"):
                kr.save(tmp_path, model)
            super().commit()

    monkeypatch.setattr(_core, "Saver", Signalled)
    kr.save(tmp_path, model := Model(), extra={frozenset({1}): 2})
    assert kr.load(tmp_path, model).extra == {frozenset({1}): 2}


def test_weights_on_meta_and_parameters_outside_the_model(tmp_path):
    def outside(size):
        return torch.optim.Adam([torch.nn.Parameter(torch.ones(size))])

    kr.save(tmp_path, Model(), outside(2))
    with pytest.raises(ValueError, match="call to_empty"):
        kr.load(tmp_path, Model().to("meta"))
    with pytest.raises(ValueError, match=r"lacks 'optimizer:#0 of shape \[5\]'"):
        kr.load(tmp_path, Model(), outside(5))
