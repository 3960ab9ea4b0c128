"""An increment always loads, deletes nothing, and does not pile up. Saves take turns."""

import errno
import fcntl
import json
import os
import shutil
import subprocess
import threading
from pathlib import Path

import pytest
import torch

import keyrow as kr
from helpers import contents, run_python


def build(rows=0, dim=4):
    model = torch.nn.Sequential(kr.nn.Embedding(dim), torch.nn.Linear(dim, 1))
    model[0].table.set(torch.arange(rows), torch.rand(rows, dim))
    return model, kr.optim.Combined(kr.optim.Adagrad(model), torch.optim.Adam(model.parameters()))


def step(model, optimizer, keys):
    model(torch.as_tensor(keys)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()


def parts_of(path):
    return json.loads((path / "keyrow.json").read_text())["tables"][0]["parts"]


def files_of(path):
    return {file.name: file.read_bytes() for file in path.iterdir()}


def flip_a_bit(path):
    """In place, and with the old modification time."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        last = file.read(1)[0]
        file.seek(-1, os.SEEK_END)
        file.write(bytes([last ^ 1]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("which", ["file", "state"])
@pytest.mark.parametrize(("rows", "dim"), [(50, 4), (4200, 1024)])
def test_an_increment_over_a_damaged_base_loads(tmp_path, which, rows, dim):
    model, optimizer = build(rows, dim)
    kr.save(tmp_path, model, optimizer)
    flip_a_bit(tmp_path / parts_of(tmp_path)[0][which]["name"])
    step(model, optimizer, [3])
    kr.save(tmp_path, model, optimizer, incremental=True)
    kr.load(tmp_path, *(loaded := build(dim=dim)))
    assert torch.equal(loaded[0][0].table.get(range(rows)), model[0].table.get(range(rows)))


def test_a_sound_copy_of_a_checkpoint_still_takes_an_increment(tmp_path):
    kr.save(tmp_path / "a", *build(50))
    copy = shutil.copytree(tmp_path / "a", tmp_path / "b")
    kr.load(copy, *(trained := build()))
    step(*trained, [3])
    kr.save(copy, *trained, incremental=True)
    assert [part["count"] for part in parts_of(copy)] == [50, 1]


@pytest.mark.parametrize("given", ["none", "dense", "sparse"])
def test_an_increment_without_the_optimizer_is_refused(tmp_path, given):
    model, optimizer = build(5)
    step(model, optimizer, [3])
    kr.save(tmp_path, model, optimizer, extra=1)
    before = files_of(tmp_path)
    partial = dict(zip(["sparse", "dense"], optimizer.optimizers, strict=True)).get(given)
    with pytest.raises(ValueError, match=r"optimizer's state.*increment would delete; pass"):
        kr.save(tmp_path, model, partial, incremental=True)
    assert files_of(tmp_path) == before


def test_an_increment_of_a_part_of_the_model_is_refused(tmp_path):
    model = torch.nn.ModuleDict({"a": build(5)[0], "b": build(5)[0]})
    kr.save(tmp_path, model)
    before = files_of(tmp_path)
    with pytest.raises(ValueError, match=r"table 'a\.0\.table', which this increment would delete"):
        kr.save(tmp_path, model["a"], incremental=True)
    assert files_of(tmp_path) == before


def test_an_increment_keeps_extra_until_it_is_replaced(tmp_path):
    model, optimizer = build(5)
    kr.save(tmp_path, model, optimizer, extra={"vocabulary": ["a"]})
    kr.save(tmp_path, model, optimizer, incremental=True)
    assert kr.load(tmp_path, model).extra == {"vocabulary": ["a"]}
    kr.save(tmp_path, model, optimizer, extra=2, incremental=True)
    assert kr.load(tmp_path, model).extra == 2
    kr.save(tmp_path, model)
    assert kr.load(tmp_path, model).extra is None


@pytest.mark.parametrize(("changed", "most_parts"), [(1, 17), (900, 4)])
def test_increments_are_compacted(tmp_path, changed, most_parts):
    model, optimizer = build(2000, 16)
    full_bytes, sizes, lengths = 2000 * (8 + 2 * 16 * 4), [], []
    for _ in range(36):
        step(model, optimizer, torch.randperm(2000)[:changed])
        kr.save(tmp_path, model, optimizer, incremental=True)
        sizes.append(sum(file.stat().st_size for file in tmp_path.iterdir()))
        lengths.append(len(parts_of(tmp_path)))
    assert max(sizes) < 3 * full_bytes
    assert lengths == [1 + number % most_parts for number in range(36)]
    kr.load(tmp_path, *(loaded := build(dim=16)))
    assert contents(loaded[0][0].table) == contents(model[0].table)


def test_a_save_waits_for_the_lock_on_a_regular_file(tmp_path):
    model, _ = build(5)
    kr.save(tmp_path, model, extra=1)
    saver = threading.Thread(target=kr.save, args=(tmp_path, model), kwargs={"extra": 2})
    with (tmp_path / ".keyrow.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        before = files_of(tmp_path)
        saver.start()
        saver.join(0.2)
        assert saver.is_alive()
        assert files_of(tmp_path) == before
    saver.join()
    assert kr.load(tmp_path, model).extra == 2


@pytest.mark.cpu_engine
def test_without_locks_a_save_is_refused_and_a_load_goes_on(tmp_path):
    if (compiler := shutil.which("cc")) is None:
        pytest.skip("there is no C compiler")
    source = "#include <errno.h>\nint flock(int file, int kind) { errno = ENOLCK; return -1; }"
    library = Path(tmp_path, "no_locks.so")
    command = [compiler, "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(command, input=source.encode(), check=True)
    kr.save(path := tmp_path / "checkpoint", build(5)[0])
    code = """
    import sys
    from keyrow._base import _core

    _core.Loader(sys.argv[1]).verify_all()
    try:
        _core.Saver(sys.argv[1], 1)
    except OSError as error:
        print(error.errno, error.strerror)
    """
    output = run_python(code, path, LD_PRELOAD=str(library))
    assert output.startswith(f"{errno.ENOLCK} {path}/.keyrow.lock: cannot lock it")
