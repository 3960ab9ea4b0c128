"""Redistributes the bags of a batch among the ranks."""

from collections.abc import Sequence

import numpy as np
import torch

from keyrow._base import _core
from keyrow._torch import devices
from keyrow._torch.devices import with_torchs_spare_memory
from keyrow._torch.distributed.communicator import Communicator, Numbers
from keyrow._torch.distributed.inputs import Inputs
from keyrow._torch.nn.batch import LENGTHS
from keyrow._torch.tensors import capsule, empty


class BagExchange:
    """Sends rank `r` the features and samples of `inputs` that `slices[r]` selects, and joins what
    comes into one batch. Its methods are called in their order here.

    With `joins_samples`, the ranks send different samples of the same features. This rank's come
    first in the result, and are not sent. Without it, they send different features of the same
    samples, which are joined by rank. No slice has more than `max_inputs` features.
    """

    def __init__(
        self,
        communicator: Communicator,
        inputs: Inputs,
        slices: Sequence[_core.BagSlice],
        joins_samples: bool,
        max_inputs: int,
    ) -> None:
        self._communicator, self._joins_samples = communicator, joins_samples
        self._device, self._is_weighted = inputs.device, inputs.weights is not None
        ranks = list(range(communicator.size))
        packed = [*communicator.peers, communicator.rank] if joins_samples else ranks
        self._unpacked = [communicator.rank, *communicator.peers] if joins_samples else ranks
        self._packer = with_torchs_spare_memory(
            lambda: _core.Packer(
                devices.native(self._device), inputs.native(), [slices[r] for r in packed]
            )
        )()
        self.headers = np.zeros((communicator.size, 2 + max_inputs), np.int64)
        self._words_out = [0] * communicator.size
        for rank, shape in zip(packed, self._packer.shapes(), strict=True):
            ids = shape.ids
            self.headers[rank, : 2 + len(ids)] = shape.samples, len(ids), *ids
            self._words_out[rank] = shape.words(self._is_weighted)

    def send_ids(self, headers: Numbers) -> None:
        """Takes the `headers` of all ranks. It does not wait."""
        communicator = self._communicator
        shapes = [_core.MessageShape(h[0], h[2 : 2 + h[1]]) for h in headers.tolist()]
        self.samples = [shape.samples for shape in shapes]  # By rank.
        self._shapes = [shapes[rank] for rank in self._unpacked]
        sizes = self._words_out, [shape.words(self._is_weighted) for shape in shapes]
        words_out, words_in = (
            map(communicator.without_self, sizes) if self._joins_samples else sizes
        )
        # What is packed and what will be unpacked overlap in the message that stays.
        sent, packed = sum(words_out), sum(self._words_out)
        words = empty([packed + sum(words_in)], torch.int64, self._device)
        with_torchs_spare_memory(lambda: self._packer.write(capsule(words[:packed])))()
        self._words = words[sent:]
        self._transfer = communicator.start_all_to_all(
            words[:sent], words_out, words_in, words[packed:]
        )
        del self._packer

    def joined(self) -> Inputs:
        device, shapes = self._device, self._shapes
        count = sum(sum(shape.ids) for shape in shapes)
        ids = empty([count], torch.int64, device)
        weights = empty([count], device=device) if self._is_weighted else None
        lengths = empty([sum(len(s.ids) * s.samples for s in shapes)], torch.int32, device)
        self._transfer.wait()
        counts = with_torchs_spare_memory(
            lambda: _core.unpack(
                devices.native(device),
                capsule(self._words),
                shapes,
                self._joins_samples,
                capsule(ids),
                capsule(lengths),
                None if weights is None else capsule(weights),
            )
        )()
        del self._words, self._transfer
        samples = sum(self.samples) if self._joins_samples else max(self.samples)
        return Inputs(ids, (lengths, LENGTHS, len(counts), samples, counts), weights, device)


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
