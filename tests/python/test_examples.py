import re
import runpy
from pathlib import Path

import pytest

pytestmark = pytest.mark.cpu_engine

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", ["two_tower", "next_item", "preferences"])
def test_an_example_learns(name):
    # Guessing would get 1 in 20 of the first, 1 in 500 of the second and half of the third.
    assert runpy.run_path(ROOT / "examples" / f"{name}.py")["main"]() > 0.8


@pytest.mark.parametrize("page", ["README.md", "docs/api.md", "docs/migrating.md", "docs/data.md"])
def test_the_code_in_the_docs_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})
