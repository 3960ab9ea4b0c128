"""The lookups of one sharded module."""

from collections.abc import Sequence
from functools import cached_property
from itertools import compress, pairwise
from typing import Any

import torch

from keyrow._base import _core
from keyrow._base.processes import shard_bounds
from keyrow._torch.devices import CPU
from keyrow._torch.distributed import table_wise
from keyrow._torch.distributed.autograd import ShardedLookup
from keyrow._torch.distributed.bag_exchange import exchange_bags, global_batch_size
from keyrow._torch.distributed.row_wise import lookup_rows
from keyrow._torch.nn.batch import Layout, native_batch
from keyrow._torch.nn.local import native_features
from keyrow._torch.table import Table

_MODES = {
    _core.LookupMode.INSERT: "a training",
    _core.LookupMode.PREVIEW: "a no_grad",
    _core.LookupMode.FIND: "a non-inserting",
}


class ModuleShards:
    """Runs a module's lookups across the ranks. `tables` has an entry for each of its features.

    Args:
        path: Names the module in errors.
        is_global: Whether it was sharded with `inputs="global"`.
        scale: Multiplies the tables' gradients.
    """

    def __init__(self, tables: Sequence[Table], path: str, is_global: bool, scale: float) -> None:
        self._tables, self._path, self.is_global, self._scale = tables, path, is_global, scale
        self._table_shards = [table._shard for table in tables if table._shard]
        self.communicator = self._table_shards[0].communicator
        # The rank that has each feature's table. It is empty if the sharding is row-wise.
        self.owners = [shard.owner for shard in self._table_shards if shard.owner is not None]

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments besides the tables."""
        return {"path": self._path, "is_global": self.is_global, "scale": self._scale}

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
        if self.is_global:
            if self.has_inputs and (layout[0] is None or layout[0].is_cpu):
                _core.check_bags(features, native_batch(ids, layout, weights, call.device))
            return table_wise.lookup_global(
                call,
                self._columns,
                features,
                lambda: native_batch(ids, layout, weights, call.device),
                layout[3],
            )
        batch = native_batch(ids, layout, weights, CPU)
        if not self.owners or call.learned_weights is not None:
            shape = layout[3], sum(table.dim for table in self._tables)
            return lookup_rows(call, features, batch, True, [shape], weights)[0]
        inputs: list[list[int]] = [[] for _ in range(self.communicator.size)]
        for owner, position in zip(self.owners, features.inputs(), strict=True):
            inputs[owner].append(position)
        return table_wise.lookup_local(call, self._columns, self._local_features, batch, inputs)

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
        return lookup_rows(
            call, features, native_batch(ids, layout, None, CPU), False, shapes, None
        )

    def local_samples(
        self, ids: torch.Tensor, layout: Layout, inputs: list[int]
    ) -> tuple[torch.Tensor, torch.Tensor, int]:
        """Turns global inputs into local ones. `inputs` are the positions in the batch of the
        features that this rank provides. Returns the ids and lengths of this rank's samples, for
        all ranks' features in the order of the ranks; and the number of those samples."""
        communicator, what = self.communicator, f"a lookup in {self._path!r}"
        if not inputs:
            ids, layout = (
                torch.empty(0, dtype=torch.int64, device="cpu"),
                (None, _core.BagFormat.UNIFORM, 0, 0, ()),
            )
        batch = native_batch(ids, layout, None, CPU)
        bounds = shard_bounds(
            global_batch_size(communicator, what, layout[3] if inputs else None, last=False),
            communicator.size,
        )
        runs = pairwise(bounds) if inputs else [(0, 0)] * communicator.size
        slices = [_core.BagSlice(inputs, *run) for run in runs]
        _, (ids, lengths, _) = exchange_bags(communicator, what, batch, slices, False)
        return ids, lengths, bounds[communicator.rank + 1] - bounds[communicator.rank]

    @cached_property
    def _columns(self) -> table_wise.OutputColumns:
        return table_wise.OutputColumns(
            self.owners, [t.dim for t in self._tables], self.communicator.size
        )

    @cached_property
    def _local_features(self) -> _core.Features:
        rank = self.communicator.rank
        tables = [t for t, owner in zip(self._tables, self.owners, strict=True) if owner == rank]
        return native_features(tables, range(len(tables)))

    def _new_lookup(
        self, mode: _core.LookupMode, weights: torch.Tensor | None, pooled: bool
    ) -> ShardedLookup:
        grad_enabled = torch.is_grad_enabled()
        learns = grad_enabled and weights is not None and weights.requires_grad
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
