"""Makes process groups for Keyrow's own traffic, so that it cannot interleave with the user's."""

import atexit
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.constants import default_pg_timeout

from keyrow._torch.internals.group_timeout import nccl_options, timeout_of

_groups_made = Counter[tuple[int, ...]]()  # For each set of ranks.


def groups_like(parent: Any) -> list[Any]:
    """New groups with the ranks and timeout of `parent`: for CPU tensors, and for CUDA tensors."""
    has_nccl, timeout = "nccl" in dist.get_backend_config(parent), timeout_of(parent)
    if parent is dist.group.WORLD:
        return [dist.new_group(None, timeout, "cpu:gloo,cuda:nccl" if has_nccl else "gloo")] * 2
    # `new_group` would involve the processes outside `parent`: they must agree on its name, and
    # join in NCCL's split. So the members connect under their own prefix in the parent's store.
    members = tuple(dist.get_process_group_ranks(parent))
    _groups_made[members] += 1

    def store(device: str) -> Any:
        prefix = f"keyrow/{_groups_made[members]}/{device}"
        return dist.PrefixStore(prefix, parent.get_group_store())  # type: ignore[attr-defined]

    rank, size, timeout = parent.rank(), parent.size(), timeout or default_pg_timeout
    gloo = dist.ProcessGroupGloo(store("cpu"), rank, size, timeout)
    if not has_nccl:
        return [gloo, gloo]
    options = nccl_options(timeout)
    options.global_ranks_in_group = list(members)
    nccl = dist.ProcessGroupNCCL(store("cuda"), rank, size, options)
    atexit.register(nccl.abort)  # `destroy_process_group` does not know of it.
    return [gloo, nccl]


def hang_up(gloo: Any, peers: Iterable[int]) -> None:
    """Closes a Gloo group's connections, so that no rank goes on waiting for this one. Aborting it
    does not, and they would stay open for as long as any of its transfers is referred to. But Gloo
    closes them all when a receive times out."""
    for peer in peers:
        with suppress(RuntimeError):  # At once, if this connection is closed already.
            never_sent = torch.empty(1, device="cpu")
            gloo.recv([never_sent], peer, 0).wait(timedelta(milliseconds=1))
