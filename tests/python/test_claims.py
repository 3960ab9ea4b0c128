"""What the README, the docs and the messages claim, against the figures that they rest on."""

import math
import re

import pytest

from helpers import ROOT

pytestmark = pytest.mark.cpu_engine

README = (ROOT / "README.md").read_text()


def speed_ups(optimizer):
    """Of each training step in the docs: as stated, and as its times give it."""
    page = (ROOT / "docs/performance.md").read_text().split("## Training step")[1].split("\n## ")[0]
    for row in re.findall(rf"(?m)^\| `\w+/{optimizer}` \|(.*)", page):
        ours, pytorch, fbgemm, stated, _, one_thread, *_ = row.split("|")
        peers = re.findall(r"([\d.]+) ±", pytorch + fbgemm) + one_thread.split(",")[1:]
        yield float(stated.split("**")[1]), min(map(float, peers)) / float(ours.split()[0])


@pytest.mark.parametrize(
    ("optimizer", "title"), [("adamw", "AdamW"), ("adagrad", "Row-wise Adagrad"), ("sgd", "SGD")]
)
def test_speed_ups_are_over_the_peers_better_run(optimizer, title):
    stated, computed = zip(*speed_ups(optimizer), strict=True)
    assert stated == pytest.approx(computed, rel=0.01)
    assert re.search(rf"\| {title}.*\| {min(computed):.2g} to {max(computed):.2g} times", README)


def test_the_benchmark_takes_the_peers_better_run(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from bench.harness import Figure
    from bench.results import speed_up

    figures = {"Keyrow": Figure([2]), "PyTorch": Figure([20])}
    for peer, expected in [(12, 6), (30, 10)]:
        assert speed_up("", figures, (1, 2), "", {"Keyrow": 1, "PyTorch": peer}).value == expected


def test_the_odds_of_a_collision_are_the_birthday_problems():
    one_in = [-1 / math.expm1(-math.comb(n, 2) / 2**64) for n in (10**6, 10**8)]
    assert f"1 in {one_in[0] / 1e6:.0f} million for a million ids" in README
    assert f"1 in {round(one_in[1], -2):,.0f} for 100 million" in README


def test_nothing_advises_installing_keyrow_by_name():
    """It is not published, so pip would fail, or fetch a stranger's package."""
    files = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("python/**/*.py")]
    assert [f.name for f in files if re.search(r"install ['\"]?keyrow\b", f.read_text())] == []
