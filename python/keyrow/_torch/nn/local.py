"""Lookups in tables that are not sharded."""

from collections.abc import Sequence

import torch

from keyrow._base import _core
from keyrow._torch.devices import with_torchs_spare_memory
from keyrow._torch.nn.autograd import attach
from keyrow._torch.nn.batch import Layout, native_batch
from keyrow._torch.tensors import capsule, empty


@with_torchs_spare_memory
def pool(
    features: _core.Features,
    width: int,
    ids: torch.Tensor,
    layout: Layout,
    weights: torch.Tensor | None,
    mode: _core.LookupMode,
    device: torch.device,
) -> torch.Tensor:
    batch = native_batch(ids, layout, weights, device)
    output = empty((layout[3], width), device=device)
    return attach(features.lookup(batch, capsule(output), mode), output, 0, weights)


@with_torchs_spare_memory
def read_rows(
    features: _core.Features,
    shapes: Sequence[tuple[int, int]],
    ids: torch.Tensor,
    layout: Layout,
    mode: _core.LookupMode,
    device: torch.device,
) -> list[torch.Tensor]:
    batch = native_batch(ids, layout, None, device)
    outputs = [empty(shape, device=device) for shape in shapes]
    plan = features.lookup_sequences(batch, [capsule(output) for output in outputs], mode)
    return [attach(plan, output, index) for index, output in enumerate(outputs)]
