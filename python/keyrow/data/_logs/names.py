"""Columns' names: how they are compared, and which are well known."""

import re

CRITEO_DENSE = tuple(f"I{i}" for i in range(1, 14))
CRITEO_SPARSE = tuple(f"C{i}" for i in range(1, 27))

# A log's other outcomes would give its label away.
OUTCOMES = frozenset(
    "click clicked clk is_click is_clicked has_click liked is_like conversion converted "  # noqa: SIM905
    "is_attributed purchased".split()
)
LABELS = OUTCOMES | {"label", "labels", "target", "y"}


def plain(name: str) -> str:
    """Names that differ in letter case, or in spaces, hyphens and underscores, are the same."""
    return re.sub(r"[\s_-]+", "_", name.strip()).casefold()


def words_of(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def natural_order(name: str) -> list[str]:
    """A key by which C2 comes before C10."""
    return [f"{part:0>20}" if part.isdigit() else part for part in re.split(r"(\d+)", plain(name))]


def listed(names: list[str] | tuple[str, ...], most: int = 12) -> str:
    shown = [name if name.isprintable() and name else repr(name) for name in names[:most]]
    return ", ".join(shown) + (f" and {len(names) - most} more" if len(names) > most else "")
