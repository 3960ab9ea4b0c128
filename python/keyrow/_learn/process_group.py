"""The processes of a run: one, or those that torchrun has started."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

import numpy.typing as npt

from keyrow._base.errors import UserError
from keyrow._base.processes import Processes, RankError, SingleProcess
from keyrow._readers.ranks import Ranks
from keyrow._runs.settings import Place

_Item = TypeVar("_Item")


class ReadError(UserError):
    """One rank has met a mistake in its own rows, and all raise this."""


class ProcessGroup(Ranks):
    """This class serves one process. For several, a back end overrides the three `gather` calls.
    Each call takes a `what` that names it, so that a rank in another call is detected."""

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

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Surrounds a read of this rank's own rows, and the `gather_integers` that follows it."""
        try:
            with self._processes.collective():
                yield
        except (UserError, RankError) as error:
            if self.size == 1 or not isinstance(error, ValueError):
                raise
            raise ReadError(re.sub(r"^rank \d+ failed: ", "", str(error))) from None

    def read_by_all(self, batches: Iterator[_Item]) -> Iterator[_Item]:
        """Yields each of this rank's batches once all ranks have read theirs."""
        while True:
            with self.reading():
                batch = next(batches, None)
                self.gather_integers("a read", 0)
            if batch is None:
                return
            yield batch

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
