"""A benchmark's figure, beside its targets."""

import dataclasses
import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from bench.harness import Figure


@dataclass(frozen=True)
class Result:
    name: str
    measure: str
    value: float
    first: float | None  # What a feature must reach.
    goal: float
    higher_is_better: bool = True
    meets_other_goal: bool = False
    details: str = ""
    raw: dict[str, Any] = field(default_factory=dict)

    def meets(self, target: float | None) -> bool:
        if target is None:
            return True
        return self.value >= target if self.higher_is_better else self.value <= target

    @property
    def verdict(self) -> str:
        if not self.meets(self.first):
            return "MISSED"
        return "goal" if self.meets(self.goal) or self.meets_other_goal else "first"


def speed_up(
    name: str,
    figures: Mapping[str, Figure],
    targets: tuple[float, float],
    note: str = "",
    one_thread: Mapping[str, float] | None = None,
    **raw: Any,
) -> Result:
    """Keyrow against the fastest of the others, each in the better of its runs."""
    runs = [(who, figure.median) for who, figure in figures.items()]
    if one_thread is not None:
        runs += one_thread.items()
        raw["one_thread_seconds"] = one_thread
    best = min(seconds for who, seconds in runs if who != "Keyrow")
    times = ", ".join(f"{who} {figure.milliseconds()}" for who, figure in figures.items())
    return Result(
        name,
        "speed-up",
        best / figures["Keyrow"].median,
        *targets,
        details="; ".join(filter(None, [times, note])),
        raw={"seconds": {who: figure.rounds for who, figure in figures.items()}, **raw},
    )


def print_table(results: list[Result]) -> None:
    table = Table("Row", "Measure", "Result", "First", "Goal", "Meets", "Details", box=box.MARKDOWN)
    for r in results:
        first = "shown" if r.first is None else f"{r.first:g}"
        table.add_row(
            r.name, r.measure, f"{r.value:.3g}", first, f"{r.goal:.3g}", r.verdict, r.details
        )
    Console(width=None if sys.stdout.isatty() else 240, markup=False).print(table)


def publish(machine: Mapping[str, str], results: list[Result], output: Path) -> int:
    """Prints the table and writes it as JSON. Returns 1 if a first target is missed."""
    print(", ".join(f"{name} {value}" for name, value in machine.items()))
    print_table(results)
    rows = [dataclasses.asdict(result) | {"meets": result.verdict} for result in results]
    output.parent.mkdir(exist_ok=True)
    output.write_text(json.dumps({"machine": machine, "results": rows}, indent=1) + "\n")
    return 0 if all(result.meets(result.first) for result in results) else 1
