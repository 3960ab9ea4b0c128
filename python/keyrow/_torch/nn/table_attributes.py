"""The tables that a module holds itself, as in `self.prices = kr.Table(config)`."""

from collections.abc import Iterable
from typing import Any

import torch

from keyrow._torch.nn.module import TableModule
from keyrow._torch.table import Table


def table_attributes(module: torch.nn.Module) -> dict[str, Table]:
    """By their attribute's name. Within a list, a tuple or a dict, a dot and the key follow."""
    owned = module._tables if isinstance(module, TableModule) else None
    tables = {}
    for name, value in vars(module).items():
        if isinstance(value, Table):
            tables[name] = value
        elif value is not owned:
            tables |= {
                f"{name}.{k}": item for k, item in items_in(value) if isinstance(item, Table)
            }
    return tables


def items_in(value: Any) -> Iterable[tuple[Any, Any]]:
    """The keys and items of a list, a tuple or a dict. Anything else has none."""
    if isinstance(value, dict):
        return value.items()
    return enumerate(value) if isinstance(value, list | tuple) else ()
