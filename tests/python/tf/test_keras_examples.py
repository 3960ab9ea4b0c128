import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]  # That of helpers.py would import torch.

pytestmark = [pytest.mark.cpu_engine, pytest.mark.slow]


def test_the_example_learns_real_clicks(real_data):
    example = runpy.run_path(ROOT / "examples/keras_criteo.py")
    logs = sorted((real_data / "criteo").glob("kaggle_merged*"))
    assert example["main"](logs[0]) > 0.75
    first, *others = (example["read_log"](log)[0]["keys"] for log in logs)
    assert all((keys == first).all() for keys in others)


def test_the_keras_code_in_the_manual_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/tensorflow.md").read_text().split("\n## keyrow.tf")[0]
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    names = {}
    exec("\n".join(blocks), names)
    assert len(names["items"].table) == 1000
    assert (tmp_path / "served/saved_model.pb").exists()
