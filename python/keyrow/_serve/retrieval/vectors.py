"""Writes the users' and the items' vectors as Parquet, for a vector database."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from keyrow._base import _core
from keyrow._base.arrow import array_of, numbers_array
from keyrow._base.files import replacing
from keyrow._readers.interactions.ids import SIDES
from keyrow._serve.retrieval.catalog import Catalog, Lists
from keyrow._serve.retrieval.export import overlap, sample_users, vectors_of
from keyrow._serve.vectors import ID_SCHEMA

_BIAS_FACTORS = (0.25, 0.5, 1, 2, 4, 8)
_GROUP_VALUES = 4 << 20


def best_bias_factor(catalog: Catalog, k: int) -> tuple[float, float]:
    """The factor on the items' biases with which the vectors alone find most of the model's lists,
    and the share that they find."""
    users = catalog.keys("user", sample_users(catalog))
    wanted = Lists(*catalog.ranker.recommend(users, _core.RankOptions(k)))

    def share(factor: float) -> float:
        options = _core.RankOptions(k, method=_core.Method.VECTORS, bias_factor=factor)
        return overlap(wanted, Lists(*catalog.ranker.recommend(users, options)))

    shares = {factor: share(factor) for factor in _BIAS_FACTORS}
    return max(shares.items(), key=lambda entry: entry[1])


def write_id_vectors(catalog: Catalog, file: Path, bias_factor: float) -> None:
    step = _GROUP_VALUES // catalog.ranker.vector_dim
    with (
        replacing(file) as stream,
        pq.ParquetWriter(stream, ID_SCHEMA, use_dictionary=["table"]) as writer,
    ):
        for role in SIDES:
            every = catalog.numbers(role)
            for numbers in (every[first : first + step] for first in range(0, len(every), step)):
                rows = vectors_of(catalog, role, numbers)
                rows[:, -1] *= bias_factor if role == "item" else 1
                offsets = np.arange(len(rows) + 1, dtype=np.int32) * rows.shape[1]
                columns = [
                    array_of([role]).take(numbers_array(np.zeros_like(numbers))),
                    catalog.texts(role, numbers),
                    numbers_array(catalog.keys(role, numbers)),
                    pa.ListArray.from_arrays(numbers_array(offsets), numbers_array(rows.ravel())),
                ]
                writer.write_table(pa.Table.from_arrays(columns, ID_SCHEMA.names).cast(ID_SCHEMA))
