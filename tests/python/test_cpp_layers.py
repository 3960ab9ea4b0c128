"""scripts/check-layers.py, on small trees that break each of its rules."""

import runpy
import sys

import pytest

from helpers import ROOT

pytestmark = pytest.mark.cpu_engine

HEADERS = [
    "src/base/a.h",
    "src/cpu/a.h",
    "src/cuda/a.h",
    "src/table/a.h",
    "include/keyrow/a.h",
    "include/keyrow/data/a.h",
    "include/keyrow/frontend/a.h",
    "bindings/a.h",
]


@pytest.mark.parametrize(
    ("source", "include", "problem"),
    [
        ("src/table/x.cpp", '"cpu/a.h"', None),
        ("src/cpu/kernels/x.h", '"cpu/a.h"', None),
        ("src/base/x.h", '"keyrow/frontend/a.h"', None),
        ("src/base/x.h", "<cuda/atomic>", None),
        ("bindings/x.cpp", '"a.h"', None),
        ("bindings/x.cpp", '"keyrow/data/a.h"', None),
        ("src/cpu/x.cpp", '"table/a.h"', "cpu may not use table"),
        ("src/base/x.h", '"../table/a.h"', "base may not use table"),
        ("src/cuda/native/x.cu", "<cpu/a.h>", "cuda may not use cpu"),
        ("src/cpu/x.h", '"cuda/a.h"', "cpu may not use cuda"),
        ("src/table/x.h", '"keyrow/data/a.h"', "table may not use data"),
        ("src/table/x.h", '"../../bindings/a.h"', "src/ may not use bindings/"),
        ("include/keyrow/x.h", '"base/a.h"', "include/ may use only the public API"),
        ("bindings/x.cpp", '"../src/base/a.h"', "bindings/ may use only the public API"),
        ("src/utils/x.h", "<vector>", "is in no layer"),
    ],
)
def test_an_include_must_follow_the_layers(tmp_path, monkeypatch, source, include, problem):
    for name, text in [*((header, "") for header in HEADERS), (source, f"#include {include}\n")]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(sys, "argv", ["check-layers.py", str(tmp_path)])
    with pytest.raises(SystemExit) as stop:
        runpy.run_path(str(ROOT / "scripts/check-layers.py"), run_name="__main__")
    if problem is None:
        assert stop.value.code is None
    else:
        assert stop.value.code.startswith(source)
        assert problem in stop.value.code
