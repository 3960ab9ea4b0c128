"""Reports loaded rows that a table's `max_rows` has no room for."""

import warnings
from collections.abc import Iterable, Mapping

from keyrow._base import _core
from keyrow._base.escaping import shortened
from keyrow._tables.base import BaseTable


def describe_excess(rows_by_table: Mapping[str, int]) -> str:
    counts = [f"{rows:,} of '{shortened(name)}'" for name, rows in rows_by_table.items()]
    more = f", and some of {len(counts) - 5} more tables" if counts[5:] else ""
    total = sum(rows_by_table.values())
    return f"the next step evicts {total:,} loaded rows: {', '.join(counts[:5])}{more}"


def warn_of_excess(rows_by_table: Mapping[str, int]) -> None:
    if rows_by_table:
        message = f"[load] {describe_excess(rows_by_table)}; raise max_rows to keep them"
        warnings.warn(message, stacklevel=2)


def local_excess(tables: Iterable[BaseTable]) -> dict[str, int]:
    """The rows over the limit in this process, by the tables' names."""
    return {t.name: rows for t in tables if (rows := _core.rows_over_limit(t._native))}
