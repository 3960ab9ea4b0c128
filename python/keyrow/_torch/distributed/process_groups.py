"""Makes process groups for Keyrow's own traffic, so that it cannot interleave with the user's."""

import atexit
import ctypes
import math
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.constants import default_pg_timeout

from keyrow._torch.internals.group_timeout import nccl_options, timeout_of

_BETWEEN_PROBES = timedelta(seconds=2)
_SLOWEST_BYTES_PER_SECOND = 1e7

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


def outlasts_a_peer(work: Any, gloo: Any, peers: Sequence[int], size: int) -> bool:
    """Waits until a transfer of `size` bytes is over, or seems to have lost a peer for good.

    Gloo reports a closed connection to the messages that wait for it, but not to the one under way.
    A peer may also have finished its part and left, so the others get time to finish too.
    """
    deadline = math.inf
    while True:
        with suppress(RuntimeError):  # The next wait reports a real failure again.
            work.wait(_BETWEEN_PROBES)
        if work.is_completed():
            return False
        if time.monotonic() > deadline:
            return True
        if deadline == math.inf and any(_listen(gloo, peer) is None for peer in peers):
            deadline = time.monotonic() + size / _SLOWEST_BYTES_PER_SECOND


def hang_up(gloo: Any, peers: Iterable[int]) -> None:
    """Closes a Gloo group's connections, so that no rank goes on waiting for this one. Aborting it
    does not, and they would stay open for as long as any of its transfers is referred to. But Gloo
    closes them all when a receive times out."""
    # A thread whose message is cut off waits on until the timeout. Freeing the group would join it.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(gloo))
    for peer in peers:
        if (receive := _listen(gloo, peer)) is not None:
            with suppress(RuntimeError):
                receive.wait(timedelta(milliseconds=1))


def _listen(gloo: Any, peer: int) -> Any:
    """The receive of a message that is never sent, or None if the connection is closed."""
    with suppress(RuntimeError):
        return gloo.recv([torch.empty(1, device="cpu")], peer, 0)
    return None
