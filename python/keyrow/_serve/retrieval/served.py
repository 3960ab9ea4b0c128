"""A retrieval export, followed through its versions."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from keyrow._base import _core
from keyrow._serve.retrieval.index import load_index

if TYPE_CHECKING:
    from keyrow._serve.retrieval.catalog import Catalog


def open_served(path: Path, verify: bool = False, exact: bool = False) -> _core.ServedRecommender:
    return _core.ServedRecommender(path, verify, (lambda _: None) if exact else load_index)


def description_of(version: _core.RecommenderVersion) -> dict[str, str]:
    description: dict[str, str] = json.loads(version.metadata)["model"]
    return description


def catalog_of(version: _core.RecommenderVersion) -> "Catalog":
    from keyrow._serve.retrieval.catalog import Catalog  # The server needs no pyarrow.

    description = description_of(version)
    return Catalog(version.ranker(), {r: description[f"{r}_type"] for r in ("user", "item")})
