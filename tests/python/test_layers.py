"""What lies below the front ends needs no framework. `make lint` checks the order of imports."""

import ast
import json

import pytest

from helpers import ROOT, run_python

pytestmark = pytest.mark.cpu_engine

WITHOUT_TORCH = """
    import os, sys
    from pathlib import Path

    sys.modules["torch"] = None  # Importing it is now an ImportError.
    os.chdir(sys.argv[1])

    import keyrow as kr
    from keyrow._cli import app
    from keyrow._readers.logs.opening import open_log
    from keyrow._readers.options import ReadOptions
    from keyrow._readers.splits import LogSplit

    def keyrow(*words):
        assert not app([*words, "--json"], standalone_mode=False)

    keyrow("generate", "log.tsv", "--rows", "500")
    table = kr.arrays.Table(kr.TableConfig("C3", 4))
    for batch in LogSplit(open_log("log.tsv", ReadOptions(), None), None).batches(64):
        table.lookup(batch.keys_by_feature()["C3"])
    ids = {line.split("\\t")[16] for line in Path("log.tsv").read_text().splitlines()}
    assert table.keys().tolist() == sorted(kr.arrays.hash_keys(ids).tolist())

    kr.arrays.save("checkpoint", table)
    loaded = kr.arrays.load("checkpoint").tables["C3"]
    assert loaded.get(table.keys()).tolist() == table.get(table.keys()).tolist()
    keyrow("inspect", "checkpoint")
    keyrow("convert", "log.tsv", "--out", "set")
    print(len(ids))
"""


def test_logs_tables_checkpoints_and_three_commands_need_no_torch(tmp_path):
    generated, inspected, converted, ids = map(
        json.loads, run_python(WITHOUT_TORCH, tmp_path).splitlines()
    )
    assert generated["rows"] == 500
    assert inspected["rows"] == ids > 10
    assert converted["rows"] == {"train": 400, "test": 100}


@pytest.mark.parametrize("order", ["keyrow.arrays, torch", "torch, keyrow.arrays"])
def test_the_engine_shares_torchs_threads_in_either_order_of_import(order):
    code = f"""
        import {order}
        from keyrow._base import _core

        torch.set_num_threads(5)
        libraries = {{line.split()[-1] for line in open("/proc/self/maps") if "libgomp" in line}}
        print(_core.num_threads(), len(libraries))
    """
    assert run_python(code).split() == ["5", "1"]


def test_the_modules_at_the_root_only_list_names():
    modules = [path for path in (ROOT / "python/keyrow").glob("*.py") if path.stem[0] != "_"]
    assert len(modules) >= 6
    for path in modules:
        _docstring, *imports, names = ast.parse(path.read_text()).body
        assert all(isinstance(line, ast.ImportFrom) for line in imports), path
        imported = {alias.name for line in imports for alias in line.names}
        assert imported == set(ast.literal_eval(names.value)), path
