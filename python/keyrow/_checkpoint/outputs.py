"""A checkpoint's `outputs` file: the order and pooling of each module's features, on which the
layers after it depend."""

from collections.abc import Collection
from itertools import zip_longest
from typing import Any, NamedTuple

from keyrow._base.escaping import shortened
from keyrow._tables.config import TableConfig


class Output(NamedTuple):
    feature: str
    table: str
    pooling: str
    weighted: bool | None  # `None` where each lookup decides that, as on NumPy arrays.

    def __str__(self) -> str:
        pooling = ("weighted " if self.weighted else "") + self.pooling
        source = "" if self.feature == self.table else f" in '{shortened(self.table)}'"
        return f"the {shortened(pooling)} of '{shortened(self.feature)}'{source}"


def outputs_of(config: TableConfig, weighted: bool | None) -> list[Output]:
    return [Output(name, config.name, config.pooling, weighted) for name in config.feature_names]


def first_difference(
    records: list[dict[str, Any]], outputs: list[Output], tables: Collection[str]
) -> str | None:
    """Describes the first of a module's outputs that is not the saved one. A feature may have a new
    name, but not that of another. Tables that only one side has are reported elsewhere."""
    saved = [Output(**record) for record in records if record["table"] in tables]
    saved_tables, saved_features = {o.table for o in saved}, {o.feature for o in saved}
    for old, new in zip_longest(saved, [o for o in outputs if o.table in saved_tables]):
        if old and new and old.weighted is None:
            old = old._replace(weighted=new.weighted)
        renamed = old and new and old[1:] == new[1:] and new.feature not in saved_features
        if old != new and not renamed:
            return f"{old or 'nothing'} was saved where this has {new or 'nothing'}"
    return None
