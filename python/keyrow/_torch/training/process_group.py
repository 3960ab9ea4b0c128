"""The processes of a run: one, or those that torchrun has started."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
import torch.distributed as dist
from torch.distributed.rendezvous import rendezvous

from keyrow._base.errors import UserError
from keyrow._runs.settings import Place
from keyrow._torch.distributed.communicator import Alone, Communicator, RankError


class Team:
    def __init__(self, ranks: Communicator | None = None) -> None:
        self._ranks = ranks
        self.ranks = ranks or Alone()
        self.rank, self.size = self.ranks.rank, self.ranks.size

    @contextmanager
    def together(self, what: str) -> Iterator[None]:
        """For work in which any rank may meet a user's mistake. It ends on all ranks, or on
        none."""
        try:
            with self.ranks.collective():
                yield
                self.ranks.all_gather(what, None, last=True)
        except RankError as error:
            if isinstance(error, ValueError):
                raise UserError(str(error)) from None
            raise

    def each(self, what: str, *numbers: int) -> list[list[int]]:
        """Up to two numbers, each as a list over the ranks."""
        if self._ranks is None:
            return [[number] for number in numbers]
        rows = self._ranks.exchange_headers(what, np.tile(numbers, (self.size, 1)))
        lists: list[list[int]] = rows[:, : len(numbers)].T.tolist()
        return lists

    def sums(self, what: str, values: list[float]) -> list[float]:
        """They are the same on all ranks, bit for bit."""
        return list(map(sum, zip(*self.ranks.all_gather(what, values, last=True), strict=True)))

    def on_first(self, values: npt.NDArray[Any]) -> npt.NDArray[Any]:
        """All ranks' values on rank 0, and none on the others."""
        if self._ranks is None:
            return values
        [sizes], nothing = self.each("the scores", len(values)), [0] * self.size
        sent = [len(values), *nothing[1:]]
        return self._ranks.all_to_all(
            torch.from_numpy(values), sent, nothing if self.rank else sizes
        ).numpy()


def launcher() -> str | None:
    """Names the torchrun that has started this process, alike in all its restarts."""
    if "TORCHELASTIC_RESTART_COUNT" not in os.environ:
        return None
    with suppress(OSError):
        status = Path(f"/proc/{os.getppid()}/stat").read_bytes()
        return f"{os.getppid()} {int(status.rpartition(b')')[2].split()[19])}"  # Its start time.
    return None


def own_place(place: Place) -> Place:
    """Under torchrun, `cuda` is this rank's GPU."""
    if place.device == "cuda" and "LOCAL_RANK" in os.environ:
        return replace(place, device=f"cuda:{os.environ['LOCAL_RANK']}")
    return place


@contextmanager
def joined_team(device: torch.device, timeout: float) -> Iterator[Team]:
    if os.environ.get("WORLD_SIZE", "1") == "1":
        yield Team()
        return
    patience = timedelta(seconds=timeout)
    try:
        try:
            store, rank, size = next(rendezvous("env://", timeout=patience))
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
            timeout=patience,
        )
        yield Team(Communicator(None, 2))
    except RuntimeError as error:
        # DDP has no error of its own for this.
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
