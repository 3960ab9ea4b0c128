"""What a steady step asks of a GPU, counted on the harness. It needs no GPU, and shows no time."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from bench.results import Result

PROGRAM = Path("build/dev/tests/gpu/keyrow_step_costs")


def step_counts() -> Iterator[Result]:
    if not PROGRAM.exists():
        print("gpu-counts: skipped, since it needs GCC and CUDA's headers", file=sys.stderr)
        return
    for line in subprocess.run([PROGRAM], capture_output=True, text=True).stdout.splitlines():
        counts = json.loads(line)
        details = (
            "{launches:g} launches, {copies:g} copies, {waits:g} waits, {bytes_to_host:g} bytes to "
            "the host; {bytes_per_id:,} bytes an id"
        ).format(**counts)
        name, measure = f"gpu-counts/{counts['name']}", counts["measure"]
        yield Result(name, measure, counts["growth"], 3, 1.2, False, details=details, raw=counts)
