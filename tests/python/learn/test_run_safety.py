"""The command line loses no stored work, and treats what it finds in a run as data."""

import errno
import fcntl
import json
import os
import shutil
import stat
import warnings
from collections import Counter

import numpy as np
import pytest
import torch
import xxhash
from matplotlib.figure import Figure
from safetensors.torch import save

import keyrow as kr
from helpers import figures
from keyrow._base.files import replacing
from keyrow._checkpoint.loading import read_extra
from keyrow._learn.countnet.model import CountNetModel

pytestmark = pytest.mark.cpu_engine
DEEP = "[" * 100_000 + "]" * 100_000


def write_log(path, *names, rows=60):
    lines = [
        ",".join([str(i % 2), *(f"id{i % (5 + n)}" for n in range(len(names)))])
        for i in range(rows)
    ]
    path.write_text("\n".join([",".join(["click", *names]), *lines]) + "\n")
    return path


def files_of(path):
    return {f: f.read_bytes() for f in path.rglob("*") if f.is_file() and f.name != ".lock"}


@pytest.fixture(scope="module", params=["countnet", "dlrm"])
def trained(tmp_path_factory, request):
    from keyrow._cli import app

    root = tmp_path_factory.mktemp("trained")
    log = write_log(root / "log.csv", "user")
    app(
        ["train", str(log), "--out", str(root / "run"), "--model", request.param],
        standalone_mode=False,
    )
    return root


@pytest.fixture
def run(trained, tmp_path, monkeypatch):
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "run"


@pytest.mark.parametrize("flags", [[], ["--resume"]])
@pytest.mark.parametrize(
    "gone", [["keyrow.json"], ["*.json*", "*.png"], ["keyrow.json", "*.safetensors"]]
)
def test_a_run_that_lacks_its_manifest_is_not_replaced(keyrow, run, gone, flags):
    for file in [file for pattern in gone for file in run.rglob(pattern)]:
        file.unlink()
    before = files_of(run)
    status, _, errors = keyrow("train", "log.csv", "--out", run, *flags)
    assert (status, "choose another directory" in errors) == (2, True)
    assert files_of(run) == before


def test_a_run_that_died_in_its_first_save_starts_again(keyrow, run, monkeypatch):
    def dies(path, *_, **__):
        for file in run.glob("*.safetensors"):
            shutil.copy(file, path)
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(CountNetModel, "save", lambda _, path, *__: dies(path.parent))
        assert keyrow("train", "log.csv", "--out", "new", "--resume")[0] == 2
    assert keyrow("train", "log.csv", "--out", "new", "--resume")[0] == 0


