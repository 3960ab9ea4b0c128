"""The processes of a run: one, or those that torchrun has started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy.typing as npt

from keyrow._base.errors import UserError
from keyrow._base.processes import Processes, RankError, SingleProcess
from keyrow._runs.settings import Place


class ProcessGroup:
    """This class serves one process. For several, a back end overrides the two `gather` calls. Each
    call takes a `what` that names it, so that a rank in another call is detected."""

    def __init__(self, processes: Processes | None = None) -> None:
        self._processes = processes or SingleProcess()
        self.rank, self.size = self._processes.rank, self._processes.size

    @contextmanager
    def together(self, what: str) -> Iterator[None]:
        """Surrounds work in which any rank may find a user's mistake. All ranks then raise it."""
        try:
            with self._processes.collective():
                yield
                self._processes.all_gather(what, None, last=True)
        except RankError as error:
            if isinstance(error, ValueError):
                raise UserError(str(error)) from None
            raise

    def broadcast(self, what: str, value: Any, *, last: bool = True) -> Any:
        """Rank 0's value, which JSON must be able to hold. Inside `together`, it is not `last`."""
        return self._processes.all_gather(what, value, last=last)[0]

    def sums(self, what: str, values: list[float]) -> list[float]:
        """The sum of each value over the ranks. All ranks get the same bits."""
        by_rank = self._processes.all_gather(what, values, last=True)
        return list(map(sum, zip(*by_rank, strict=True)))

    def gather_integers(self, what: str, *numbers: int) -> list[list[int]]:
        """For each of up to two numbers, its value on every rank. Cheap enough for every step."""
        return [[number] for number in numbers]

    def gather_array(self, values: npt.NDArray[Any]) -> npt.NDArray[Any]:
        """Rank 0 gets all ranks' values, end to end. The others get none."""
        return values


def local_place(place: Place) -> Place:
    """Under torchrun, `cuda` means this rank's GPU."""
    if place.device == "cuda" and "LOCAL_RANK" in os.environ:
        return replace(place, device=f"cuda:{os.environ['LOCAL_RANK']}")
    return place
