"""The tables of a PyTorch model, for `kr.export`."""

import torch

from keyrow._checkpoint.named_tables import NamedTable
from keyrow._torch.internals.state_dict_keys import without_wrappers
from keyrow._torch.nn.module import TableModule
from keyrow._torch.nn.table_attributes import table_attributes


def named_tables(model: torch.nn.Module) -> list[NamedTable]:
    """Under paths that ignore wrappers. A table that modules share comes once for each of them."""
    modules = list(model.named_modules(remove_duplicate=False))
    owned = [
        NamedTable.of(table, without_wrappers(model, path))
        for path, owner in modules
        if isinstance(owner, TableModule)
        for table in owner._tables.values()
    ]
    return owned + [
        NamedTable.of(table, without_wrappers(model, path))
        for path, module in modules
        for table in table_attributes(module).values()
    ]
