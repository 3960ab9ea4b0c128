"""What the layers below a front end need to know of a job's processes."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol


class RankError(RuntimeError):
    """Another rank has failed, or is in a different collective call."""


class Processes(Protocol):
    """A front end's connection between the ranks."""

    rank: int
    size: int

    def collective(self) -> AbstractContextManager[None]:
        """Surrounds a call that all ranks make. An error that one of them raises before the call's
        last exchange is raised on all."""
        ...

    def all_gather(self, what: str, value: Any, *, last: bool = False) -> list[Any]:
        """Every rank's value, which JSON must be able to hold. `what` names the call, so that a
        rank in another call is detected. `last` marks the call's last exchange."""
        ...


class SingleProcess:
    """The `Processes` of a job that is not distributed."""

    rank, size = 0, 1

    def collective(self) -> AbstractContextManager[None]:
        return nullcontext()

    def all_gather(self, what: str, value: Any, *, last: bool = False) -> list[Any]:
        return [value]


def shard_bounds(samples: int, ranks: int) -> list[int]:
    """Rank `r` has the samples from `bounds[r]` to `bounds[r + 1]`."""
    return [-(-samples * rank // ranks) for rank in range(ranks + 1)]
