"""Derives the tables' configs from a run's settings and columns."""

import re
from collections import Counter
from collections.abc import Sequence

from keyrow._readers.logs.columns import Columns
from keyrow._readers.logs.names import normalized
from keyrow._runs.settings import Settings
from keyrow._tables.config import MAX_NAME_LENGTH, TableConfig


def table_configs(settings: Settings, columns: Columns) -> list[TableConfig]:
    """One config for each column of ids, in order."""
    return [
        TableConfig(
            table,
            settings.dim,
            features=[name],
            pooling="mean" if name in columns.bags else "sum",
            seed=settings.seed,
            dtype=settings.row_dtype.value,
            min_count=settings.min_count,
            max_rows=settings.max_rows,
            eviction=settings.eviction.value,
            ttl_steps=settings.ttl_steps,
        )
        for name, table in zip(columns.sparse, table_names(columns.sparse), strict=True)
    ]


def table_names(columns: Sequence[str]) -> list[str]:
    """A table's name seeds its rows, so it must not depend on how a file spells the column."""
    names = list(map(normalized, columns))
    starts = Counter(name[:MAX_NAME_LENGTH] for name in names)

    def table_name(name: str) -> str:
        # Folding the case can lengthen a name: `ß` becomes `ss`.
        if len(name) > MAX_NAME_LENGTH and starts[name[:MAX_NAME_LENGTH]] > 1:
            import hashlib  # Only here, since it loads OpenSSL.

            digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()
            return f"{name[:55]}~{digest[:16]}~{name[-55:]}"
        return name.upper() if re.fullmatch(r"c\d+", name) else name[:MAX_NAME_LENGTH]

    return list(map(table_name, names))
