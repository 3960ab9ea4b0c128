"""The size of a model that has tables."""

import torch

from keyrow._base.public import public
from keyrow._torch.nn.module import tables_in
from keyrow._torch.table import Table


@public("keyrow")
def count_parameters(model: torch.nn.Module, *, trainable_only: bool = False) -> int:
    """The number of dense parameters, plus `len(table) * table.dim` for each table.

    What is shared counts once. Optimizer state and buffers do not count, and with `trainable_only`
    neither does what is frozen. Sharded tables count with their rows on all ranks, so for a model
    that has any, all ranks call this, and get the same count of rows.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"[count_parameters] model must be a module, not {type(model).__name__}")
    # An anchor is empty, so it adds nothing here.
    dense = sum(p.numel() for p in model.parameters() if p.requires_grad or not trainable_only)
    tables = tables_in(model)

    def size(table: Table) -> int:
        return len(table) * table.dim if table.requires_grad or not trainable_only else 0

    total = dense + sum(size(table) for table in tables if table._shard is None)
    sharded = [(table, table._shard.communicator) for table in tables if table._shard]
    for communicator in dict.fromkeys(communicator for _, communicator in sharded):
        with communicator.collective():
            local = sum(size(table) for table, other in sharded if other is communicator)
            total += sum(communicator.all_gather("count_parameters", local, last=True))
    return total
