"""Finds the tables and groups in an optimizer's first argument."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

from keyrow._torch.nn.anchor import Anchor
from keyrow._torch.nn.module import tables_in
from keyrow._torch.table import Table

Params = torch.nn.Module | Table | Mapping[str, Any] | Iterable[Any]


def groups_of(params: Params) -> list[Mapping[str, Any]]:
    if isinstance(params, Mapping):
        is_group = "params" in params and not all(isinstance(v, Table) for v in params.values())
        return [params if is_group else {"params": params}]
    if isinstance(params, torch.nn.Module | torch.Tensor) or not isinstance(params, Iterable):
        return [{"params": params}]
    items: list[Any] = list(params)
    return (
        items
        if items and isinstance(items[0], dict) and "params" in items[0]
        else [{"params": items}]
    )


def tables_of(name: str, params: object) -> Iterator[Table]:
    if isinstance(params, Table):
        yield params
    elif isinstance(params, Anchor):
        yield params.table
    elif isinstance(params, torch.nn.Module):
        yield from tables_in(params)
    elif isinstance(params, torch.Tensor):
        raise TypeError(
            f"[{name}] got a dense tensor of shape {list(params.shape)}. Pass the module itself, "
            "not its parameters(); give dense parameters to a torch optimizer, and join the two "
            "with kr.optim.Combined"
        )
    elif isinstance(params, Iterable) and not isinstance(params, str | bytes | set | frozenset):
        for item in params.values() if isinstance(params, Mapping) else params:
            yield from tables_of(name, item)
    else:
        raise TypeError(f"[{name}] params must be modules or tables, in order, not {params!r}")


def check_distinct(tables: Iterable[Table]) -> None:
    seen: set[Table] = set()
    for table in tables:
        if table in seen:
            raise ValueError(f"[optimizer] table {table.name!r} is given more than once")
        seen.add(table)
