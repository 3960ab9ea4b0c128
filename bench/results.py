"""A benchmark's figure, beside its targets."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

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
    **raw: Any,
) -> Result:
    """Keyrow against the fastest of the others."""
    best = min(figure.median for who, figure in figures.items() if who != "Keyrow")
    times = ", ".join(f"{who} {figure.milliseconds()}" for who, figure in figures.items())
    return Result(
        name,
        "speed-up",
        best / figures["Keyrow"].median,
        *targets,
        details="; ".join(filter(None, [times, note])),
        raw={"seconds": {who: figure.rounds for who, figure in figures.items()}, **raw},
    )
