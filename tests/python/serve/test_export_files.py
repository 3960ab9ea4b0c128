"""An export's files: their format, and what happens to readers when they are tampered with."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xxhash

import keyrow as kr
from keyrow._checkpoint.directory import EXPORT_MANIFEST as MANIFEST
from keyrow._serve.writing import DTYPES, TableSource, write_export

pytestmark = pytest.mark.cpu_engine

ROOT = Path(__file__).parents[3]
FIXTURE = ROOT / "tests/python/fixtures/export-v1"
KEYS = np.arange(20_000)


def write(path, value=1.0, changed=0):
    """Returns the table's new file."""
    rows = np.full((len(KEYS), 4), value)
    rows[:changed] += 1
    return path / f"{write_export(path, [TableSource('a', (KEYS, rows))]).id}-0.keyrow"


def flip_byte(file, offset):
    with file.open("r+b") as stream:
        os.pwrite(stream.fileno(), bytes([os.pread(stream.fileno(), 1, offset)[0] ^ 1]), offset)


def fixture_rows():
    """Every format holds them exactly. The second version removed key -3, and added 99."""
    return {key: [key, 0, 255, 17 * (key % 16)] for key in [*range(-2, 12), 99]}


def write_fixture(path):
    for rows in ({-3: [1, 2, 2, 2]} | dict(list(fixture_rows().items())[:-1]), fixture_rows()):
        arrays = np.array(list(rows)), np.array(list(rows.values()))
        sources = [TableSource(dtype, arrays, dtype, 50, "mean", 1) for dtype in DTYPES]
        write_export(path, sources, {"w": np.arange(3.0)}, '{"note": "format 1"}')


def test_format_1_stays_readable():
    tables, rows = kr.serving.Tables(FIXTURE, verify=True), fixture_rows()
    assert tuple(tables) == DTYPES
    for table in tables.values():
        assert table.keys().tolist() == list(rows)
        assert table.lookup([*rows, -3]).tolist() == [*rows.values(), [0] * 4]
        assert table.lookup([1, 50, 3], [0, 3]).tolist() == [[2, 0, 255, 34]]


