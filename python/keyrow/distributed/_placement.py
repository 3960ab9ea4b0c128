"""Which rank gets which whole table."""

from collections.abc import Sequence
from typing import Any

from keyrow._numbers import count


def device_mapping(sizes: Sequence[int], world_size: int) -> dict[str, Any]:
    """NVIDIA DLRM's placement of tables with these numbers of rows.

    Returns `bottom_mlp`, the rank that has the numerical features; `embedding`, each rank's tables
    by position; and `vectors_per_gpu`. Above four ranks, rank 0 gets no table.
    """
    sizes = [count("device_mapping", "a size", size) for size in sizes]
    spared = int(count("device_mapping", "world_size", world_size, least=1) > 4)
    filling: list[list[int]] = [[] for _ in range(world_size - spared)]
    room = -(-len(sizes) // len(filling))
    full: list[list[int]] = [[]] if spared else []
    for position in sorted(range(len(sizes)), key=lambda position: -sizes[position]):
        filling[0].append(position)
        if len(filling[0]) == room:
            full.append(filling.pop(0))
        filling.sort(key=lambda tables: sum(sizes[t] for t in tables))
    embedding = full + filling
    vectors = [len(tables) + (rank == 0) for rank, tables in enumerate(embedding)]
    return {"bottom_mlp": 0, "embedding": embedding, "vectors_per_gpu": vectors}
