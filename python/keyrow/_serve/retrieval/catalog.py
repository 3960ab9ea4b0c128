"""Raw ids in, and tables of raw ids out."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from keyrow._base import _core
from keyrow._base.arguments import count
from keyrow._base.arrow import numbers_array
from keyrow._base.errors import InputError
from keyrow._base.escaping import shortened
from keyrow._readers.frames import as_column
from keyrow._readers.interactions.ids import INT64, SIDES, Ids
from keyrow._readers.logs.formats.arrow_types import as_cells
from keyrow._readers.logs.formats.log_file import text_of

Keys = npt.NDArray[np.int64]
Numbers = npt.NDArray[np.int32]

_RULES = _core.CellRules([], _core.Decimal.LIKELY_POINT, True)


class Lists(NamedTuple):
    """As the engine gives them."""

    offsets: npt.NDArray[np.int64]
    items: Numbers
    scores: npt.NDArray[np.float32]
    known: npt.NDArray[np.uint8]
    searches: int


@dataclass(frozen=True)
class Catalog:
    ranker: _core.Ranker
    types: Mapping[str, str]  # Of the users' and the items' ids.

    def numbers(self, role: str) -> Numbers:
        return np.arange(self.ranker.count(SIDES[role]), dtype=np.int32)

    def keys(self, role: str, numbers: Numbers) -> Keys:
        return self.ranker.keys(SIDES[role], numbers)

    def texts(self, role: str, numbers: Numbers) -> pa.Array:
        buffers = map(pa.py_buffer, self.ranker.texts(SIDES[role], numbers))
        return pa.Array.from_buffers(pa.large_string(), len(numbers), [None, *buffers])

    def ids(self, role: str, numbers: Numbers) -> pa.Array:
        """In the type that training was given."""
        if self.types[role] == INT64:
            return numbers_array(self.keys(role, numbers))
        return self.texts(role, numbers).cast(self.types[role])

    def table(self, lists: Lists, queries: Mapping[str, pa.Array], name: str = "item") -> pa.Table:
        """A row for each item of each list, after its query's cells."""
        owners = np.repeat(np.arange(len(lists.known)), np.diff(lists.offsets))
        ranks = np.arange(1, len(owners) + 1) - lists.offsets[owners]
        return pa.Table.from_arrays(
            [
                *(cells.take(numbers_array(owners)) for cells in queries.values()),
                self.ids("item", lists.items),
                numbers_array(ranks),
                numbers_array(lists.scores),
            ],
            [*queries, name, "rank", "score"],
        )

    def recommend(self, users: Any, k: int, include_seen: bool) -> pa.Table:
        options = _core.RankOptions(count("recommend", "k", k, 1), bool(include_seen))
        keys, given = keys_and_ids("users", users)
        return self.table(Lists(*self.ranker.recommend(keys, options)), {"user": given})

    def recommend_for(self, items: Any, k: int, include_seen: bool) -> pa.Table:
        options = _core.RankOptions(count("recommend_for", "k", k, 1), bool(include_seen))
        keys, _ = keys_and_ids("items", items)
        return self.table(Lists(*self.ranker.recommend_for(keys, options)), {})

    def similar(self, items: Any, k: int) -> pa.Table:
        options = _core.RankOptions(count("similar", "k", k, 1))
        keys, given = keys_and_ids("items", items)
        lists = Lists(*self.ranker.similar(keys, options))
        for place in np.flatnonzero(lists.known == 0)[:1]:
            raise InputError(
                f"the item '{shortened(text_of(given[place]))}' is not in the training rows, so "
                "nothing is known of it",
                "items",
                int(place),
            )
        return self.table(lists, {"item": given}, "similar")


def keys_and_ids(field: str, values: Any) -> tuple[Keys, pa.Array]:
    """Of one id or of many."""
    if isinstance(values, np.ndarray) and values.ndim == 0:
        values = values.reshape(1)
    elif isinstance(values, str | bytes) or not isinstance(values, Iterable):
        values = [values]
    elif isinstance(values, Mapping) or len(getattr(values, "shape", "1")) > 1:
        raise TypeError(f"{field} must be ids or one column of them, not a table")
    given = as_column(list(values) if isinstance(values, Set) else values, field)
    given = given.combine_chunks() if isinstance(given, pa.ChunkedArray) else given
    if pa.types.is_nested(given.type):
        raise InputError(f"{field} must be single ids, not of the type {given.type}", field)
    if pa.types.is_dictionary(given.type) or pa.types.is_string_view(given.type):
        given = _plain(given)
    ids = Ids.of(as_cells(given), _RULES)
    missing = ((int(place), "has no value") for place in np.flatnonzero(ids.missing))
    if (problem := ids.problem or next(missing, None)) is not None:
        raise InputError(f"{field}: the id at index {problem[0]} {problem[1]}", field, problem[0])
    is_mixed = ids.texts is not None and pa.types.is_large_binary(given.type)
    return ids.keys, ids.texts if is_mixed else given


def _plain(column: pa.Array) -> pa.Array:
    """Arrow cannot take from Polars' views."""
    if pa.types.is_dictionary(column.type):
        return _plain(column.dictionary).take(column.indices)
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column
