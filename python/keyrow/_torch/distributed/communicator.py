"""The processes that share tables, and how they stay in step.

Every collective call starts with a meeting, at which each rank sends each other one a header of a
fixed size. So ranks that are in different calls, or one that has refused its input, are found out
before any message is sent whose size they would disagree on.
"""

import atexit
import json
import weakref
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
import torch.distributed as dist
from torch.distributed.constants import default_pg_timeout

from keyrow._base.processes import RankError
from keyrow._torch.distributed.scheduling import poll, starting_patient_threads
from keyrow._torch.tensors import empty

Numbers = npt.NDArray[np.int64]

_REFUSED = -1
_KINDS = (FileNotFoundError, OSError, MemoryError, TypeError, ValueError, KeyError)
_serials = count()
_subgroups = Counter[tuple[int, ...]]()
_living: "weakref.WeakValueDictionary[int, Communicator]" = weakref.WeakValueDictionary()


class Communicator:
    """A process group of its own, over the ranks of `parent`. A header has `width` numbers."""

    def __init__(self, parent: dist.ProcessGroup | None, width: int = 1) -> None:
        whole = parent or dist.group.WORLD
        with starting_patient_threads():
            self._groups = _groups_like(whole)
        self.rank, self.size = dist.get_rank(whole), dist.get_world_size(whole)
        self._width, self._meets_again, self.meetings = 1, False, 0
        self._serial = next(_serials)
        _living[self._serial] = self
        with self.collective():
            self._width = max(self.all_gather("shard", width, last=True))

    def __reduce__(self) -> tuple[Any, ...]:
        return _find, (self._serial, self.rank, self.size)

    @contextmanager
    def collective(self) -> Iterator[None]:
        """Around a collective call. An error before its last meeting reaches all ranks, and leaves
        the group usable. A later one closes the group, so that no rank waits for this one."""
        self._meets_again = True
        try:
            yield
        except BaseException as error:
            if self._meets_again and isinstance(error, Exception):
                with suppress(RankError):
                    self._exchange_headers(_REFUSED, None)
                    self._explanations(error)
            elif not getattr(error, "is_known_to_all", False):
                self._close()
            raise

    def exchange_headers(
        self, what: str, numbers: Numbers | None = None, *, last: bool = True
    ) -> Numbers:
        """Sends row `r` of `numbers` to rank `r`, and returns a row from each, padded with zeros.
        All ranks must give the same `what`."""
        code = _code_of(what)
        headers = self._exchange_headers(code, numbers)
        if (headers[:, 0] != code).any():
            raise _disagreement(self._explanations(what))
        self._meets_again = not last
        return headers[:, 1:]

    def common_error(self, text: str) -> RankError:
        """For what every rank finds wrong at the same meeting. The group stays usable."""
        self._meets_again = False
        return _error_like(_KINDS.index(ValueError))(text)

    def all_gather(self, what: str, value: Any, *, last: bool = False) -> list[Any]:
        """Each rank's value, which JSON can hold."""
        text = json.dumps(value).encode()
        sizes = self.exchange_headers(what, np.full((self.size, 1), len(text)), last=last)[:, 0]
        return self._texts(text, sizes.tolist())

    def all_to_all(
        self,
        sent: torch.Tensor,
        sent_sizes: Sequence[int],
        sizes: Sequence[int],
        into: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """All to all, of 1-D tensors."""
        received = empty([sum(sizes)], sent.dtype, sent.device) if into is None else into
        if not self._groups:
            raise RankError("[shard] an earlier call failed halfway; start the job again")
        try:
            work = self._groups[sent.is_cuda].alltoall_base(received, sent, sizes, sent_sizes)
            if sent.is_cpu:
                poll(work)
            work.wait()
        except RuntimeError as error:
            self._close()
            raise RankError(
                f"[shard] rank {self.rank} has lost another rank, which has died, has failed or "
                f"did not come within the timeout ({error})"
            ) from None
        return received

    def _exchange_headers(self, code: int, numbers: Numbers | None) -> Numbers:
        self._meets_again = False
        self.meetings += 1
        sent, received = np.zeros((2, self.size, 1 + self._width), np.int64)
        sent[:, 0] = code
        if numbers is not None:
            sent[:, 1 : 1 + numbers.shape[1]] = numbers
        self.all_to_all(torch.from_numpy(sent), [], [], torch.from_numpy(received))
        return np.asarray(received)

    def _texts(self, text: bytes, sizes: list[int]) -> list[Any]:
        sent = torch.frombuffer(bytearray(text * self.size), dtype=torch.uint8)
        parts = self.all_to_all(sent, [len(text)] * self.size, sizes).split(sizes)
        return [json.loads(part.numpy().tobytes()) for part in parts]

    def _explanations(self, own: str | Exception) -> list[Any]:
        """What each rank is doing, or the kind and text of its error."""
        kind = next((i for i, kind in enumerate(_KINDS) if isinstance(own, kind)), None)
        text = json.dumps(own if isinstance(own, str) else [kind, str(own) or repr(own)]).encode()
        sizes = self._exchange_headers(_REFUSED, np.full((self.size, 1), len(text)))[:, 1]
        return self._texts(text, sizes.tolist())

    def _close(self) -> None:
        groups, self._groups, self._meets_again = self._groups, [], False
        for group in set(groups):
            with suppress(RuntimeError, ValueError, AssertionError):
                group.abort()
                dist.destroy_process_group(group)


def _disagreement(explanations: list[Any]) -> RankError:
    for rank, own in enumerate(explanations):
        if not isinstance(own, str):
            error = _error_like(own[0])(f"rank {rank} failed: {own[1]}")
            break
    else:
        rank = next(r for r, own in enumerate(explanations) if own != explanations[0])
        error = _error_like(None)(
            f"[shard] rank 0 is in {explanations[0]}, and rank {rank} in {explanations[rank]}. "
            "All ranks must make the same calls in the same order, with empty batches if need be"
        )
    return error


@cache
def _error_like(kind: int | None) -> type[RankError]:
    """So that one `except` takes the same course on all ranks."""
    bases = (RankError,) if kind is None else (_KINDS[kind], RankError)
    return type("RankError", bases, {"is_known_to_all": True, "__str__": lambda self: self.args[0]})


def _code_of(what: str) -> int:
    return zlib.crc32(what.encode())


def _groups_like(parent: Any) -> list[Any]:
    """Connections among the ranks of `parent`: one for CPU tensors, and one for CUDA tensors."""
    has_nccl, timeout = "nccl" in dist.get_backend_config(parent), _timeout_of(parent)
    if parent is dist.group.WORLD:
        return [dist.new_group(None, timeout, "cpu:gloo,cuda:nccl" if has_nccl else "gloo")] * 2
    # `new_group` would involve the processes outside `parent`: they must agree on its name, and
    # join in NCCL's split. So the members meet under a prefix of their own in the parent's store.
    members = tuple(dist.get_process_group_ranks(parent))
    _subgroups[members] += 1

    def store(device: str) -> Any:
        prefix = f"keyrow/{_subgroups[members]}/{device}"
        return dist.PrefixStore(prefix, parent.get_group_store())  # type: ignore[attr-defined]

    place, timeout = (parent.rank(), parent.size()), timeout or default_pg_timeout
    gloo = dist.ProcessGroupGloo(store("cpu"), *place, timeout)
    if not has_nccl:
        return [gloo, gloo]
    options = dist.ProcessGroupNCCL.Options()
    options._timeout, options.global_ranks_in_group = timeout, list(members)
    nccl = dist.ProcessGroupNCCL(store("cuda"), *place, options)
    atexit.register(nccl.abort)  # `destroy_process_group` does not know of it.
    return [gloo, nccl]


def _timeout_of(group: Any) -> Any:
    for device in ("cpu", "cuda"):
        with suppress(RuntimeError, AttributeError):
            return group._get_backend(torch.device(device)).options._timeout
    return None


def _find(serial: int, rank: int, size: int) -> Communicator:
    found = _living.get(serial)
    if found is None or (found.rank, found.size) != (rank, size):
        raise ValueError(
            f"[load] this is the part that rank {rank} of {size} held in a sharded job, and opens "
            "only there. Use kr.save and kr.load, which work at any world size"
        )
    return found
