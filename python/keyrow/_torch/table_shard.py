"""What a table knows once it is sharded."""

import math
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch

from keyrow._base import _core
from keyrow._torch.devices import with_torchs_spare_memory

if TYPE_CHECKING:
    from keyrow._torch.distributed.ranks import Ranks

_shares: "weakref.WeakKeyDictionary[Ranks, weakref.WeakSet[TableShare]]" = (
    weakref.WeakKeyDictionary()
)


@dataclass(eq=False)
class TableShare:
    ranks: "Ranks"
    owner: int | None  # Of the whole table. Without one, each key has its own.
    native: _core.Table
    # Names the table's latest backward pass and its place in that, alike on all ranks. Nothing else
    # tells a table from its copies, which a rank may make on its own.
    last_backward: str | None = None
    _local_changes: int = field(default=0, init=False)
    _norm: tuple[object, float | None] | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        _core.assign_shard(self.native, self.ranks.rank, self.ranks.size, self.owner)
        _shares.setdefault(self.ranks, weakref.WeakSet()).add(self)

    def gradient_version(self) -> object:
        """It changes on all ranks together, also on those that hold nothing."""
        return _core.gradient_version(self.native) - self._local_changes, self.last_backward

    @contextmanager
    def changing_alone(self) -> Iterator[None]:
        """Around a change that other ranks do not know of. A norm that all agreed on stands."""
        before = _core.gradient_version(self.native)
        try:
            yield
        finally:
            self._local_changes += _core.gradient_version(self.native) - before

    def forget_norm(self) -> None:
        """On all ranks together."""
        self._norm = None

    def gradient_norm(self) -> float | None:
        """Over all ranks. One exchange serves all tables, until their gradients change."""
        if not self._knows_norm():
            _share_norms(self.ranks)
        return self._norm[1] if self._norm else None

    def _knows_norm(self) -> bool:
        is_current = self._norm is not None and self._norm[0] == self.gradient_version()
        return is_current or self.last_backward is None


def _share_norms(ranks: "Ranks") -> None:
    with ranks.call():
        stale = {own.last_backward: own for own in _shares[ranks] if not own._knows_norm()}
        measure = with_torchs_spare_memory(_core.gradient_norm)
        local = {name: measure([own.native]) for name, own in stale.items()}
        everyone = ranks.share("the norm of the gradients", local, last=True)
    for name, own in stale.items():
        # A copy that is no longer used may have been collected on some ranks only.
        if all(name in norms for norms in everyone):
            parts = [norms[name] for norms in everyone if norms[name] is not None]
            own._norm = own.gradient_version(), math.hypot(*parts) if parts else None


def mark_of(share: TableShare | None) -> torch.Tensor | None:
    """For a `state_dict`: the rank, the world size, and the owner or -1."""
    if share is None or share.ranks.size == 1:
        return None
    owner = -1 if share.owner is None else share.owner
    return torch.tensor([share.ranks.rank, share.ranks.size, owner], device="cpu")


def check_mark(name: str, share: TableShare | None, saved: Any) -> None:
    def described(mark: Any) -> str:
        if mark is None:
            return "a whole table"
        rank, size, owner = torch.as_tensor(mark).tolist()
        return f"rank {rank} of {size}, " + ("by rows" if owner < 0 else f"all on rank {owner}")

    if (then := described(saved)) != (now := described(mark_of(share))):
        raise ValueError(
            f"[load] the state of table {name!r} is that of {then}, and this is {now}. "
            "A state_dict "
            "holds one rank's part; use kr.save and kr.load, which work at any world size"
        )