def test_the_documented_reader_reads_old_and_new_exports(tmp_path):
    page = (ROOT / "docs/export-format.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], scope := {})
    write_fixture(tmp_path)
    for path in (FIXTURE, tmp_path):
        for dtype in DTYPES:
            for key, row in (fixture_rows() | {-3: None, 77: None}).items():
                found = scope["read_row"](path, dtype, key)
                assert row == (None if found is None else found.tolist())


def test_checksums_are_as_documented(tmp_path):
    exec(
        re.search(r"def mix.*?\n\n", (ROOT / "docs/export-format.md").read_text(), re.S)[0], s := {}
    )
    data = write(tmp_path).read_bytes()
    first_line, body = (tmp_path / MANIFEST).read_bytes().split(b"\n", 1)
    assert xxhash.xxh64_hexdigest(body).encode() in first_line
    blocks = -(-(len(data) - 8) // (16_384 + 8))
    payload = data[: -8 * (blocks + 1)]
    *checksums, seed = np.frombuffer(data[len(payload) :], "<u8").tolist()
    assert f"{seed:016x}" == json.loads(b"{" + body)["tables"][0]["segments"][0]["seed"]
    assert checksums == [
        xxhash.xxh64_intdigest(payload[16_384 * b :][:16_384])
        ^ s["mix"](s["mix"](b + 0x9E3779B97F4A7C15) ^ seed)
        for b in range(blocks)
    ]


def test_a_damaged_update_is_reported_and_the_old_version_stays(tmp_path):
    write(tmp_path)
    tables = kr.serving.Tables(tmp_path)
    flip_byte(update := write(tmp_path, changed=3000), 20_000)
    for _ in range(2):
        with pytest.raises(ValueError, match=f"{update.name} is damaged: block 1"):
            tables.refresh()
    with pytest.raises(ValueError, match="is damaged"):
        kr.serving.Tables(tmp_path, verify=True)
    update.unlink()
    with pytest.raises(ValueError, match="is missing"):
        tables.refresh()
    assert (tables["a"].lookup(KEYS) == 1).all()
    write(tmp_path, changed=3000)
    assert tables.refresh()
    assert tables["a"].lookup(KEYS).sum() == 4 * 23_000


def test_a_newer_format_asks_for_a_newer_keyrow(tmp_path):
    write(tmp_path)
    text = (tmp_path / MANIFEST).read_text()
    (tmp_path / MANIFEST).write_text(text.replace('"version": 1', '"version": 2'))
    with pytest.raises(ValueError, match=r"format version 2.*install a newer"):
        kr.serving.Tables(tmp_path)


@pytest.mark.parametrize("size", [0, 10_001, -1])
def test_a_file_that_is_truncated_under_its_readers_raises_until_it_is_back(tmp_path, size):
    file = write(tmp_path)
    tables, data = kr.serving.Tables(tmp_path, verify=True), file.read_bytes()
    os.truncate(file, size % len(data))
    for call in (lambda: tables["a"].lookup(KEYS), tables["a"].keys, tables.refresh):
        with pytest.raises(ValueError, match="cut short"):
            call()
    file.write_bytes(data)
    assert not tables.refresh()
    assert (tables["a"].lookup(KEYS) == 1).all()


def test_a_file_that_is_overwritten_under_its_readers_gives_no_row(tmp_path):
    file, other = write(tmp_path / "live"), write(tmp_path / "other", 2.0)
    tables = kr.serving.Tables(tmp_path / "live", verify=True)
    flip_byte(file, 100)
    for call in (tables.refresh, lambda: tables["a"].lookup(KEYS)):
        with pytest.raises(ValueError, match="block 0"):
            call()
    shutil.copyfile(other, file)
    with pytest.raises(ValueError, match="overwritten"):
        tables["a"].lookup(KEYS[:1])
    shutil.copytree(tmp_path / "other", tmp_path / "live", dirs_exist_ok=True)
    assert tables.refresh()
    assert (tables["a"].lookup(KEYS) == 2).all()


def test_a_link_may_be_turned_and_a_directory_replaced(tmp_path, monkeypatch):
    for value in (1, 2, 3):
        write(tmp_path / str(value), value)
    monkeypatch.chdir(tmp_path)
    os.symlink("1", "live")
    tables = kr.serving.Tables("live")
    os.symlink("2", "next")
    os.replace("next", "live")
    monkeypatch.chdir("/")
    assert tables.refresh()
    assert tables["a"].lookup(0)[0] == 2
    shutil.rmtree(tmp_path / "2")
    with pytest.raises(FileNotFoundError):
        tables.refresh()
    assert (tables["a"].lookup(KEYS) == 2).all()
    (tmp_path / "3").rename(tmp_path / "2")
    assert tables.refresh()
    assert tables["a"].lookup(0)[0] == 3


def test_mappings_and_descriptors_stay_level(tmp_path):
    write(tmp_path)
    tables, descriptors = kr.serving.Tables(tmp_path), len(os.listdir("/proc/self/fd"))
    for changed in range(500, 12_500, 500):
        write(tmp_path, changed=changed)
        assert tables.refresh()
        assert tables["a"].lookup(KEYS).sum() == 4 * (len(KEYS) + changed)
        mappings = Path("/proc/self/maps").read_text().count(str(tmp_path))
        assert mappings == len(list(tmp_path.glob("*-0.keyrow"))) <= 4
    assert len(os.listdir("/proc/self/fd")) <= descriptors


def test_other_files_and_a_checkpoint_stay(tmp_path):
    table = kr.arrays.Table(kr.TableConfig("item", 2))
    rows = table.lookup([1, 2])
    kr.arrays.save(tmp_path, table)
    (tmp_path / ("0" * 24 + "-0.keyrow")).write_text("mine")
    (tmp_path / MANIFEST).write_text("mine too")
    with pytest.raises(ValueError, match="would be replaced"):
        write(tmp_path)
    (tmp_path / MANIFEST).unlink()
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    write(tmp_path)
    write(tmp_path, 2)
    assert before == {file: file.read_bytes() for file in before}
    kr.arrays.save(tmp_path, table)
    np.testing.assert_array_equal(kr.arrays.load(tmp_path).tables["item"].get([1, 2]), rows)
    assert kr.serving.Tables(tmp_path, verify=True)["a"].lookup(0)[0] == 2


def test_a_reader_imports_no_framework_forks_and_leaves_other_bus_errors_fatal(tmp_path):
    write(tmp_path)
    code = """if True:
        import mmap, os, resource, sys
        import keyrow as kr
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        tables = kr.serving.Tables(sys.argv[1])
        tables["a"].lookup(range(20_000))
        if (child := os.fork()) == 0:
            os._exit(tables.refresh() or int(tables["a"].lookup(range(20_000)).sum() != 80_000))
        print(os.waitpid(child, 0)[1], {"torch", "tensorflow"} & set(sys.modules), flush=True)
        with open(sys.argv[1] + "/other", "w+b") as file:
            file.truncate(4096)
            other = mmap.mmap(file.fileno(), 0)
            file.truncate(0)
        other[0]
    """
    result = subprocess.run(
        [sys.executable, "-c", code, tmp_path], capture_output=True, timeout=120
    )
    assert (result.returncode, result.stdout) == (-signal.SIGBUS, b"0 set()\n"), result.stderr
