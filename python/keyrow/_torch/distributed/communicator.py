"""Collective calls among the ranks of a sharded model, which raise where others would hang.

Every call starts with an exchange of headers of a fixed size. So ranks that are in different calls,
or one that has refused its input, are found out before any message is sent whose size they would
disagree on.
"""

import json
import weakref
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
import torch.distributed as dist

from keyrow._base.processes import RankError
from keyrow._torch.distributed.gloo_latency import GlooThreads, batch_scheduling, poll
from keyrow._torch.distributed.process_groups import groups_like, hang_up, outlasts_a_peer
from keyrow._torch.tensors import empty

Numbers = npt.NDArray[np.int64]

_FAILED = -1  # In a header, in place of the code of a call.
# An error of one of these types on one rank has the same type on the others.
_ERROR_TYPES = (FileNotFoundError, OSError, MemoryError, TypeError, ValueError, KeyError)
_ONE_PACKET = 1024  # Bytes. Headers may wait for long, and arrive whole or not at all.
_serials = count()
_by_serial: "weakref.WeakValueDictionary[int, Communicator]" = weakref.WeakValueDictionary()


class Communicator:
    """Has a process group of its own, over the ranks of `parent`. A header has room for `width`
    numbers, or for more if another rank asks for more."""

    def __init__(self, parent: dist.ProcessGroup | None, width: int = 1) -> None:
        group = parent or dist.group.WORLD
        self._threads = GlooThreads()
        with batch_scheduling():
            self._groups = groups_like(group)
        self._threads.find()
        self.rank, self.size = dist.get_rank(group), dist.get_world_size(group)
        self.peers = [rank for rank in range(self.size) if rank != self.rank]
        self._width = 1
        self._headers_are_due = False  # The other ranks will wait for a header from this one.
        self.header_exchanges = 0
        self._serial = next(_serials)
        _by_serial[self._serial] = self
        with self.collective():
            self._width = max(self.all_gather("shard", width, last=True))

    @property
    def handle(self) -> tuple[int, int, int]:
        """Stands for this communicator in a pickle."""
        return self._serial, self.rank, self.size

    @staticmethod
    def find(handle: tuple[int, int, int]) -> "Communicator":
        serial, rank, size = handle
        found = _by_serial.get(serial)
        if found is None or found.handle != handle:
            raise ValueError(
                f"[load] this is the part that rank {rank} of {size} held in a sharded job, and "
                "opens only there. Use kr.save and kr.load, which work at any world size"
            )
        return found

    @contextmanager
    def collective(self) -> Iterator[None]:
        """Wraps a collective call, whose final exchange of headers has `last=True`. An error
        before that one is raised on all ranks, and leaves the group usable. A later error closes
        the group, so that no rank waits for this one."""
        self._headers_are_due = True
        try:
            yield
        except BaseException as error:
            if self._headers_are_due and isinstance(error, Exception):
                with suppress(RankError):
                    self._exchange_headers(_FAILED, None)
                    self._explanations(error)
            elif not getattr(error, "is_known_to_all", False):
                self._close()
            raise

    def exchange_headers(
        self, what: str, numbers: Numbers | None = None, *, last: bool = True
    ) -> Numbers:
        """Sends row `r` of `numbers` to rank `r`, or its only row to all. Returns a row from each,
        padded with zeros. `what` names the call, and must be the same on all ranks."""
        code = _code_of(what)
        headers = self._exchange_headers(code, numbers)
        if (headers[:, 0] != code).any():
            raise _disagreement(self._explanations(what))
        self._headers_are_due = not last
        return headers[:, 1:]

    def end_headers(self) -> None:
        """Makes the latest exchange of headers the call's last, where all ranks learn that from
        those headers."""
        self._headers_are_due = False

    def common_error(self, text: str) -> RankError:
        """An error to raise when all ranks find the same fault in the same headers. The group stays
        usable."""
        self.end_headers()
        return _error_like(_ERROR_TYPES.index(ValueError))(text)

    def all_gather(self, what: str, value: Any, *, last: bool = False) -> list[Any]:
        """The values of all ranks, in their order. They travel as JSON."""
        text = json.dumps(value).encode()
        sizes = self.exchange_headers(what, np.full((self.size, 1), len(text)), last=last)[:, 0]
        return self._all_gather_json(text, sizes.tolist())

    def all_to_all(
        self,
        sent: torch.Tensor,
        sent_sizes: Sequence[int],
        sizes: Sequence[int],
        into: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Sends `sent_sizes[r]` items of a 1-D tensor to rank `r`, and receives `sizes[r]`. Empty
        lists of sizes mean equal parts."""
        return self.start_all_to_all(sent, sent_sizes, sizes, into).wait()

    def start_all_to_all(
        self,
        sent: torch.Tensor,
        sent_sizes: Sequence[int],
        sizes: Sequence[int],
        into: torch.Tensor | None = None,
    ) -> "Transfer":
        """The same without waiting. Until the transfer is over, neither tensor may be touched."""
        received = empty([sum(sizes)], sent.dtype, sent.device) if into is None else into
        if not self._groups:
            raise RankError("[shard] an earlier call failed halfway; start the job again")
        self._threads.follow_caller()
        try:
            work = self._groups[sent.is_cuda].alltoall_base(received, sent, sizes, sent_sizes)
        except RuntimeError as error:
            raise self._lost_rank(error) from None
        return Transfer(self, work, received, sent.nbytes + received.nbytes)

    def without_self(self, sizes: Sequence[int]) -> list[int]:
        """The sizes for an exchange in which what a rank has for itself stays where it is."""
        return [0 if rank == self.rank else size for rank, size in enumerate(sizes)]

    def _lost_rank(self, cause: object) -> RankError:
        self._close()
        return RankError(
            f"[shard] rank {self.rank} has lost another rank, which has died, has failed or "
            f"did not come within the timeout ({cause})"
        )

    def _exchange_headers(self, code: int, numbers: Numbers | None) -> Numbers:
        self._headers_are_due = False
        self.header_exchanges += 1
        sent, received = np.zeros((2, self.size, 1 + self._width), np.int64)
        sent[:, 0] = code
        if numbers is not None:
            sent[:, 1 : 1 + numbers.shape[1]] = numbers
        self.all_to_all(torch.from_numpy(sent), [], [], torch.from_numpy(received))
        return np.asarray(received)

    def _all_gather_json(self, text: bytes, sizes: list[int]) -> list[Any]:
        sent = torch.frombuffer(bytearray(text * self.size), dtype=torch.uint8)
        parts = self.all_to_all(sent, [len(text)] * self.size, sizes).split(sizes)
        return [json.loads(part.numpy().tobytes()) for part in parts]

    def _explanations(self, local: str | Exception) -> list[Any]:
        """From each rank, the name of the call that it is in, or its error's type and text."""
        kind = next((i for i, kind in enumerate(_ERROR_TYPES) if isinstance(local, kind)), None)
        text = json.dumps(
            local if isinstance(local, str) else [kind, str(local) or repr(local)]
        ).encode()
        sizes = self._exchange_headers(_FAILED, np.full((self.size, 1), len(text)))[:, 1]
        return self._all_gather_json(text, sizes.tolist())

    def _close(self) -> None:
        groups, self._groups, self._headers_are_due = self._groups, [], False
        if groups:
            hang_up(groups[0], self.peers)
        for group in set(groups):
            with suppress(RuntimeError, ValueError, AssertionError):
                group.abort()
                dist.destroy_process_group(group)


class Transfer:
    """An all-to-all that is under way."""

    def __init__(
        self, communicator: Communicator, work: Any, received: torch.Tensor, size: int
    ) -> None:
        self._communicator, self._work, self._received = communicator, work, received
        self._size = size  # In bytes, both ways.

    def wait(self) -> torch.Tensor:
        """Returns what has come. On a GPU, only the current stream waits."""
        communicator = self._communicator
        if self._received.is_cpu and not poll(self._work) and self._is_cut_off():
            raise communicator._lost_rank("its connection closed in the middle of a message")
        try:
            self._work.wait()
        except RuntimeError as error:
            raise communicator._lost_rank(error) from None
        if self._received.is_cuda:  # A prefetch may have made it on another stream.
            self._received.record_stream(torch.cuda.current_stream(self._received.device))
        return self._received

    def _is_cut_off(self) -> bool:
        groups, peers = self._communicator._groups, self._communicator.peers
        if not groups:
            return True
        is_split = self._size > _ONE_PACKET * len(peers)
        return is_split and outlasts_a_peer(self._work, groups[0], peers, self._size)


def _disagreement(explanations: list[Any]) -> RankError:
    for rank, explanation in enumerate(explanations):
        if not isinstance(explanation, str):
            error = _error_like(explanation[0])(f"rank {rank} failed: {explanation[1]}")
            break
    else:
        rank = next(
            r for r, explanation in enumerate(explanations) if explanation != explanations[0]
        )
        error = _error_like(None)(
            f"[shard] rank 0 is in {explanations[0]}, and rank {rank} in {explanations[rank]}. "
            "All ranks must make the same calls in the same order, with empty batches if need be"
        )
    return error


@cache
def _error_like(kind: int | None) -> type[RankError]:
    """A `RankError` that also has the failed rank's type, so that the same `except` catches it on
    all ranks."""
    bases = (RankError,) if kind is None else (_ERROR_TYPES[kind], RankError)
    return type("RankError", bases, {"is_known_to_all": True, "__str__": lambda self: self.args[0]})


def _code_of(what: str) -> int:
    return zlib.crc32(what.encode())
