import gzip
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import ROOT
from serve.http_servers import serving

pytestmark = pytest.mark.cpu_engine


@pytest.mark.parametrize("name", ["next_item", "preferences"])
@pytest.mark.slow
def test_an_example_learns(name):
    # Guessing would get 1 in 500 of the first and half of the second.
    assert runpy.run_path(ROOT / "examples" / f"{name}.py")["main"]() > 0.8


@pytest.mark.parametrize("ratings", [None, "movietweetings/ratings.dat.gz"])
@pytest.mark.slow
def test_the_two_towers_beat_popularity(ratings, request):
    path = ratings and str(request.getfixturevalue("real_data") / ratings)
    ours, popular = runpy.run_path(ROOT / "examples/two_tower.py")["main"](path)
    assert ours > 1.05 * popular > 0.05


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/api.md",
        "docs/arrays.md",
        "docs/estimators.md",
        "docs/migrating.md",
        "docs/retrieval.md",
        "docs/data.md",
    ],
)
def test_the_code_in_the_docs_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    if any("torchrec" in block for block in blocks):
        pytest.importorskip("torchrec")
    exec("\n".join(blocks), {})


def commands_of(page):
    """Each command's words, as a shell would pass them."""
    blocks = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    lines = re.findall(r"^(?:keyrow|torchrun) .*", blocks.replace("\\\n", ""), re.MULTILINE)
    return [
        subprocess.check_output(["bash", "-c", f"echo {line}"], text=True).split() for line in lines
    ]


@pytest.mark.parametrize(
    ("page", "count"), [("README.md", 4), ("docs/command-line.md", 9), ("docs/retrieval.md", 4)]
)
def test_the_commands_in_the_docs_run(page, count, keyrow, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for day in range(24):
        assert keyrow("generate", "day.tsv", "--rows", 60, "--seed", day)[0] == 0
        Path(f"day_{day}.gz").write_bytes(gzip.compress(Path("day.tsv").read_bytes()))
        Path("day.tsv").unlink()
    Path("plays.csv").write_text("user,item\nann,007\nann,42\nbo,007\nbo,9\n")
    commands = commands_of(page)
    assert len(commands) == count
    for _, *words in commands:
        status, _, errors = keyrow(*("cpu" if word == "cuda" else word for word in words))
        assert status == 0, errors


@pytest.mark.picture
def test_the_tutorial_prints_what_it_shows(keyrow, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/tutorial.md").read_text()
    names, printed, compared = {}, "", 0

    def output_of(script):
        if script.startswith("curl "):
            with serving("shop", tmp_path) as server:
                address = server.url.removeprefix("http://")
                script = script.replace("localhost:8000", f"--noproxy '*' {address}")
                return subprocess.check_output(["sh", "-ec", script], text=True)
        if not script.startswith("keyrow "):
            return subprocess.check_output(["sh", "-ec", script], text=True)
        status, output, errors = keyrow(*shlex.split(script)[1:])
        assert status == 0, errors
        return errors + output

    for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(block, names)
            printed = capsys.readouterr().out
        elif language == "sh":
            printed = "".join(map(output_of, re.split(r"(?m)^(keyrow .*)", block)))
        else:
            # The two streams are captured apart, so the order of the lines is not compared.
            for line in block.splitlines():
                pattern = ".*".join(map(re.escape, line.split("...")))
                assert re.search(f"(?m)^{pattern} *$", printed), f"{line}\nis not in\n{printed}"
            compared += 1
    assert compared == 11


@pytest.mark.slow
def test_the_torchrun_command_in_the_docs_runs(keyrow, log, monkeypatch):
    monkeypatch.chdir(log.parent)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    assert keyrow("convert", log, "--out", "criteo")[0] == 0
    [[_, *words]] = commands_of("docs/distributed.md")
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--rdzv-backend",
        "c10d",
        "--local-addr",
        "127.0.0.1",
    ]
    subprocess.run([*launcher, *words], check=True, timeout=600)
    assert keyrow("eval", "run", "criteo")[0] == 0
