"""Builds a row-wise lookup's outputs from the rows that their owners sent, and the reverse."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.functional import embedding_bag

from keyrow._base import _core
from keyrow._torch.nn.gradient_matrix import raw_matrix
from keyrow._torch.tensors import capsule, empty

Gradients = Sequence[torch.Tensor | None]


class HostMerger:
    """Pools with the engine. With `learns`, the weights need a gradient, so the rows are kept."""

    def __init__(self, route: _core.Route, weights: torch.Tensor | None, learns: bool) -> None:
        self._route = route
        self._weight_count = len(weights) if learns and weights is not None else None

    def outputs(self, rows: torch.Tensor, shapes: Sequence[tuple[int, int]]) -> list[torch.Tensor]:
        self._size, self._rows = len(rows), None if self._weight_count is None else rows
        outputs = [empty(shape) for shape in shapes]
        self._route.pool(capsule(rows), [capsule(output) for output in outputs])
        return outputs

    def gradients(self, given: Gradients) -> tuple[torch.Tensor, torch.Tensor | None]:
        """From the outputs' gradients, those of the rows and of the weights."""
        sums, result = empty([self._size]), None
        matrices = [(0, 0, 0, 0) if g is None else raw_matrix(g) for g in given]
        self._route.sum(matrices, capsule(sums))
        if self._rows is not None and self._weight_count is not None and given[0] is not None:
            result = empty([self._weight_count])
            self._route.weight_gradient(capsule(self._rows), matrices[0], capsule(result))
        return sums, result


class DeviceMerger:
    """Does what `HostMerger` does on a GPU, by one `embedding_bag` for each dim."""

    def __init__(self, route: _core.Route, weights: torch.Tensor | None, learns: bool) -> None:
        self._readings = route.feature_rows()
        self._weights = None if weights is None else weights.detach().clone().requires_grad_(learns)

    def outputs(self, rows: torch.Tensor, shapes: Sequence[tuple[int, int]]) -> list[torch.Tensor]:
        by_dim = defaultdict(list)
        for feature, reading in enumerate(self._readings):
            by_dim[reading[0]].append(feature)
        self._rows = rows.requires_grad_(torch.is_grad_enabled())
        parts: dict[int, torch.Tensor] = {}
        # This graph is private, so activation checkpointing must not see what it saves.
        with torch.autograd.graph.saved_tensors_hooks(torch.detach, lambda saved: saved):
            for dim, features in by_dim.items():
                parts |= dict(zip(features, self._pooled(dim, features), strict=True))
        self._outputs = [parts[feature] for feature in range(len(parts))]
        if len(shapes) < len(parts):
            self._outputs = [torch.cat(self._outputs, 1)]
        return [output.detach().clone() for output in self._outputs]

    def gradients(self, given: Gradients) -> tuple[torch.Tensor, torch.Tensor | None]:
        pairs = [(o, g) for o, g in zip(self._outputs, given, strict=True) if g is not None]
        if not pairs:
            return torch.zeros_like(self._rows), None
        learned = [w for w in [self._weights] if w is not None and w.requires_grad]
        outputs, gradients = zip(*pairs, strict=True)
        sums, *rest = torch.autograd.grad(
            outputs, [self._rows, *learned], gradients, retain_graph=True
        )
        return sums, rest[0] if rest else None

    def _pooled(self, dim: int, features: list[int]) -> Sequence[torch.Tensor]:
        def on_device(arrays: list[np.ndarray], dtype: type) -> torch.Tensor:
            return torch.from_numpy(np.concatenate(arrays).astype(dtype)).to(self._rows.device)

        ids, starts, scales, weights, total = [], [], [], [], 0
        for _, first, row_numbers, offsets, means in map(self._readings.__getitem__, features):
            ids.append(row_numbers)
            starts.append(
                total + (np.arange(len(row_numbers)) if offsets is None else offsets[:-1])
            )
            scales.append(np.ones(len(starts[-1]), np.float32) if means is None else means)
            weights += (
                [] if self._weights is None else [self._weights[first : first + len(row_numbers)]]
            )
            total += len(row_numbers)
        pooled = embedding_bag(
            on_device(ids, np.int64),
            self._rows[: len(self._rows) // dim * dim].view(-1, dim),
            on_device(starts, np.int64),
            mode="sum",
            per_sample_weights=torch.cat(weights) if weights else None,
            padding_idx=0,
        )
        return torch.split(pooled * on_device(scales, np.float32)[:, None], list(map(len, starts)))


def merger_for(device: torch.device) -> type[HostMerger | DeviceMerger]:
    return HostMerger if device.type == "cpu" else DeviceMerger
