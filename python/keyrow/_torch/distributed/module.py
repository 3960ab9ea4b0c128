"""The lookups of one sharded module."""

from collections.abc import Sequence
from functools import cached_property
from itertools import compress, pairwise
from typing import Any

import torch

from keyrow._base import _core
from keyrow._tables.config import POOLINGS
from keyrow._torch.devices import CPU
from keyrow._torch.distributed import by_tables
from keyrow._torch.distributed.by_rows import lookup_rows
from keyrow._torch.distributed.graph import Call
from keyrow._torch.distributed.parcels import agreed_samples, bounds_of, received_bags
from keyrow._torch.distributed.ranks import Ranks
from keyrow._torch.nn.batch import Layout, native_batch
from keyrow._torch.table import Table

_MODES = {
    _core.LookupMode.INSERT: "a training",
    _core.LookupMode.PREVIEW: "a no_grad",
    _core.LookupMode.FIND: "a non-inserting",
}


class ModuleShards:
    """`tables` has an entry for each of the module's features."""

    def __init__(
        self, ranks: Ranks, path: str, tables: Sequence[Table], is_global: bool, scale: float
    ) -> None:
        self.ranks, self.is_global = ranks, is_global
        self._path, self._tables, self._scale = path, tables, scale
        owners = [table._share.owner for table in tables if table._share]
        # Each feature's, if the tables are whole.
        self.owners = [owner for owner in owners if owner is not None]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_own"}

    @property
    def has_inputs(self) -> bool:
        return not self.is_global or self.ranks.rank in self.owners

    def pool(
        self,
        features: _core.Features,
        ids: torch.Tensor,
        layout: Layout,
        weights: torch.Tensor | None,
        mode: _core.LookupMode,
    ) -> torch.Tensor:
        """With global inputs, `features` are this rank's."""
        call = self._call(mode, weights if self.has_inputs else None, pooled=True)
        if self.is_global:
            if self.has_inputs and (layout[0] is None or layout[0].is_cpu):
                _core.check_bags(features, native_batch(ids, layout, weights, call.home))
            return by_tables.lookup_global(
                call,
                self._columns,
                features,
                lambda: native_batch(ids, layout, weights, call.home),
                layout[3],
            )
        batch = native_batch(ids, layout, weights, CPU)
        if not self.owners or call.learned_weights is not None:
            shape = layout[3], sum(table.dim for table in self._tables)
            return lookup_rows(call, features, batch, True, [shape], weights)[0]
        inputs: list[list[int]] = [[] for _ in range(self.ranks.size)]
        for owner, position in zip(self.owners, features.inputs(), strict=True):
            inputs[owner].append(position)
        return by_tables.lookup_local(call, self._columns, self._own, batch, inputs)

    def read_rows(
        self,
        features: _core.Features,
        shapes: Sequence[tuple[int, int]],
        ids: torch.Tensor,
        layout: Layout,
        mode: _core.LookupMode,
    ) -> list[torch.Tensor]:
        """For this rank's own samples."""
        call = self._call(mode, None, pooled=False)
        return lookup_rows(
            call, features, native_batch(ids, layout, None, CPU), False, shapes, None
        )

    def own_samples(
        self, ids: torch.Tensor, layout: Layout, inputs: list[int]
    ) -> tuple[torch.Tensor, torch.Tensor, int]:
        """Shares these inputs of a global batch out. Returns the ids and lengths of all ranks'
        inputs, rank by rank, for this rank's samples; and the number of those."""
        ranks, what = self.ranks, f"a lookup in {self._path!r}"
        if not inputs:
            ids, layout = (
                torch.empty(0, dtype=torch.int64, device="cpu"),
                (None, _core.BagFormat.UNIFORM, 0, 0, ()),
            )
        batch = native_batch(ids, layout, None, CPU)
        bounds = bounds_of(
            agreed_samples(ranks, what, layout[3] if inputs else None, last=False), ranks.size
        )
        runs = pairwise(bounds) if inputs else [(0, 0)] * ranks.size
        orders = [_core.BagSlice(inputs, *run) for run in runs]
        _, (ids, lengths, _) = received_bags(ranks, what, batch, orders, False)
        return ids, lengths, bounds[ranks.rank + 1] - bounds[ranks.rank]

    @cached_property
    def _columns(self) -> by_tables.Columns:
        return by_tables.Columns(self.owners, [t.dim for t in self._tables], self.ranks.size)

    @cached_property
    def _own(self) -> _core.Features:
        own = _core.Features()
        held = (t for t, o in zip(self._tables, self.owners, strict=True) if o == self.ranks.rank)
        for position, table in enumerate(held):
            own.add(table._native, position, POOLINGS[table.config.pooling])
        return own

    def _call(self, mode: _core.LookupMode, weights: torch.Tensor | None, pooled: bool) -> Call:
        records = torch.is_grad_enabled()
        learns = records and weights is not None and weights.requires_grad
        frozen = [table._native.frozen() for table in self._tables]
        thawed = [records and not is_frozen for is_frozen in frozen]
        # With global inputs, a rank cannot know whether another's weights learn.
        trains = [learns or any(thawed) or (records and self.is_global)] if pooled else thawed
        name = f"{_MODES[mode]} lookup in {self._path!r}"
        name += "" if any(trains) else " without gradients"
        name += " with learned weights" if learns and not self.is_global else ""
        if any(frozen):
            name += f" with {sorted({t.name for t in compress(self._tables, frozen)})} frozen"
        return Call(
            self.ranks,
            name,
            [table._share for table in self._tables if table._share],
            mode,
            self._tables[0].device,
            self._scale,
            trains,
            weights if learns else None,
            self.ranks.meetings,
        )
