"""Lookups in tables that are not sharded."""

from collections.abc import Sequence

import torch

from keyrow._base import _core
from keyrow._tables.config import POOLINGS
from keyrow._torch.devices import CPU, with_torchs_spare_memory
from keyrow._torch.eager import refuse_export
from keyrow._torch.nn.batch import Layout, native_batch
from keyrow._torch.table import Table
from keyrow._torch.tensors import PLAIN_TENSORS, capsule, empty


def native_features(tables: Sequence[Table], inputs: Sequence[int]) -> _core.Features:
    """From each feature's table, and the position of its input in a batch."""
    features = _core.Features()
    for table, position in zip(tables, inputs, strict=True):
        features.add(table._native, position, POOLINGS[table.config.pooling])
    return features


def pool(
    features: _core.Features,
    width: int,
    ids: torch.Tensor,
    layout: Layout,
    weights: torch.Tensor | None,
    mode: _core.LookupMode,
    device: torch.device,
) -> tuple[_core.Plan, torch.Tensor]:
    if device is CPU and weights is None:
        refuse_export("lookup")
        if result := PLAIN_TENSORS.pool(features, ids, layout, width, mode):
            return result
    return _pool_any(features, width, ids, layout, weights, mode, device)


def read_rows(
    features: _core.Features,
    shapes: Sequence[tuple[int, int]],
    ids: torch.Tensor,
    layout: Layout,
    mode: _core.LookupMode,
    device: torch.device,
) -> tuple[_core.Plan, list[torch.Tensor]]:
    if device is CPU:
        refuse_export("lookup")
        if result := PLAIN_TENSORS.read_rows(features, ids, layout, shapes, mode):
            return result
    return _read_any_rows(features, shapes, ids, layout, mode, device)


@with_torchs_spare_memory
def _pool_any(
    features: _core.Features,
    width: int,
    ids: torch.Tensor,
    layout: Layout,
    weights: torch.Tensor | None,
    mode: _core.LookupMode,
    device: torch.device,
) -> tuple[_core.Plan, torch.Tensor]:
    batch = native_batch(ids, layout, weights, device)
    output = empty((layout[3], width), device=device)
    return features.lookup(batch, capsule(output), mode), output


@with_torchs_spare_memory
def _read_any_rows(
    features: _core.Features,
    shapes: Sequence[tuple[int, int]],
    ids: torch.Tensor,
    layout: Layout,
    mode: _core.LookupMode,
    device: torch.device,
) -> tuple[_core.Plan, list[torch.Tensor]]:
    batch = native_batch(ids, layout, None, device)
    outputs = [empty(shape, device=device) for shape in shapes]
    return features.lookup_sequences(batch, [capsule(output) for output in outputs], mode), outputs
