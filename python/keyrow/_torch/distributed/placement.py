"""Which rank gets which whole table."""

from collections.abc import Mapping, Sequence
from typing import Any

from keyrow._base.arguments import count
from keyrow._base.public import public
from keyrow._torch.nn.module import TableModule
from keyrow._torch.table import Table

Placement = str | Mapping[str, int]


def owners_of(
    modules: Mapping[str, TableModule], placement: Placement, world_size: int
) -> dict[Table, int | None]:
    """The rank of each table, in the model's order; `None` if it is sharded row-wise."""
    paths = {table: path for path, m in modules.items() for table in m._tables.values()}
    if isinstance(placement, Mapping):
        return {**_as_named(paths, placement, world_size)}
    if placement not in ("rows", "tables"):
        raise ValueError(
            f"[shard] placement = {placement!r} must be 'rows', 'tables' or a dict from table "
            "name to rank"
        )
    owners: dict[Table, int | None] = dict.fromkeys(paths)
    if placement == "tables":
        # How a table will grow is not known, but what it sends for each sample is.
        widths = {table: table.dim * len(table.config.feature_names) for table in paths}
        loads = [0] * world_size
        for table in sorted(paths, key=lambda table: -widths[table]):
            owners[table] = rank = loads.index(min(loads))
            loads[rank] += widths[table]
    return owners


def _as_named(
    paths: Mapping[Table, str], placement: Mapping[str, int], world_size: int
) -> dict[Table, int]:
    names = {table: (f"{path}.{table.name}", table.name, path) for table, path in paths.items()}
    known = {name for aliases in names.values() for name in aliases}
    for unknown in (name for name in placement if name not in known):
        raise ValueError(f"[shard] placement names {unknown!r}, and the model has no such table")
    owners = {}
    for table, aliases in names.items():
        if (name := next((name for name in aliases if name in placement), None)) is None:
            raise ValueError(f"[shard] placement has no rank for table {table.name!r}")
        owners[table] = count("shard", f"the rank of {name!r}", placement[name])
        if owners[table] >= world_size:
            raise ValueError(
                f"[shard] placement puts {name!r} on rank {owners[table]}, "
                f"and there are {world_size}"
            )
    return owners


@public("keyrow.distributed")
def device_mapping(sizes: Sequence[int], world_size: int) -> dict[str, Any]:
    """NVIDIA DLRM's placement of tables with these numbers of rows.

    Returns `bottom_mlp`, the rank that has the numerical features; `embedding`, each rank's tables
    by position; and `vectors_per_gpu`. Above four ranks, rank 0 gets no table.
    """
    sizes = [count("device_mapping", "a size", size) for size in sizes]
    reserved = int(count("device_mapping", "world_size", world_size, least=1) > 4)
    filling: list[list[int]] = [[] for _ in range(world_size - reserved)]
    tables_per_rank = -(-len(sizes) // len(filling))
    full: list[list[int]] = [[]] if reserved else []
    for position in sorted(range(len(sizes)), key=lambda position: -sizes[position]):
        filling[0].append(position)
        if len(filling[0]) == tables_per_rank:
            full.append(filling.pop(0))
        filling.sort(key=lambda tables: sum(sizes[t] for t in tables))
    embedding = full + filling
    vectors = [len(tables) + (rank == 0) for rank, tables in enumerate(embedding)]
    return {"bottom_mlp": 0, "embedding": embedding, "vectors_per_gpu": vectors}
