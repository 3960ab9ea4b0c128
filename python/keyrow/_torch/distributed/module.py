"""The lookups of one sharded module."""

from collections.abc import Sequence
from functools import cached_property
from itertools import compress, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch

from keyrow._base import _core
from keyrow._base.processes import shard_bounds
from keyrow._torch.devices import with_torchs_spare_memory
from keyrow._torch.distributed.autograd import ShardedLookup
from keyrow._torch.distributed.bag_exchange import BagExchange, global_batch_size
from keyrow._torch.distributed.early_requests import EarlyRequests
from keyrow._torch.distributed.inputs import Inputs
from keyrow._torch.distributed.row_wise import RowRequest
from keyrow._torch.distributed.table_wise import (
    PooledBlocks,
    TableRequest,
    TableSplit,
    lookup_global,
)
from keyrow._torch.nn.batch import Layout
from keyrow._torch.table import Table

Request = RowRequest | TableRequest

# A table is small for a lookup if no rank has more than one distinct key in it for so many bags.
# Its rows then take at most half the bytes of its pooled vectors.
_BAGS_PER_KEY = 2
_MAX_SPLITS = 64

_MODES = {
    _core.LookupMode.INSERT: "a training",
    _core.LookupMode.PREVIEW: "a no_grad",
    _core.LookupMode.FIND: "a non-inserting",
}


class _Kind(NamedTuple):
    """What decides a request, besides its inputs."""

    features: _core.Features
    pooled: bool
    by_rows: bool
    replicates: bool


