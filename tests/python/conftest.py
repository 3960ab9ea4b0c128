import gc
import importlib.util
import os
import re
import sys
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("brief", settings.get_profile("seeded"), max_examples=20)
settings.load_profile("seeded")

# A GPU machine may have no way to install it.
collect_ignore = [] if importlib.util.find_spec("torchrec") else ["pytorch/test_torchrec.py"]


def pytest_addoption(parser):
    parser.addoption(
        "--engine",
        help="Run every table on a GPU while the tests' tensors stay on the CPU: 'cuda', or the "
        "path of the extension module that is linked to the harness. Leaves out cpu_engine tests.",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "cpu_engine: is about the CPU back end, or has no GPU part")
    config.addinivalue_line("markers", "slow: is not run again on the oldest and newest versions")
    config.addinivalue_line("markers", "kernels: runs a GPU's kernels briefly, for its sanitizer")
    config.addinivalue_line("markers", "picture: renders the picture of each run that it trains")
    if (engine := config.getoption("engine")) is None:
        return
    import torch

    from engines import use_engine

    use_engine(engine)
    os.environ["KEYROW_TEST_ENGINE"] = engine  # For the processes of `on_ranks`.
    # Inductor takes minutes, and has no part in a table's work.
    torch.compile = partial(torch.compile, backend="aot_eager")
    # A GPU machine may lack it, so a test that reads a text log must be marked cpu_engine.
    sys.modules["xopen"] = None


def pytest_ignore_collect(collection_path, config):
    """With --engine, the files of cpu_engine tests are not imported, nor is what they need."""
    is_candidate = config.getoption("engine") and collection_path.match("test_*.py")
    if is_candidate and re.search(r"(?m)^pytestmark = .*cpu_engine", collection_path.read_text()):
        return True
    return None


def pytest_collection_modifyitems(config, items):
    if config.getoption("engine"):
        items[:] = [item for item in items if not item.get_closest_marker("cpu_engine")]


def pytest_runtest_setup():
    """Hides the million objects of the imported libraries from the garbage collector. On Python
    3.10, pyarrow would have it search them all for each block of a text log."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _seed():
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("KEYROW_TEST_DATA"):
        pytest.skip("KEYROW_TEST_DATA does not name a folder of real click logs")
    return Path(os.environ["KEYROW_TEST_DATA"])


@pytest.fixture
def keyrow(monkeypatch, capsys, request):
    """Runs the command in this process, and returns its status, output and errors.

    Rendering a run's picture takes longer than training it. So unless the test is marked `picture`,
    the figure is built but its file is left empty.
    """

    from keyrow._cli import main

    if importlib.util.find_spec("matplotlib") and not request.node.get_closest_marker("picture"):
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["keyrow", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def no_picture(monkeypatch):
    """Drawing takes longer than training on a small log."""
    monkeypatch.setattr("keyrow._cli.training._draw", lambda *_: None)


@pytest.fixture
def log(keyrow, tmp_path):
    assert keyrow("generate", tmp_path / "log.tsv", "--rows", 1001)[0] == 0
    return tmp_path / "log.tsv"


@pytest.fixture
def borrowing(monkeypatch):
    """Tables hold even the smallest gradients as they hold large ones: without a copy."""
    monkeypatch.setattr("keyrow._torch.nn.gradient_matrix.BORROWED_FROM", 0)
