"""Keyrow without torch, or with too old a one. scripts/test-install.sh tries a real install."""

import importlib
import json
import re

import pytest
import torch
from torch.torch_version import TorchVersion

import keyrow._torch
from helpers import ROOT, run_python

pytestmark = pytest.mark.cpu_engine

WITHOUT_TORCH = """
    import contextlib, inspect, io, json, pickle, pydoc, rlcompleter, sys

    sys.modules["torch"] = None  # Importing it is now an ImportError.
    import keyrow as kr
    from keyrow._cli import main

    assert all(hasattr(kr, name) for name in dir(kr)) and not hasattr(kr, "nothing")
    assert inspect.getmembers(kr)
    assert "pip install" in pydoc.render_doc(kr)
    assert len(rlcompleter.Completer({"kr": kr}).attr_matches("kr.Table")) == 2
    assert kr.TableConfig("a", 4).dim == 4

    messages = []
    for code in sys.argv[2:]:
        try:
            exec(code)
        except ImportError as error:
            messages.append(str(error))

    sys.argv = ["keyrow", "train", sys.argv[1], "--model", "dlrm"]
    try:
        with contextlib.redirect_stderr(io.StringIO()) as errors:
            main()
    except SystemExit as stop:
        print(json.dumps([messages, stop.code, errors.getvalue()]))
"""


def test_all_that_needs_torch_says_how_to_install_it(log):
    uses = [
        "kr.nn.EmbeddingBag",
        "kr.Table(kr.TableConfig('a', 4))",
        "kr.KeyedJaggedTensor.from_lengths_sync",
        "import keyrow.optim",
        "from keyrow.data import ClickLog",
        "from keyrow import save; save('nowhere', None)",
        r"pickle.loads(b'ckeyrow.nn._single\nEmbedding\n.')",
        r"pickle.loads(b'\x80\x02ckeyrow._table\nTable\n)\x81.')",
    ]
    messages, status, errors = json.loads(run_python(WITHOUT_TORCH, log, *uses))
    assert "pip install '.[torch]'" in messages[0]
    assert messages == messages[:1] * len(uses)
    assert (status, errors) == (2, f"error: {messages[0]}\n")


def test_a_torch_below_the_extras_bound_gets_a_warning(monkeypatch, recwarn):
    bound = re.search(r'"torch>=(\d+)\.(\d+)"', (ROOT / "pyproject.toml").read_text())
    major, minor = map(int, bound.groups())
    for version in (
        f"{major}.{minor - 1}.9+cpu",
        f"{major}.{minor}.0a0+git1",
        f"{major}.{minor}.0",
    ):
        monkeypatch.setattr(torch, "__version__", TorchVersion(version))
        importlib.reload(keyrow._torch)
    [warning] = recwarn
    assert f"{minor - 1}.9+cpu. Run pip install 'torch>={major}.{minor}'" in str(warning.message)
