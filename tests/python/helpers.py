import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import torch

import keyrow as kr

ROOT = Path(__file__).parents[2]
FIXTURES = Path(__file__).with_name("fixtures")


def spread(rows):
    """Row numbers as keys all over the 64 bits."""
    return (rows - 3) * 0x2545F4914F6CDD1D


def fill(table, weight):
    table.set(spread(torch.arange(len(weight))), weight.detach())


def dense_rows(table, count):
    return table.get(spread(torch.arange(count)))


def contents(table):
    keys = table.keys()
    return keys.tolist(), table.get(keys).tolist()


def jagged(**bags):
    """A batch from one list of bags per feature."""
    every = [bag for feature in bags.values() for bag in feature]
    values = torch.tensor([key for bag in every for key in bag], dtype=torch.int64)
    lengths = torch.tensor([len(bag) for bag in every], dtype=torch.int32)
    return kr.KeyedJaggedTensor(list(bags), values, lengths=lengths)


def run_python(code, *arguments, **environment):
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def figures(result):
    status, output, errors = result
    assert status == 0, errors
    return json.loads(output)


def checksums(run):
    """Of the files of the weights and the optimizer, which do not depend on when they were
    saved."""
    manifest = json.loads((run / "keyrow.json").read_text())
    parts = [part for table in manifest["tables"] for part in table["parts"]]
    files = [*(p["file"] for p in parts), *(p["state"] for p in parts if p["state"])]
    files += [file for role, file in manifest["files"].items() if role in ("model", "optimizer")]
    return [file["xxh64"] for file in files]


def metrics_of(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