class ModuleShards:
    """Runs a module's lookups across the ranks. `tables` has an entry for each of its features.

    Args:
        path: Names the module in errors.
        is_global: Whether it was sharded with `inputs="global"`.
        scale: Multiplies the tables' gradients.
        replicate_small: As for `shard`.
    """

    def __init__(
        self,
        tables: Sequence[Table],
        path: str,
        is_global: bool,
        scale: float,
        replicate_small: bool = True,
    ) -> None:
        self._tables, self._path, self.is_global, self._scale = tables, path, is_global, scale
        self._replicate_small = replicate_small
        self._table_shards = [table._shard for table in tables if table._shard]
        self.communicator = self._table_shards[0].communicator
        # The rank that has each feature's table. It is empty if the sharding is row-wise.
        self.owners = [shard.owner for shard in self._table_shards if shard.owner is not None]
        self._early = EarlyRequests[Request](self.communicator)
        self._splits: dict[tuple[_core.Features, tuple[bool, ...]], TableSplit] = {}

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments besides the tables."""
        return {
            "path": self._path,
            "is_global": self.is_global,
            "scale": self._scale,
            "replicate_small": self._replicate_small,
        }

    @property
    def has_inputs(self) -> bool:
        """Whether this rank passes ids. With global inputs, one that has no table does not."""
        return not self.is_global or self.communicator.rank in self.owners

    def pool(
        self,
        features: _core.Features,
        ids: torch.Tensor,
        layout: Layout,
        weights: torch.Tensor | None,
        mode: _core.LookupMode,
    ) -> torch.Tensor:
        """With global inputs, `features` are only those whose tables this rank has."""
        call = self._new_lookup(mode, weights if self.has_inputs else None, pooled=True)
        inputs = Inputs(ids, layout, weights, call.device)
        if not self.is_global:
            shape = inputs.samples, sum(table.dim for table in self._tables)
            return self._request(call, features, inputs, True).outputs(call, [shape])[0]
        if self.has_inputs and (layout[0] is None or layout[0].is_cpu):
            _core.check_bags(features, inputs.native())
        return lookup_global(call, self._global_blocks, features, inputs)

    def read_rows(
        self,
        features: _core.Features,
        shapes: Sequence[tuple[int, int]],
        ids: torch.Tensor,
        layout: Layout,
        mode: _core.LookupMode,
    ) -> list[torch.Tensor]:
        """One row for each id of this rank's samples."""
        call = self._new_lookup(mode, None, pooled=False)
        inputs = Inputs(ids, layout, None, call.device)
        return self._request(call, features, inputs, False).outputs(call, shapes)

    def prefetch(
        self, features: _core.Features, inputs: Inputs, pooled: bool, mode: _core.LookupMode
    ) -> None:
        """Sends the ids of a lookup with these arguments."""
        learns = _learns(inputs.weights)
        what = f"the prefetch of {_MODES[mode]} lookup in {self._path!r}"
        what += " with learned weights" if learns else ""
        kind = self._kind(features, pooled, mode, learns)
        self._early.add(kind, inputs, self._send_ids(what, kind, inputs))

    def local_samples(self, ids: torch.Tensor, layout: Layout, positions: list[int]) -> Inputs:
        """Turns global inputs into local ones. `positions` are those in the batch of the features
        that this rank provides. Returns this rank's samples of all ranks' features, in the order of
        the ranks."""
        communicator, what = self.communicator, f"a lookup in {self._path!r}"
        device = self._tables[0].device
        if not positions:
            ids = torch.empty(0, dtype=torch.int64, device=device)
            layout = None, _core.BagFormat.UNIFORM, 0, 0, ()
        total = global_batch_size(communicator, what, layout[3] if positions else None, last=False)
        bounds = shard_bounds(total, communicator.size)
        runs = pairwise(bounds) if positions else [(0, 0)] * communicator.size
        slices = [_core.BagSlice(positions, *run) for run in runs]
        inputs = Inputs(ids, layout, None, device)
        bags = BagExchange(communicator, inputs, slices, False, len(positions))
        bags.send_ids(communicator.exchange_headers(what, bags.headers, last=False))
        return bags.joined()

    def _kind(
        self, features: _core.Features, pooled: bool, mode: _core.LookupMode, learns: bool
    ) -> _Kind:
        by_rows = learns or not (pooled and self.owners)
        # Only in training, so that scoring counts every miss.
        replicates = self._replicate_small and mode is _core.LookupMode.INSERT
        return _Kind(features, pooled, by_rows, replicates and not by_rows)

    def _request(
        self, call: ShardedLookup, features: _core.Features, inputs: Inputs, pooled: bool
    ) -> Request:
        """One whose ids have been sent, by now or by a prefetch."""
        kind = self._kind(features, pooled, call.mode, call.learned_weights is not None)
        return self._early.take(call.name, kind, inputs) or self._send_ids(call.name, kind, inputs)

    def _send_ids(self, what: str, kind: _Kind, inputs: Inputs) -> Request:
        communicator, features = self.communicator, kind.features
        small = (False,) * len(self._tables)
        what += " with weights" if inputs.weights is not None and not kind.by_rows else ""
        if kind.replicates and communicator.size > 1:
            few = with_torchs_spare_memory(
                lambda: _core.has_few_keys(features, inputs.native(), _BAGS_PER_KEY)
            )()
            everyone = communicator.exchange_headers(what, np.array([few]), last=False)
            small = tuple(everyone[:, : len(few)].min(0).astype(bool).tolist())
        request: Request
        if kind.by_rows or all(small):
            request = RowRequest(communicator, features, inputs, kind.pooled)
        else:
            request = TableRequest(communicator, self._split(features, small), inputs)
        request.send_ids(communicator.exchange_headers(what, request.headers))
        return request

    def _split(self, features: _core.Features, small: tuple[bool, ...]) -> TableSplit:
        if (split := self._splits.get((features, small))) is None:
            if len(self._splits) == _MAX_SPLITS:
                self._splits.clear()
            split = self._splits[features, small] = TableSplit(
                self.communicator, self._tables, self.owners, features.inputs(), small
            )
        return split

    @cached_property
    def _global_blocks(self) -> PooledBlocks:
        dims = [table.dim for table in self._tables]
        return PooledBlocks(self.owners, dims, [None, *range(self.communicator.size)])

    def _new_lookup(
        self, mode: _core.LookupMode, weights: torch.Tensor | None, pooled: bool
    ) -> ShardedLookup:
        grad_enabled, learns = torch.is_grad_enabled(), _learns(weights)
        frozen = [table._native.frozen() for table in self._tables]
        trainable = [grad_enabled and not is_frozen for is_frozen in frozen]
        # With global inputs, a rank cannot know whether another's weights learn.
        trains = (
            [learns or any(trainable) or (grad_enabled and self.is_global)] if pooled else trainable
        )
        name = f"{_MODES[mode]} lookup in {self._path!r}"
        name += "" if any(trains) else " without gradients"
        name += " with learned weights" if learns and not self.is_global else ""
        if any(frozen):
            name += f" with {sorted({t.name for t in compress(self._tables, frozen)})} frozen"
        return ShardedLookup(
            self.communicator,
            name,
            self._table_shards,
            mode,
            self._tables[0].device,
            self._scale,
            trains,
            weights if learns else None,
            self.communicator.header_exchanges,
        )


def _learns(weights: torch.Tensor | None) -> bool:
    return torch.is_grad_enabled() and weights is not None and weights.requires_grad
