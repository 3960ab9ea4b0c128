"""Describes a run's columns, and how their cells are read, for the metadata of its export."""

from typing import Any

from keyrow._readers.logs.names import normalized
from keyrow._runs.record import Record


def input_metadata(record: Record) -> dict[str, Any]:
    """The value of the metadata's member "inputs", which src/serve/inputs.cpp reads."""
    columns, conventions = record.columns, record.columns.conventions
    # A log with decimal commas writes the id 5 as 5,0 where its column has had gaps.
    id_decimal = "," if "," in conventions.decimals.values() else None

    def described(name: str, kind: str, decimal: str | None = None) -> dict[str, Any]:
        return {
            "name": name,
            "kind": kind,
            "decimal": conventions.decimal or conventions.decimals.get(normalized(name), decimal),
            "separator": conventions.list_separator(name),
            "brackets": kind == "numbers" or conventions.reads_brackets(name),
        }

    numbers = [
        described(name, "numbers") | {"width": len(places)}
        if normalized(name) in conventions.widths
        else described(name, "number")
        for name, places in columns.number_sources().items()
    ]
    bags = set(columns.bags)
    ids = [described(name, "bag" if name in bags else "id", id_decimal) for name in columns.sparse]
    return {
        "conventions": conventions.version,
        "missing": list(conventions.missing),
        "missing_is_nan": conventions.missing_is_nan,
        "logarithm": record.log_dense,
        "columns": numbers + ids,
    }
