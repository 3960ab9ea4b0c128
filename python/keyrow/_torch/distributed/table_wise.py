"""Table-wise sharding: bags go to the rank that has their table, and pooled vectors come back."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch

from keyrow._base import _core
from keyrow._base.processes import shard_bounds
from keyrow._torch.devices import with_torchs_spare_memory
from keyrow._torch.distributed.autograd import ShardedLookup
from keyrow._torch.distributed.bag_exchange import exchange_bags, global_batch_size
from keyrow._torch.distributed.communicator import Numbers
from keyrow._torch.distributed.mergers import Gradients
from keyrow._torch.nn.gradient_matrix import raw_matrix
from keyrow._torch.tensors import capsule, empty


class OutputColumns:
    """Converts between a pooled output, whose columns are in the order of the features, and the
    blocks that travel: one `[samples, widths[r]]` matrix for each rank `r`, end to end."""

    def __init__(self, owners: Sequence[int], dims: Sequence[int], world_size: int) -> None:
        features = groupby(zip(owners, dims, strict=True), key=lambda feature: feature[0])
        # The owner and width of each run of adjacent features that are on the same rank.
        self._runs = [(owner, sum(dim for _, dim in run)) for owner, run in features]
        self.widths = [0] * world_size
        for owner, width in self._runs:
            self.widths[owner] += width

    def from_blocks(self, blocks: torch.Tensor, samples: int) -> torch.Tensor:
        output = empty((samples, sum(self.widths)), device=blocks.device)
        if blocks.is_cpu:
            _core.join_columns(self._runs, capsule(blocks), capsule(output))
        else:
            torch.cat(self._pieces(blocks, samples), 1, out=output)
        return output

    def to_blocks(self, output: torch.Tensor) -> torch.Tensor:
        blocks = empty([output.numel()], device=output.device)
        if blocks.is_cpu:
            _core.split_columns(self._runs, raw_matrix(output), capsule(blocks))
        else:
            pieces = output.split_with_sizes([width for _, width in self._runs], 1)
            for target, piece in zip(self._pieces(blocks, len(output)), pieces, strict=True):
                target.copy_(piece)
        return blocks

    def _pieces(self, blocks: torch.Tensor, samples: int) -> list[torch.Tensor]:
        """For each run, a view of its columns in its owner's block."""
        flat = blocks.split_with_sizes([samples * width for width in self.widths])
        starts, pieces = [0] * len(flat), []
        for owner, width in self._runs:
            block = flat[owner].view(samples, self.widths[owner])
            pieces.append(block.narrow(1, starts[owner], width))
            starts[owner] += width
        return pieces


def lookup_local(
    call: ShardedLookup,
    columns: OutputColumns,
    local_features: _core.Features,
    batch: Any,
    inputs: Sequence[list[int]],
) -> torch.Tensor:
    """For `inputs="local"`: each rank has its own samples of all features. `inputs[r]` are the
    positions in `batch` of the features whose tables rank `r` has; `local_features` are ours."""
    slices = [_core.BagSlice(wanted, 0, batch[4]) for wanted in inputs]
    name, weighted = call.name, batch[5] is not None
    name += " with weights" if weighted else ""
    sizes, (ids, lengths, weights) = exchange_bags(call.communicator, name, batch, slices, True)
    samples = [shape.samples for shape in sizes]

    def merged() -> Any:
        exported = None if weights is None else capsule(weights)
        shape = sizes[0].inputs, sum(samples)
        return capsule(ids), capsule(lengths), _core.BagFormat.LENGTHS, *shape, exported, ()

    return _lookup(call, columns, local_features, merged, samples)


def lookup_global(
    call: ShardedLookup,
    columns: OutputColumns,
    local_features: _core.Features,
    batch: Any,
    samples: int,
) -> torch.Tensor:
    """For `inputs="global"`: each rank has all samples of the features whose tables it has. `batch`
    is a function that returns them."""
    total = global_batch_size(
        call.communicator, call.name, samples if columns.widths[call.communicator.rank] else None
    )
    counts: Numbers = np.diff(shard_bounds(total, call.communicator.size))
    return _lookup(call, columns, local_features, batch, counts.tolist())


def _lookup(
    call: ShardedLookup,
    columns: OutputColumns,
    local_features: _core.Features,
    batch: Any,
    samples: list[int],
) -> torch.Tensor:
    """Pools all samples in this rank's tables, and sends `samples[r]` of them to rank `r`."""
    communicator = call.communicator
    width, count = columns.widths[communicator.rank], samples[communicator.rank]
    served = empty((sum(samples), width), device=call.device)
    look_up = with_torchs_spare_memory(
        lambda: local_features.lookup(batch(), capsule(served), call.mode)
    )
    plan = look_up() if width else None
    sizes_out, sizes_in = [n * width for n in samples], [count * w for w in columns.widths]
    output = columns.from_blocks(
        communicator.all_to_all(served.view(-1), sizes_out, sizes_in), count
    )

    def backward(gradients: Gradients) -> torch.Tensor | None:
        [gradient] = gradients
        if gradient is None:
            gradient = torch.zeros(
                count, sum(columns.widths), dtype=torch.float32, device=call.device
            )
        parts = columns.to_blocks(gradient)
        communicator.exchange_headers(call.backward_name)
        received = communicator.all_to_all(parts, sizes_in, sizes_out).view(sum(samples), width)
        if plan is None:
            return None
        plan.backward(raw_matrix(received), received, 0, call.scale)
        if call.learned_weights is None:
            return None
        result = torch.empty_like(call.learned_weights, memory_format=torch.contiguous_format)
        plan.weight_gradient(raw_matrix(received), capsule(result))
        return result

    return call.attach([output], backward)[0]
