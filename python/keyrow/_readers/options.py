"""The user's options for reading a log, from flags or from `ClickLog`'s arguments."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

FRAME = Path("the frame")  # In messages about a table in memory, in place of a file's name.


class Task(str, Enum):
    BINARY = "binary"
    REGRESSION = "regression"
    RETRIEVAL = "retrieval"


@dataclass(frozen=True)
class PairColumns:
    """The columns that retrieval reads. Each has a flag of the same name."""

    user: str | None = None
    item: str | None = None
    time: str | None = None
    weight: str | None = None


@dataclass(frozen=True)
class ReadOptions:
    """Each field has a command-line flag of the same name."""

    label: str | None = None
    dense: tuple[str, ...] = ()
    sparse: tuple[str, ...] = ()
    bags: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    skip_bad_lines: bool | None = False  # `None` where the user has no such option.
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    bag_separator: str | None = None
    missing: tuple[str, ...] = ()
    threshold: float | None = None
    task: Task | None = None  # By default that of an earlier run, or else binary.
    weight: str | None = None
    positive: str | None = None

    def named_columns(self) -> list[str]:
        sparse = [name for name in self.sparse if name not in self.bags]
        single = filter(None, [self.label, self.weight])
        return [*single, *self.dense, *sparse, *self.bags, *self.ignore]

    def find_error(self) -> tuple[str, str] | None:
        """The name of the first invalid option and what is wrong with it, or `None`."""
        separator = self.separator
        if separator is not None and (
            not 0 < len(separator) <= 4
            or any(c in '"\r\n\0' or (c.isalnum() and len(separator) > 1) for c in separator)
        ):
            return "separator", f"{separator!r} must be one character, or a few signs such as ::"
        if self.decimal not in (None, ".", ","):
            return "decimal", f"{self.decimal!r} must be . or ,"
        if self.bag_separator == "":
            return "bag_separator", "'' must be at least one character"
        if self.threshold is not None and not math.isfinite(self.threshold):
            return "threshold", f"{self.threshold} must be a finite number"
        for name in ("weight", "positive"):
            if (value := getattr(self, name)) is not None and not value.strip():
                return name, f"{value!r} must not be empty"
        if self.positive is not None and self.threshold is not None:
            return "positive", f"{self.positive!r} cannot be combined with a threshold"
        for name in ("positive", "threshold") if self.task is Task.REGRESSION else ():
            if (value := getattr(self, name)) is not None:
                return name, f"{value!r} makes two classes, which a regression does not have"
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            return "encoding", f"{self.encoding!r} must name an encoding, such as cp1252 or gbk"
        return None


def comma_separated(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(item.strip() for text in texts for item in text.split(",") if item.strip())