def test_a_run_that_cannot_be_locked_is_refused(keyrow, run, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr(fcntl, "flock", no_locks)
    before = files_of(run)
    status, _, errors = keyrow("train", "log.csv", "--out", run, "--resume", "--epochs", 2)
    assert (status, "cannot lock" in errors) == (2, True)
    assert files_of(run) == before


def test_generate_replaces_a_file_only_with_force(keyrow, tmp_path):
    (log := tmp_path / "log.tsv").write_text("real\n")
    log.chmod(0o640)
    status, _, errors = keyrow("generate", log, "--rows", 3)
    assert (status, "--force" in errors, log.read_text()) == (2, True, "real\n")
    assert keyrow("generate", log, "--rows", 3, "--force")[0] == 0
    assert (len(log.read_text().splitlines()), stat.S_IMODE(log.stat().st_mode)) == (3, 0o640)


@pytest.mark.parametrize("mode", [0o600, 0o666, 0o444, 0o755])
def test_a_replaced_file_keeps_its_mode_also_while_it_is_written(tmp_path, mode):
    (target := tmp_path / "target").touch()
    target.chmod(mode)
    (link := tmp_path / "link").symlink_to(target)
    with replacing(link) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == mode
        file.write(b"new")
    assert (target.read_bytes(), stat.S_IMODE(target.stat().st_mode)) == (b"new", mode)


def test_a_replaced_data_set_keeps_its_mode(keyrow, run, tmp_path):
    (tmp_path / "set").mkdir(0o700)
    assert keyrow("convert", "log.csv", "--out", "set")[0] == 0
    assert stat.S_IMODE((tmp_path / "set").stat().st_mode) == 0o700


@pytest.mark.parametrize(
    ("model", "modules"), [("dlrm", ["sparse"]), ("countnet", ["counts", "vectors"])]
)
def test_a_capped_run_keeps_the_busiest_ids_of_an_uncapped_parent(keyrow, tmp_path, model, modules):
    generator = np.random.default_rng(0)
    users = generator.permutation(4000)[(generator.zipf(1.1, 12_000) - 1) % 4000]
    clicks = generator.random(len(users)) < generator.random(4000)[users]
    lines = [f"{click:d},{user}\n" for click, user in zip(clicks.tolist(), users, strict=True)]
    first, second = tmp_path / "first.csv", tmp_path / "second.csv"
    first.write_text("".join(["click,user_id\n", *lines[:11_900]]))
    second.write_text("".join(["click,user_id\n", *lines[11_900:]]))
    parent = figures(
        keyrow(
            "train", first, "--model", model, "--test", second, "--out", tmp_path / "a", "--json"
        )
    )
    flags = ["--init-from", tmp_path / "a", "--max-rows", 1000, "--eviction", "lfu"]
    status, _, errors = keyrow("train", second, *flags, "--out", tmp_path / "b")
    assert status == 0, errors
    assert f"evicts {(parent['keys'] - 1000) * len(modules):,} loaded rows" in errors

    keys, uses = torch.tensor(Counter(users[:11_900].tolist()).most_common()).T.contiguous()
    kept = kr.arrays.load(tmp_path / "b").tables[f"{modules[0]}.user_id"].contains(keys.numpy())
    # Uses are estimated, so a key with a dozen of them can be unlucky.
    assert kept[uses >= 25].all()
    assert kept[:100].sum() >= 95
    assert uses[kept].sum() > 0.9 * uses[:1000].sum()


def test_deeply_nested_settings_are_one_short_message(keyrow, tmp_path):
    (tmp_path / "settings.json").write_text(DEEP)
    status, _, errors = keyrow("train", write_log(tmp_path / "log.csv", "a"), "--out", tmp_path)
    assert (status, errors.count("\n"), "would be replaced" in errors) == (2, 1, True)


@pytest.mark.picture
def test_spoilt_metrics_do_not_cost_the_picture(keyrow, run):
    lines = ["[" * 1500, "7", '{"keys":1}', '{"loss":1}', '{"rows":1,"keys":{}}']
    (run / "metrics.jsonl").write_text("\n".join(lines) + "\n")
    # As if the run had written them: resuming keeps as many bytes as it knows of.
    extra = read_extra(run)
    extra["progress"]["metrics_bytes"] = 10**6
    replace_extra(run, json.dumps(extra))
    assert keyrow("train", "log.csv", "--out", run, "--resume", "--epochs", 2)[0] == 0
    assert (run / "report.png").exists()


def replace_extra(run, text):
    manifest = (run / "keyrow.json").read_text()
    record = json.loads(manifest)["files"]["extra"]
    data = save({"__json__": torch.frombuffer(bytearray(text, "ascii"), dtype=torch.uint8)})
    (run / record["name"]).write_bytes(data)
    changed = json.loads(manifest)
    changed["files"]["extra"] |= {"bytes": len(data), "xxh64": xxhash.xxh64_hexdigest(data)}
    body = json.dumps({name: changed[name] for name in ("id", "files", "tables")})[1:]
    first = manifest.partition("\n")[0]
    (run / "keyrow.json").write_text(
        f"{first.replace(changed['xxh64'], xxhash.xxh64_hexdigest(body.encode()))}\n{body}"
    )


@pytest.mark.parametrize(
    "text",
    [DEEP, "[" * 60 + "]" * 60, json.dumps({"$tensor": "x" * 10**6}), f'{{"$float": {10**400}}}'],
    ids=["deep", "deeper than a save allows", "long", "huge"],
)
def test_a_hostile_extra_is_one_short_message(keyrow, run, text):
    replace_extra(run, text)
    status, _, errors = keyrow("eval", run, "log.csv")
    assert (status, "is not valid" in errors, len(errors) < 500) == (2, True, True)


def test_long_names_that_differ_at_the_end_are_two_features(keyrow, tmp_path):
    log = write_log(tmp_path / "log.csv", "ß" * 100 + "a", "ß" * 100 + "b")
    figures(keyrow("train", log, "--out", tmp_path / "run", "--json"))
    tables = figures(keyrow("inspect", tmp_path / "run", "--json"))["tables"]
    counts = [table for table in tables if table["module"] == "counts"]
    assert [(table["name"][-1], table["rows"]) for table in counts] == [("a", 5), ("b", 6)]
    assert figures(keyrow("eval", tmp_path / "run", log, "--json"))["rows"] == 60


@pytest.mark.picture
def test_names_stay_text_in_the_picture_and_in_inspect(keyrow, tmp_path, monkeypatch):
    labels, savefig = [], Figure.savefig

    def noting(figure, *arguments, **keywords):
        labels.extend(text.get_text() for text in figure.axes[3].get_legend().get_texts())
        savefig(figure, *arguments, **keywords)

    monkeypatch.setattr(Figure, "savefig", noting)
    names = ["名前", "$a^$", "é\x1b[2j", "ß" * 100, "_x"]
    log = write_log(tmp_path / "log.csv", *names)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert keyrow("train", log, "--out", tmp_path / "run")[0] == 0
    assert set(labels) > {"$a^$", "é\\x1b[2j", "_x"}
    assert {"名前", "Table 5"} & set(labels)
    output = keyrow("inspect", tmp_path / "run")[1]
    assert all(f" {name} " in output for name in ["名前", "$a^$", "é\\x1b[2j", "s" * 128])
