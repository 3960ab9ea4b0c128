"""A sharded table's part on one rank, and the norm of its gradient over all ranks."""

import math
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from keyrow._base import _core
from keyrow._torch.devices import with_torchs_spare_memory
from keyrow._torch.distributed.communicator import Communicator

_shards_by_communicator: "weakref.WeakKeyDictionary[Communicator, weakref.WeakSet[TableShard]]" = (
    weakref.WeakKeyDictionary()
)


@dataclass(eq=False)
class TableShard:
    communicator: Communicator
    owner: int | None  # The rank that has the whole table, or None if it is sharded row-wise.
    native: _core.Table
    # An id of the table's latest backward pass, the same on all ranks; None without a gradient.
    # Ranks match their tables by it, since one rank may have copies that the others lack.
    last_backward: str | None = None
    _local_changes: int = field(default=0, init=False)
    # The `gradient_version` at which the norm was measured, and the norm.
    _norm: tuple[object, float | None] | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        _core.assign_shard(self.native, self.communicator.rank, self.communicator.size, self.owner)
        _shards_by_communicator.setdefault(self.communicator, weakref.WeakSet()).add(self)

    def gradient_version(self) -> object:
        """Changes with the gradient, and on all ranks together, also on those without rows."""
        return _core.gradient_version(self.native) - self._local_changes, self.last_backward

    @contextmanager
    def local_change(self) -> Iterator[None]:
        """Wraps a change on this rank alone. It leaves `gradient_version` as it is, or this rank
        would ask for the norm again while the others do not."""
        before = _core.gradient_version(self.native)
        try:
            yield
        finally:
            self._local_changes += _core.gradient_version(self.native) - before

    def forget_norm(self) -> None:
        """All ranks must call it together."""
        self._norm = None

    def gradient_norm(self) -> float | None:
        """The norm over all ranks. One all-gather serves all tables, until a gradient changes."""
        if not self._knows_norm():
            _all_gather_norms(self.communicator)
        return self._norm[1] if self._norm else None

    def _knows_norm(self) -> bool:
        is_current = self._norm is not None and self._norm[0] == self.gradient_version()
        return is_current or self.last_backward is None


def _all_gather_norms(communicator: Communicator) -> None:
    with communicator.collective():
        stale = {
            shard.last_backward: shard
            for shard in _shards_by_communicator[communicator]
            if not shard._knows_norm()
        }
        measure = with_torchs_spare_memory(_core.gradient_norms)
        local = dict(zip(stale, measure([shard.native for shard in stale.values()]), strict=True))
        everyone = communicator.all_gather("the norm of the gradients", local, last=True)
    for name, shard in stale.items():
        # A copy that is no longer used may have been collected on some ranks only.
        if all(name in norms for norms in everyone):
            parts = [norms[name] for norms in everyone if norms[name] is not None]
            shard._norm = shard.gradient_version(), math.hypot(*parts) if parts else None


def mark_of(shard: TableShard | None) -> torch.Tensor | None:
    """The "shard" entry of a state dict: the rank, the world size, and the owner or -1."""
    if shard is None or shard.communicator.size == 1:
        return None
    owner = -1 if shard.owner is None else shard.owner
    return torch.tensor([shard.communicator.rank, shard.communicator.size, owner], device="cpu")


def check_mark(name: str, shard: TableShard | None, saved: Any) -> None:
    """Raises unless a state dict with the "shard" entry `saved` is for this shard."""

    def described(mark: Any) -> str:
        if mark is None:
            return "a whole table"
        rank, size, owner = torch.as_tensor(mark).tolist()
        return f"rank {rank} of {size}, " + ("by rows" if owner < 0 else f"all on rank {owner}")

    if (then := described(saved)) != (now := described(mark_of(shard))):
        raise ValueError(
            f"[load] the state of table {name!r} is that of {then}, and this is {now}. "
            "A state_dict holds one rank's part; use kr.save and kr.load, which work at any "
            "world size"
        )
