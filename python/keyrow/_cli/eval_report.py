"""What `keyrow eval` has found, as JSON or as text."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from keyrow._base.escaping import shortened
from keyrow._cli.tables import print_table
from keyrow._learn.importance import Figures
from keyrow._learn.paired_runs import Comparison
from keyrow._runs.comparison import Difference
from keyrow._runs.group_metrics import GroupQuality
from keyrow._runs.metrics import TITLES, Quality, shown


@dataclass(frozen=True)
class Overall:
    quality: Quality
    rows: int
    unknown: dict[str, float]

    def to_json(self) -> dict[str, Any]:
        return {**self.quality.figures, "rows": self.rows, "unknown": self.unknown}

    def show(self) -> None:
        print(f"{self.quality} on {self.rows:,} rows")


@dataclass(frozen=True)
class WithinGroups:
    column: str
    quality: GroupQuality
    all_groups: int
    has_weights: bool

    def to_json(self) -> dict[str, Any]:
        return {
            self.quality.name: self.quality.mean(),
            f"weighted_{self.quality.name}": self.quality.mean(weighted=True),
            "groups": len(self.quality.values),
            "all_groups": self.all_groups,
        }

    def show(self) -> None:
        quality, counted = self.quality, len(self.quality.values)
        which = "both labels" if quality.name == "group_auc" else "any weight"
        groups = f"{counted:,} group{'s' * (counted != 1)}"
        if counted < self.all_groups:
            groups = f"the {counted:,} of {self.all_groups:,} groups that have {which}"
        print(
            f"Mean {TITLES[quality.name.removeprefix('group_')]} within {shortened(self.column)}: "
            f"{shown(quality.mean())} over {groups}; {shown(quality.mean(weighted=True))} if each "
            f"counts by its {'weight' if self.has_weights else 'rows'}"
        )


@dataclass(frozen=True)
class Importance:
    losses: dict[str, Figures]
    rows: int
    all_rows: int

    def to_json(self) -> dict[str, Any]:
        columns = [{"column": column, **figures} for column, figures in self.losses.items()]
        return {"importance": columns, "importance_rows": self.rows}

    def show(self) -> None:
        subset = f", on {self.rows:,} rows drawn at random" * (self.rows < self.all_rows)
        print(f"\nHow much worse each figure gets when a column is shuffled{subset}:")
        names = next(iter(self.losses.values()), {})
        _print(
            ["Column", *(TITLES[name] for name in names)],
            [
                [shortened(column), *map(shown, figures.values())]
                for column, figures in self.losses.items()
            ],
        )


@dataclass(frozen=True)
class Against:
    run: Path
    comparison: Comparison

    def to_json(self) -> dict[str, Any]:
        figures = {name: asdict(figure) for name, figure in self.comparison.figures.items()}
        return {"against": {"run": str(self.run), "rows": self.comparison.rows, **figures}}

    def show(self) -> None:
        print(f"\nAgainst {shortened(str(self.run))}, on {self.comparison.rows:,} rows:")
        _print(
            ["Figure", "This run", "The other", "Difference", "95% interval", "This run is"],
            [
                [TITLES[name], shown(figure.this), shown(figure.other), *_verdict(name, figure)]
                for name, figure in self.comparison.figures.items()
            ],
        )


Section = Overall | WithinGroups | Importance | Against


def _verdict(name: str, figure: Difference) -> list[str]:
    difference = shown(figure.difference, "+")
    if figure.low is None or figure.high is None:
        return [difference, shown(None), "-"]
    verdict = "better" if (figure.low > 0) == name.endswith("auc") else "worse"
    return [
        difference,
        f"{shown(figure.low, '+')} to {shown(figure.high, '+')}",
        "not clearly different" if figure.low <= 0 <= figure.high else verdict,
    ]


def _print(titles: Sequence[str], rows: list[list[str]]) -> None:
    print_table({title: place == 0 for place, title in enumerate(titles)}, rows)
