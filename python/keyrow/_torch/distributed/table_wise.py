"""Table-wise sharding: bags go to the rank that has their table, and pooled vectors come back.

A table that is small is replicated instead: each rank fetches the rows that its batch reads, as in
row-wise sharding, and pools them itself.
"""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import torch

from keyrow._base import _core
from keyrow._base.processes import shard_bounds
from keyrow._torch.devices import with_torchs_spare_memory
from keyrow._torch.distributed.autograd import Gradients, ShardedLookup
from keyrow._torch.distributed.bag_exchange import BagExchange, global_batch_size
from keyrow._torch.distributed.columns import OutputColumns
from keyrow._torch.distributed.communicator import Communicator, Numbers
from keyrow._torch.distributed.inputs import Inputs
from keyrow._torch.distributed.row_wise import RowRequest
from keyrow._torch.nn.gradient_matrix import raw_matrix
from keyrow._torch.nn.local import native_features
from keyrow._torch.table import Table
from keyrow._torch.tensors import capsule, empty


class TableSplit:
    """Where each feature is pooled. For each, the arguments have its table, that table's rank, its
    position in a batch, and whether it is replicated."""

    def __init__(
        self,
        communicator: Communicator,
        tables: Sequence[Table],
        owners: Sequence[int],
        positions: Sequence[int],
        replicated: Sequence[bool],
    ) -> None:
        ranks = [None if is_here else r for r, is_here in zip(owners, replicated, strict=True)]
        self.positions: list[list[int]] = [[] for _ in range(communicator.size)]  # By rank.
        for rank, position in zip(ranks, positions, strict=True):
            if rank is not None:
                self.positions[rank].append(position)
        local = [t for t, rank in zip(tables, ranks, strict=True) if rank == communicator.rank]
        self.local_features = native_features(local, range(len(local)))
        self.replicated_features = None
        if any(replicated):
            self.replicated_features = native_features(
                list(compress(tables, replicated)), list(compress(positions, replicated))
            )
        order = [None, *communicator.peers, communicator.rank]
        self.blocks = PooledBlocks(ranks, [table.dim for table in tables], order)


class PooledBlocks:
    """The blocks of an output: that of the features that this rank pools for itself, which is named
    None, and then one from each rank. `ranks` has the block of each feature."""

    def __init__(
        self, ranks: Sequence[int | None], dims: Sequence[int], order: Sequence[int | None]
    ) -> None:
        places = {rank: place for place, rank in enumerate(order)}
        self.columns = OutputColumns([places[rank] for rank in ranks], dims, len(order))
        self.replicated_width = self.columns.widths[0]
        self.widths = [self.columns.widths[places[rank]] for rank in range(len(order) - 1)]


class TableRequest:
    """The pooled vectors of one batch, for `inputs="local"`. It is used as a `RowRequest` is."""

    def __init__(self, communicator: Communicator, split: TableSplit, inputs: Inputs) -> None:
        self._split, self._rows = split, None
        slices = [_core.BagSlice(wanted, 0, inputs.samples) for wanted in split.positions]
        most = max(map(len, split.positions))
        self._bags = BagExchange(communicator, inputs, slices, True, most)
        self.headers: Numbers = self._bags.headers
        if split.replicated_features is not None:
            self._rows = RowRequest(communicator, split.replicated_features, inputs, True)
            self.headers = np.hstack([self.headers, self._rows.headers])

    def send_ids(self, headers: Numbers) -> None:
        if self._rows is not None:
            self._rows.send_ids(headers[:, self._bags.headers.shape[1] :])
        self._bags.send_ids(headers)

    def outputs(self, call: ShardedLookup, _: Sequence[tuple[int, int]]) -> list[torch.Tensor]:
        if self._rows is not None:
            self._rows.serve(call.mode)
        exchange = _VectorExchange(call, self._split.blocks, self._bags.samples, keeps_own=True)
        return exchange.outputs(self._split.local_features, self._bags.joined(), self._rows)


