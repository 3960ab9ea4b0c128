"""Scatters the contents of rank 0's table to the ranks that will own them."""

import dataclasses

import numpy as np
import torch

from keyrow._torch.distributed.communicator import Communicator
from keyrow._torch.table import Table
from keyrow._torch.table_shard import mark_of
from keyrow._torch.table_state import COUNTERS


def scatter_table(
    communicator: Communicator, table: Table, owner: int | None, seed: int, trainable: bool
) -> Table:
    """Returns this rank's shard as a new table. `table` stays as it is."""
    shard = Table._sharded(
        dataclasses.replace(table.config, seed=seed), table.device, communicator, owner
    )
    state = (table if communicator.rank == 0 else shard)._state()
    # Each row goes with its key. An entry of "usage" or "waiting" starts with its key.
    owners = dict.fromkeys(("keys", "rows"), shard._owners(state["keys"]))
    owners |= {name: shard._owners(state[name][:, 0]) for name in ("usage", "waiting")}
    for name, destinations in owners.items():
        state[name] = _scattered(communicator, state[name], destinations)
    for name in COUNTERS if communicator.rank > 0 else ():
        del state[name]
    shard._restore(shard._check_state(state | {"shard": mark_of(shard._shard)}))
    return shard.requires_grad_(trainable)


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
