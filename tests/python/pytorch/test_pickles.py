"""The first release's pickles open whole, and new ones name public paths only."""

import importlib
import io
import pickle
import pickletools
import sys
from pathlib import Path

import pytest
import torch

import keyrow as kr
import stored_objects
from helpers import FIXTURES, run_python
from ranks import on_ranks
from stored_objects import IDS, output_of, train

pytestmark = pytest.mark.cpu_engine

RELEASE = FIXTURES / "release-370e650"


@pytest.fixture(scope="module")
def old():
    return pickle.loads((RELEASE / "objects.pickle").read_bytes())


def globals_in(value):
    """All that a pickle imports. Protocol 2, which `torch.save` uses, spells each one out."""
    operations = pickletools.genops(pickle.dumps(value, 2))
    return {name.replace(" ", ".") for code, name, _ in operations if code.name == "GLOBAL"}


def assert_public(value):
    names = {name for name in globals_in(value) if name.startswith("keyrow")}
    for name in names:
        module, _, attribute = name.rpartition(".")
        assert "._" not in name
        assert attribute in importlib.import_module(module).__all__
    return names


def assert_train_alike(loaded, fresh):
    assert list(map(type, loaded)) == list(map(type, fresh))
    assert vars(loaded[0]).keys() >= vars(fresh[0]).keys()
    for _ in range(2):
        torch.testing.assert_close(output_of(loaded[0]), output_of(fresh[0]), rtol=0, atol=2e-6)
        train(*loaded)
        train(*fresh)
    torch.testing.assert_close(output_of(loaded[0]), output_of(fresh[0]), rtol=0, atol=2e-6)


def test_old_modules_optimizers_and_schedulers_train_on():
    loaded = pickle.loads((RELEASE / "objects.pickle").read_bytes())["trainers"]
    for name, fresh in stored_objects.trainers().items():
        assert_train_alike(loaded[name], fresh)


def test_old_values_and_functions_are_equal(old):
    assert old["values"] == stored_objects.values()


def test_old_data_is_whole(old):
    data, fresh = old["data"], stored_objects.data()
    for name in fresh:
        assert type(data[name]) is type(fresh[name])
    batch = data["batch"].to("cpu")
    assert [bag.tolist() for bag in batch.sparse_features["a"].to_dense()] == [[5], [-7]]
    assert (batch.labels.tolist(), batch.dense_features.tolist()) == ([0, 1], [[0.5], [2]])
    assert [bag.tolist() for bag in data["jagged"].to_dense()] == [[5, 2**62], []]
    assert data["keyed"]["a"].tolist() == [[1, 1]]
    assert (data["columns"], str(data["columns"])) == (fresh["columns"], str(fresh["columns"]))
    assert data["spec"].to_dict() == fresh["spec"].to_dict()
    for ours, theirs in zip(data["random"], fresh["random"], strict=True):
        assert torch.equal(ours.sparse_features.values(), theirs.sparse_features.values())
        assert torch.equal(ours.labels, theirs.labels)
    assert vars(data["collator"]) == vars(fresh["collator"])


def test_what_an_old_optimizer_handed_out_opens(old):
    module, anchor, norm = old["parts"]
    assert anchor is next(module.parameters())
    assert (type(norm), norm.tolist()) == (torch.Tensor, [3])
    assert len(old["state"].maps) == 2


def _old_shard(rank, size):
    stored = (RELEASE / "sharded.pickle").read_bytes()
    with pytest.raises(ValueError, match=r"kr\.save"):
        pickle.loads(stored)
    fresh = stored_objects.sharded()
    assert_train_alike(pickle.loads(stored), fresh)
    assert "keyrow.Table" in assert_public(fresh)


def test_an_old_shard_opens_in_a_job_like_its_own_and_a_new_one_is_public():
    on_ranks(1, _old_shard)


def test_an_old_loader_says_what_to_do():
    with pytest.raises(ValueError, match="Make the loader again"):
        pickle.loads(b"ckeyrow.data._logs.click_log\nClickLog\n.")


@pytest.mark.slow
def test_they_open_in_a_process_that_has_imported_nothing():
    """Each file gets a fork of its own. Their first names are three, one and two levels deep."""
    code = """
        import io, os, pickle, sys, torch, torch._dynamo
        folder = sys.argv[1]
        for load in (
            lambda: pickle.loads(b"ckeyrow.data._logs.columns\\nColumns\\n."),
            lambda: pickle.loads(b"ckeyrow._checkpoint.calls\\nLoadResult\\n."),
            lambda: torch.load(f"{folder}/deepfm-pickle.pt", weights_only=False)[0].__class__,
        ):
            assert "keyrow" not in sys.modules
            if os.fork() == 0:
                print(load().__name__, flush=True)
                os._exit(0)
            os.wait()
    """
    assert run_python(code, RELEASE).split() == ["Columns", "LoadResult", "DeepFM"]


def test_the_old_names_cost_no_import_and_hide_no_module():
    code = "import sys, keyrow; print(*sys.modules)"
    modules = run_python(code).split()
    assert not {"torch", "numpy", "keyrow.nn"} & set(modules)
    old_names = [n for n in modules if n.startswith("keyrow.") and sys.modules[n].__spec__ is None]
    assert "keyrow._table" in old_names
    for name in old_names:
        path = Path(kr.__file__).parent.joinpath(*name.split(".")[1:])
        assert not path.with_suffix(".py").exists()
        assert not (path / "__init__.py").exists()


def test_new_pickles_name_public_paths_only():
    trainers, data = stored_objects.trainers(), stored_objects.data()
    states = [part.state_dict() for parts in trainers.values() for part in parts]
    assert not assert_public(states)
    optimizer = trainers["DLRM"][1]
    handed_out = stored_objects.optimizer_parts(), optimizer.param_groups, optimizer.state
    del data["random"]  # A loader is pickled for its workers only.
    names = assert_public([trainers, stored_objects.values(), data, handed_out])
    assert {"keyrow.Table", "keyrow.nn.Anchor", "keyrow.optim.FTRL", "keyrow.Batch"} <= names


def test_every_public_name_is_pickled_by_its_public_path():
    for module in (kr, kr.arrays, kr.nn, kr.optim, kr.data, kr.models, kr.distributed):
        for value in (getattr(module, name) for name in module.__all__):
            if callable(value):
                assert assert_public(value)


def test_columns_keep_how_their_log_is_read():
    columns = kr.data.ClickLog(RELEASE / "log.csv", 16, ignore="user", missing=["?"]).columns
    copy = pickle.loads(pickle.dumps(columns))
    assert "?" in copy.conventions.missing
    assert vars(copy) == vars(columns)


def test_a_saved_parameter_is_still_its_tables():
    module = kr.nn.Embedding(2)
    module(IDS)
    torch.save((list(module.parameters()), module), file := io.BytesIO())
    [anchor], copy = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert anchor is kr.nn.Anchor.of(copy.table) is next(copy.parameters())
    assert (copy.table is module.table, len(copy.table)) == (False, 3)
