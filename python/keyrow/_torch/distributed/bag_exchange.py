"""Redistributes the bags of a batch among the ranks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from keyrow._base import _core
from keyrow._torch.distributed.communicator import Communicator
from keyrow._torch.tensors import capsule, empty

Bags = tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]  # Ids, lengths and weights.


def exchange_bags(
    communicator: Communicator,
    what: str,
    batch: Any,
    slices: Sequence[_core.BagSlice],
    joins_samples: bool,
) -> tuple[list[_core.MessageShape], Bags]:
    """Sends rank `r` the features and samples of `batch` that `slices[r]` selects. Returns the size
    of what each rank sent here, and all of that as one batch.

    With `joins_samples`, the ranks have sent different samples of the same features, and no more
    headers follow in this call. Without it, they have sent different features of the same samples.
    """
    packed, weighted = _core.pack(batch, slices), batch[5] is not None
    sent = packed.shapes
    sizes = np.array([(p.inputs, p.samples, p.ids) for p in sent])
    headers = communicator.exchange_headers(what, sizes, last=joins_samples)
    shapes = [_core.MessageShape(*header) for header in headers[:, :3].tolist()]
    words = communicator.all_to_all(
        torch.from_numpy(packed.words()),
        [shape.words(weighted) for shape in sent],
        [shape.words(weighted) for shape in shapes],
    )
    count = sum(shape.ids for shape in shapes)
    ids, weights = empty([count], torch.int64), empty([count]) if weighted else None
    lengths = empty([sum(p.inputs * p.samples for p in shapes)], torch.int32)
    arrays = capsule(ids), capsule(lengths), None if weights is None else capsule(weights)
    _core.unpack(capsule(words), shapes, joins_samples, *arrays)
    return shapes, (ids, lengths, weights)


def global_batch_size(
    communicator: Communicator, what: str, samples: int | None, *, last: bool = True
) -> int:
    """The number of samples that all ranks have passed. A rank without features gives None."""
    counts = communicator.exchange_headers(
        what, np.full((communicator.size, 1), -1 if samples is None else samples), last=last
    )[:, 0]
    sizes = {int(size): rank for rank, size in enumerate(counts) if size >= 0}
    if len(sizes) > 1:
        some = " and ".join(f"rank {rank} has {size}" for size, rank in list(sizes.items())[:2])
        raise communicator.common_error(
            f"[lookup] with inputs='global' all ranks pass the same samples, but {some}"
        )
    return next(iter(sizes))