def lookup_global(
    call: ShardedLookup, blocks: PooledBlocks, local_features: _core.Features, inputs: Inputs
) -> torch.Tensor:
    """For `inputs="global"`: each rank has all samples of the features whose tables it has."""
    communicator = call.communicator
    given = inputs.samples if blocks.widths[communicator.rank] else None
    total = global_batch_size(communicator, call.name, given)
    samples = np.diff(shard_bounds(total, communicator.size)).tolist()
    exchange = _VectorExchange(call, blocks, samples, keeps_own=False)
    return exchange.outputs(local_features, inputs, None)[0]


class _VectorExchange:
    """Pools all samples in this rank's tables, and sends `samples[r]` of them to rank `r`.

    One buffer has the output's blocks, and then the vectors that this rank has pooled. With
    `keeps_own`, its own samples are the first of those and also the last block, and are not sent.
    """

    def __init__(
        self, call: ShardedLookup, blocks: PooledBlocks, samples: list[int], keeps_own: bool
    ) -> None:
        communicator = call.communicator
        self._call, self._blocks = call, blocks
        self._samples, width = samples[communicator.rank], blocks.widths[communicator.rank]
        self._served_shape = sum(samples), width
        sizes = [n * width for n in samples], [self._samples * w for w in blocks.widths]
        self._out, self._in = map(communicator.without_self, sizes) if keeps_own else sizes
        shared = self._samples * width if keeps_own else 0
        self._parts = [
            self._samples * blocks.replicated_width,
            sum(self._in),
            shared,
            sum(self._out),
        ]

    def outputs(
        self, features: _core.Features, inputs: Inputs, rows: RowRequest | None
    ) -> list[torch.Tensor]:
        call, columns = self._call, self._blocks.columns
        blocks, replicated, incoming, outgoing, served = self._buffer()
        look_up = with_torchs_spare_memory(
            lambda: features.lookup(inputs.native(), capsule(served), call.mode)
        )
        plan = look_up() if served.shape[1] else None
        transfer = call.communicator.start_all_to_all(outgoing, self._out, self._in, incoming)
        if rows is not None:
            rows.pool([replicated])
        transfer.wait()
        output = columns.from_blocks(blocks, self._samples)
        return call.attach([output], lambda gradients: self._backward(gradients, plan, rows))

    def _backward(
        self, gradients: Gradients, plan: _core.Plan | None, rows: RowRequest | None
    ) -> torch.Tensor | None:
        call, communicator = self._call, self._call.communicator
        blocks, replicated, outgoing, incoming, served = self._buffer()
        if gradients[0] is None:
            blocks.zero_()
        else:
            self._blocks.columns.to_blocks(gradients[0], blocks)
        sums = None if rows is None else rows.sum([replicated])
        communicator.exchange_headers(call.backward_name)
        transfer = communicator.start_all_to_all(outgoing, self._in, self._out, incoming)
        if rows is not None and sums is not None:
            rows.send_sums(sums, np.ones((communicator.size, 1), np.int64), call.scale)
        transfer.wait()
        if plan is None:
            return None
        plan.backward(raw_matrix(served), served, 0, call.scale)
        if call.learned_weights is None:
            return None
        result = torch.empty_like(call.learned_weights, memory_format=torch.contiguous_format)
        plan.weight_gradient(raw_matrix(served), capsule(result))
        return result

    def _buffer(self) -> tuple[torch.Tensor, ...]:
        """Views of a new one: all blocks; the first, as a matrix; those that travel; the pooled
        vectors that travel; and all of those, as a matrix."""
        buffer = empty([sum(self._parts)], device=self._call.device)
        replicated, blocks, _, vectors = buffer.split_with_sizes(self._parts)
        return (
            buffer[: sum(self._parts[:3])],
            replicated.view(self._samples, self._blocks.replicated_width),
            blocks,
            vectors,
            buffer[sum(self._parts[:2]) :].view(self._served_shape),
        )
