"""The ranks that torchrun has started, as the training loop's process group."""

import os
import re
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
import torch.distributed as dist
from torch.distributed.rendezvous import rendezvous

from keyrow._base.errors import UserError
from keyrow._base.processes import RankError
from keyrow._learn.process_group import ProcessGroup
from keyrow._readers.ranks import Arrays, packed, unpacked
from keyrow._torch.distributed.communicator import Communicator


class TorchGroup(ProcessGroup):
    """The ranks of `parent`, by default all. They make it together."""

    def __init__(self, parent: dist.ProcessGroup | None = None) -> None:
        self._communicator = Communicator(parent, 2)
        super().__init__(self._communicator)

    def all_gather_arrays(self, what: str, arrays: Sequence[npt.NDArray[Any]]) -> list[Arrays]:
        message, size = packed(arrays), self.size
        header = np.full((size, 1), len(message))
        sizes = self._communicator.exchange_headers(what, header, last=False)[:, 0].tolist()
        sent = torch.from_numpy(np.tile(message, size))
        received = self._communicator.all_to_all(sent, [len(message)] * size, sizes)
        return [unpacked(part.numpy()) for part in received.split(sizes)]

    def gather_integers(self, what: str, *numbers: int) -> list[list[int]]:
        rows = self._communicator.exchange_headers(what, np.tile(numbers, (self.size, 1)))
        lists: list[list[int]] = rows[:, : len(numbers)].T.tolist()
        return lists

    def gather_array(self, values: npt.NDArray[Any]) -> npt.NDArray[Any]:
        [sizes], nothing = self.gather_integers("the scores", len(values)), [0] * self.size
        sent = [len(values), *nothing[1:]]
        return self._communicator.all_to_all(
            torch.from_numpy(values), sent, nothing if self.rank else sizes
        ).numpy()


_by_parent = weakref.WeakKeyDictionary[dist.ProcessGroup, TorchGroup]()


def group_of(parent: dist.ProcessGroup) -> TorchGroup:
    """The same one for each call, since its sockets and threads last as long as the job."""
    if parent not in _by_parent:
        _by_parent[parent] = TorchGroup(parent)
    return _by_parent[parent]


@contextmanager
def joined_group(device: torch.device, timeout: float) -> Iterator[ProcessGroup]:
    if os.environ.get("WORLD_SIZE", "1") == "1":
        yield ProcessGroup()
        return
    limit = timedelta(seconds=timeout)
    try:
        try:
            store, rank, size = next(rendezvous("env://", timeout=limit))
        except ValueError as error:
            raise UserError(f"WORLD_SIZE is set; start the ranks with torchrun. {error}") from None
        if device.type == "cuda":
            torch.cuda.set_device(device)
        # Torchrun's store outlives a restart, and still has the addresses of the dead ranks.
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        dist.init_process_group(
            "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo",
            store=dist.PrefixStore(f"keyrow/{attempt}", store),  # type: ignore[attr-defined]
            rank=rank,
            world_size=size,
            timeout=limit,
        )
        yield TorchGroup()
    except RuntimeError as error:
        # DDP has no error type for a lost rank.
        is_lost = isinstance(error, dist.DistError) or re.search("gloo|NCCL|by peer", str(error))
        if isinstance(error, RankError) or not is_lost:
            raise
        raise RankError(
            f"rank {os.environ.get('RANK')} has lost another rank, which has died, has failed or "
            f"did not come within the timeout ({error})"
        ) from None
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()
