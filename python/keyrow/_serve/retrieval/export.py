"""Exports a retrieval run, and compares the export's lists with the exact ones."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from keyrow._base import _core
from keyrow._base.errors import as_user_error
from keyrow._learn.graphrank.model import GraphRankModel
from keyrow._readers.interactions.ids import SIDES
from keyrow._serve.retrieval.catalog import Catalog, Keys, Lists, Numbers
from keyrow._serve.retrieval.index import Vectors, build_index
from keyrow._serve.writing import TableSource, Written, write_export

_SAMPLE_USERS = 1000


@dataclass(frozen=True)
class IndexRecall:
    """The shares of the exact lists' items that the lists with the index have."""

    recall: float
    search_recall: float  # Of the lists by the vectors alone, which all come from the index.
    searching_users: float  # The share of the users whose list needs a search.


def catalog_in(model: GraphRankModel) -> Catalog:
    return Catalog(model.native.ranker(), model.recipe.types)


def vectors_of(catalog: Catalog, role: str, numbers: Numbers) -> Vectors:
    rows = np.empty((len(numbers), catalog.ranker.vector_dim), np.float32)
    catalog.ranker.vectors(SIDES[role], numbers, rows)
    return rows


def sample_users(catalog: Catalog) -> Numbers:
    users = catalog.numbers("user")
    return np.random.default_rng(0).choice(users, min(len(users), _SAMPLE_USERS), replace=False)


def overlap(wanted: Lists, got: Lists) -> float:
    """The share of the items in `wanted` that the same lists of `got` have."""

    def pairs(lists: Lists) -> Keys:
        return np.repeat(np.arange(len(lists.known)), np.diff(lists.offsets)) << 32 | lists.items

    return float(np.isin(pairs(wanted), pairs(got)).mean()) if len(wanted.items) else 1.0


def write_recommender(model: GraphRankModel, out: Path, dtype: str, with_index: bool) -> Written:
    catalog, recipe = catalog_in(model), model.recipe
    tensors = catalog.ranker.tensors()
    del tensors["history.times"]
    vectors = vectors_of(catalog, "item", catalog.numbers("item"))
    if with_index:
        tensors["index"] = build_index(vectors, vectors_of(catalog, "user", sample_users(catalog)))
    table = TableSource("item", (tensors["item.keys"], vectors[:, :-1]), dtype)
    description = {
        "version": 1,
        "kind": "graphrank",
        **{role: getattr(recipe.columns, role) for role in SIDES},
        **{f"{role}_type": kind for role, kind in recipe.types.items()},
    }
    with as_user_error():
        return write_export(out, [table], tensors, json.dumps({"model": description}))


def index_recall(exact: Catalog, indexed: Catalog, k: int) -> IndexRecall:
    users = exact.keys("user", sample_users(exact))

    def lists(method: _core.Method) -> list[Lists]:
        options = _core.RankOptions(k, method=method)
        return [Lists(*each.ranker.recommend(users, options)) for each in (exact, indexed)]

    full = lists(_core.Method.MODEL)
    return IndexRecall(
        overlap(*full), overlap(*lists(_core.Method.VECTORS)), full[0].searches / len(users)
    )
