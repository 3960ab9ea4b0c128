"""Sends bags from rank to rank."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from keyrow._base import _core
from keyrow._torch.distributed.ranks import Ranks
from keyrow._torch.tensors import capsule, empty

Bags = tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]  # Ids, lengths and weights.


def bounds_of(samples: int, ranks: int) -> list[int]:
    """Rank `r` has the samples from `bounds[r]` to `bounds[r + 1]`."""
    return [-(-samples * rank // ranks) for rank in range(ranks + 1)]


def received_bags(
    ranks: Ranks, what: str, batch: Any, orders: Sequence[_core.BagSlice], joins_samples: bool
) -> tuple[list[_core.MessageShape], Bags]:
    """Sends each rank its order, and joins what comes in. A lookup follows unless this
    `joins_samples`, which is then the call's last meeting."""
    packed, weighted = _core.pack(batch, orders), batch[5] is not None
    sent = packed.shapes
    sizes = np.array([(p.inputs, p.samples, p.ids) for p in sent])
    headers = ranks.meet(what, sizes, last=joins_samples)
    parcels = [_core.MessageShape(*header) for header in headers[:, :3].tolist()]
    words = ranks.exchange(
        torch.from_numpy(packed.words()),
        [parcel.words(weighted) for parcel in sent],
        [parcel.words(weighted) for parcel in parcels],
    )
    count = sum(parcel.ids for parcel in parcels)
    ids, weights = empty([count], torch.int64), empty([count]) if weighted else None
    lengths = empty([sum(p.inputs * p.samples for p in parcels)], torch.int32)
    arrays = capsule(ids), capsule(lengths), None if weights is None else capsule(weights)
    _core.unpack(capsule(words), parcels, joins_samples, *arrays)
    return parcels, (ids, lengths, weights)


def agreed_samples(ranks: Ranks, what: str, own: int | None, *, last: bool = True) -> int:
    """The size of a global batch, from the ranks that have features."""
    counts = ranks.meet(what, np.full((ranks.size, 1), -1 if own is None else own), last=last)[:, 0]
    sizes = {int(size): rank for rank, size in enumerate(counts) if size >= 0}
    if len(sizes) > 1:
        some = " and ".join(f"rank {rank} has {size}" for size, rank in list(sizes.items())[:2])
        raise ranks.common_error(
            f"[lookup] with inputs='global' all ranks pass the same samples, but {some}"
        )
    return next(iter(sizes))
