"""A pooled lookup of whole tables: bags go to the owners, and pooled vectors come back."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch

from keyrow._base import _core
from keyrow._torch.devices import with_torchs_spare_memory
from keyrow._torch.distributed.graph import Call
from keyrow._torch.distributed.merging import Gradients
from keyrow._torch.distributed.parcels import agreed_samples, bounds_of, received_bags
from keyrow._torch.distributed.ranks import Numbers
from keyrow._torch.nn.held import raw_matrix
from keyrow._torch.tensors import capsule, empty


class Columns:
    """Where each rank's features lie in the output."""

    def __init__(self, owners: Sequence[int], dims: Sequence[int], ranks: int) -> None:
        features = groupby(zip(owners, dims, strict=True), key=lambda feature: feature[0])
        self._runs = [(owner, sum(dim for _, dim in own)) for owner, own in features]
        self.widths = [0] * ranks
        for owner, width in self._runs:
            self.widths[owner] += width

    def joined(self, blocks: torch.Tensor, samples: int) -> torch.Tensor:
        output = empty((samples, sum(self.widths)), device=blocks.device)
        if blocks.is_cpu:
            _core.join_columns(self._runs, capsule(blocks), capsule(output))
        else:
            torch.cat(self._pieces(blocks, samples), 1, out=output)
        return output

    def parted(self, output: torch.Tensor) -> torch.Tensor:
        blocks = empty([output.numel()], device=output.device)
        if blocks.is_cpu:
            _core.split_columns(self._runs, raw_matrix(output), capsule(blocks))
        else:
            pieces = output.split_with_sizes([width for _, width in self._runs], 1)
            for target, piece in zip(self._pieces(blocks, len(output)), pieces, strict=True):
                target.copy_(piece)
        return blocks

    def _pieces(self, blocks: torch.Tensor, samples: int) -> list[torch.Tensor]:
        """A view for each run."""
        flat = blocks.split_with_sizes([samples * width for width in self.widths])
        starts, pieces = [0] * len(flat), []
        for owner, width in self._runs:
            block = flat[owner].view(samples, self.widths[owner])
            pieces.append(block.narrow(1, starts[owner], width))
            starts[owner] += width
        return pieces


def lookup_local(
    call: Call, columns: Columns, own: _core.Features, batch: Any, inputs: Sequence[list[int]]
) -> torch.Tensor:
    """Each rank has its own samples. `inputs` are those that each rank's tables read, in the order
    in which `own` numbers this rank's."""
    orders = [_core.BagSlice(wanted, 0, batch[4]) for wanted in inputs]
    name, weighted = call.name, batch[5] is not None
    name += " with weights" if weighted else ""
    parcels, (ids, lengths, weights) = received_bags(call.ranks, name, batch, orders, True)
    samples = [parcel.samples for parcel in parcels]

    def merged() -> Any:
        held = None if weights is None else capsule(weights)
        shape = parcels[0].inputs, sum(samples)
        return capsule(ids), capsule(lengths), _core.BagFormat.LENGTHS, *shape, held, ()

    return _lookup(call, columns, own, merged, samples)


def lookup_global(
    call: Call, columns: Columns, own: _core.Features, batch: Any, samples: int
) -> torch.Tensor:
    """Each rank has all samples of its own features. `batch` makes them."""
    total = agreed_samples(
        call.ranks, call.name, samples if columns.widths[call.ranks.rank] else None
    )
    shares: Numbers = np.diff(bounds_of(total, call.ranks.size))
    return _lookup(call, columns, own, batch, shares.tolist())


def _lookup(
    call: Call, columns: Columns, own: _core.Features, batch: Any, samples: list[int]
) -> torch.Tensor:
    ranks = call.ranks
    width, count = columns.widths[ranks.rank], samples[ranks.rank]
    served = empty((sum(samples), width), device=call.home)
    look_up = with_torchs_spare_memory(lambda: own.lookup(batch(), capsule(served), call.mode))
    plan = look_up() if width else None
    sizes_out, sizes_in = [n * width for n in samples], [count * w for w in columns.widths]
    output = columns.joined(ranks.exchange(served.view(-1), sizes_out, sizes_in), count)

    def backward(gradients: Gradients) -> torch.Tensor | None:
        [gradient] = gradients
        if gradient is None:
            gradient = torch.zeros(
                count, sum(columns.widths), dtype=torch.float32, device=call.home
            )
        parts = columns.parted(gradient)
        ranks.meet(call.backward_name)
        received = ranks.exchange(parts, sizes_in, sizes_out).view(sum(samples), width)
        if plan is None:
            return None
        plan.backward(raw_matrix(received), received, 0, call.scale)
        if call.learned_weights is None:
            return None
        result = torch.empty_like(call.learned_weights, memory_format=torch.contiguous_format)
        plan.weight_gradient(raw_matrix(received), capsule(result))
        return result

    return call.attach([output], backward)[0]
