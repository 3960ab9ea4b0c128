"""The Faiss index of a large catalog's vectors, and the only importer of Faiss."""

import importlib.util
import math
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import numpy.typing as npt

from keyrow._base.extras import MissingExtraError

Vectors = npt.NDArray[np.float32]
Bytes = npt.NDArray[np.uint8]
Search = Callable[[Vectors, npt.NDArray[np.int64]], None]

MIN_ITEMS = 100_000  # A scan of fewer takes a few milliseconds.

_INSTALL = "Run pip install faiss-cpu, or pip install '.[faiss]' in Keyrow's source folder."
_TRAINING_ROWS_PER_LIST = 40
_QUERIES, _NEAREST, _MIN_RECALL = 200, 128, 0.95


def has_faiss() -> bool:
    return importlib.util.find_spec("faiss") is not None


def require_faiss() -> ModuleType:
    if not has_faiss():
        raise MissingExtraError(f"an index needs Faiss. {_INSTALL}", name="faiss")
    import faiss

    module: ModuleType = faiss
    return module


def build_index(items: Vectors, users: Vectors) -> Bytes:
    """Inverted lists of 8-bit codes. It searches as many lists as these users need to get 95% of
    what a search of all lists gives them, but in a large index at most an eighth."""
    faiss = require_faiss()
    lists = max(min(math.isqrt(len(items)), len(items) // _TRAINING_ROWS_PER_LIST), 1)
    items, users = _padded(items), _padded(users[:_QUERIES])
    index = faiss.index_factory(items.shape[1], f"IVF{lists},SQ8", faiss.METRIC_INNER_PRODUCT)
    index.cp.max_points_per_centroid, index.cp.min_points_per_centroid = _TRAINING_ROWS_PER_LIST, 1
    index.train(items)
    index.add(items)

    def found(probes: int) -> Any:
        index.nprobe = probes
        return index.search(users, min(_NEAREST, len(items)))[1]

    wanted, probes, max_probes = found(lists), 1, min(max(lists // 8, 64), lists)
    while probes < max_probes and np.mean(list(map(np.isin, wanted, found(probes)))) < _MIN_RECALL:
        probes = min(2 * probes, max_probes)
    index.nprobe = probes
    return np.asarray(faiss.serialize_index(index))


def load_index(stored: Bytes) -> Search | None:
    if not has_faiss():
        warnings.warn(
            f"the export has an index, but without Faiss all vectors are scanned. {_INSTALL}",
            stacklevel=2,
        )
        return None
    faiss = require_faiss()
    try:
        index = faiss.deserialize_index(stored)
    except RuntimeError:
        raise ValueError("[export] this version of Faiss cannot read the index") from None

    def search(queries: Vectors, items: npt.NDArray[np.int64]) -> None:
        items[:] = index.search(_padded(queries), items.shape[1])[1]

    return search


def _padded(vectors: Vectors) -> Vectors:
    """Faiss's fast kernels take whole SIMD vectors."""
    return np.pad(vectors, [(0, 0), (0, -vectors.shape[1] % 16)])
