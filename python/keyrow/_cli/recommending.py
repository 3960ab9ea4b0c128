"""`keyrow recommend` and `keyrow similar`: their work."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import compute

from keyrow._base import _core
from keyrow._base.arrow import array_of, cells_of
from keyrow._base.errors import as_user_error
from keyrow._cli.progress import RowProgress, notice
from keyrow._learn.cores import sharing_cores
from keyrow._learn.graphrank.model import GraphRankModel
from keyrow._readers.interactions.user_list import read_users
from keyrow._readers.options import ReadOptions
from keyrow._runs.score_files import check_output, formula_notice, opened_sink
from keyrow._serve.retrieval.catalog import Catalog, Keys, Lists
from keyrow._serve.retrieval.export import catalog_in

_ROWS_AT_ONCE = 1 << 19


def write_recommendations(
    run: Path,
    output: Path,
    users: Path | None,
    column: str | None,
    options: ReadOptions,
    k: int,
    include_seen: bool,
) -> dict[str, int]:
    with as_user_error():
        check_output(output, run, [users] if users else [])
    model = GraphRankModel.load_finished(run)
    catalog, saved = catalog_in(model), model.recipe.columns.user or ""
    keys, ids = read_users(users, options, column, saved, notice) if users else _all_users(catalog)
    counts = {"users": len(keys), "unknown_users": 0, "rows": 0}
    step = max(_ROWS_AT_ONCE // min(k, catalog.ranker.count(_core.Side.ITEM)), 1)

    def tables(bar: RowProgress) -> Iterator[pa.Table]:
        for some in (slice(first, first + step) for first in range(0, len(keys), step)):
            lists = Lists(*catalog.ranker.recommend(keys[some], _core.RankOptions(k, include_seen)))
            counts["unknown_users"] += int((lists.known == 0).sum())
            counts["rows"] += len(lists.items)
            yield catalog.table(lists, {"user": ids[some]})
            bar.advance(len(lists.known))

    with sharing_cores(), RowProgress("Ranking", len(keys)) as bar:
        write_tables(output, tables(bar))
    if unknown := counts["unknown_users"]:
        notice(f"Unknown users, who got the most popular items: {unknown:,} of {len(keys):,}.")
    notice(f"Wrote {counts['rows']:,} rows for {len(keys):,} user{'s' * (len(keys) > 1)}.")
    return counts


def similar_items(run: Path, items: list[str], k: int, output: Path) -> pa.Table:
    with as_user_error():
        check_output(output, run, [])
    catalog = catalog_in(GraphRankModel.load_finished(run))
    return catalog.similar(array_of(items).cast(pa.string()), k)


def write_tables(output: Path, tables: Iterable[pa.Table]) -> None:
    rest = iter(tables)
    with as_user_error():
        first = next(rest)
        with opened_sink(output, first.schema) as sink:
            for table in chain([first], rest):
                sink.write(table)
    if sink.formulas:
        notice(formula_notice(sink.formulas))


def _all_users(catalog: Catalog) -> tuple[Keys, pa.Array]:
    """By number if all ids are whole numbers, and otherwise by text."""
    numbers = catalog.numbers("user")
    texts = catalog.texts("user", numbers)
    if compute.match_substring_regex(texts, r"^-?[1-9]\d{0,17}$|^0$").false_count:
        numbers = cells_of(compute.sort_indices(texts).cast(pa.int64()))[0].astype(np.int32)
    return catalog.keys("user", numbers), catalog.ids("user", numbers)
