"""What a table knows once it is sharded."""

import math
import weakref
from dataclasses import dataclass, field
from itertools import count
from typing import TYPE_CHECKING, Any

import torch

from keyrow import _core
from keyrow._devices import with_torchs_spare_memory

if TYPE_CHECKING:
    from keyrow.distributed._ranks import Ranks

_shares: "weakref.WeakKeyDictionary[Ranks, weakref.WeakValueDictionary[int, TableShare]]" = (
    weakref.WeakKeyDictionary()
)
_serials: "weakref.WeakKeyDictionary[Ranks, count[int]]" = weakref.WeakKeyDictionary()


@dataclass(eq=False)
class TableShare:
    ranks: "Ranks"
    owner: int | None  # Of the whole table. Without one, each key has its own.
    native: _core.Table
    backward_passes: int = 0
    _norm: tuple[tuple[int, int], float | None] | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        _core.assign_share(self.native, self.ranks.rank, self.ranks.size, self.owner)
        serial = next(_serials.setdefault(self.ranks, count()))
        _shares.setdefault(self.ranks, weakref.WeakValueDictionary())[serial] = self

    def gradient_version(self) -> tuple[int, int]:
        """It changes on all ranks together, also on those that hold nothing."""
        return _core.gradient_version(self.native), self.backward_passes

    def gradient_norm(self) -> float | None:
        """Over all ranks. One exchange serves all tables, until their gradients change."""
        if not self._knows_norm():
            _share_norms(self.ranks)
        return self._norm[1] if self._norm else None

    def _knows_norm(self) -> bool:
        return self._norm is not None and self._norm[0] == self.gradient_version()


def _share_norms(ranks: "Ranks") -> None:
    with ranks.call():
        stale = {str(n): own for n, own in _shares[ranks].items() if not own._knows_norm()}
        measure = with_torchs_spare_memory(_core.gradient_norm)
        local = {serial: measure([own.native]) for serial, own in stale.items()}
        everyone = ranks.share("the norm of the gradients", local, last=True)
    for serial, own in stale.items():
        # A copy that is no longer used may have been collected on some ranks only.
        if all(serial in norms for norms in everyone):
            parts = [norms[serial] for norms in everyone if norms[serial] is not None]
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
