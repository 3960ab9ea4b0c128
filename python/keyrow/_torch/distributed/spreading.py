"""Hands each rank its part of what a table holds on rank 0."""

import dataclasses

import numpy as np
import torch

from keyrow._torch.distributed.communicator import Communicator
from keyrow._torch.table import Table
from keyrow._torch.table_shard import mark_of
from keyrow._torch.table_state import COUNTERS


def spread_part(
    communicator: Communicator, table: Table, owner: int | None, seed: int, thawed: bool
) -> Table:
    """A new table. `table` stays as it is."""
    part = Table._sharded(
        dataclasses.replace(table.config, seed=seed), table.device, communicator, owner
    )
    state = (table if communicator.rank == 0 else part)._state()
    # Rows and usage follow their keys, and a waiting key is the first number of its entry.
    owners = dict.fromkeys(("keys", "rows"), part._owners(state["keys"]))
    owners |= {name: part._owners(state[name][:, 0]) for name in ("usage", "waiting")}
    for name, own in owners.items():
        state[name] = _scattered(communicator, state[name], own)
    for name in COUNTERS if communicator.rank > 0 else ():
        del state[name]
    part._restore(part._check_state(state | {"shard": mark_of(part._shard)}))
    return part.requires_grad_(thawed)


def _scattered(
    communicator: Communicator, items: torch.Tensor, owners: torch.Tensor
) -> torch.Tensor:
    width = items.shape[1:].numel() * items.element_size()
    counts = owners.bincount(minlength=communicator.size).numpy()
    ordered = items[owners.argsort(stable=True)].flatten()
    sizes = communicator.exchange_headers("shard", np.asarray(counts[:, None]), last=False)[:, 0]
    data = ordered.view(torch.uint8) if len(ordered) else ordered.to(torch.uint8)
    received = communicator.all_to_all(data, (counts * width).tolist(), (sizes * width).tolist())
    return received.view(items.dtype).view(-1, *items.shape[1:]) if len(received) else items[:0]
