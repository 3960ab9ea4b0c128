"""What the models share: tables, a bottom MLP, a top MLP and the output."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch

from keyrow._base import _core
from keyrow._base.arguments import integer
from keyrow._tables.config import TableConfig
from keyrow._torch.data.batch import Batch
from keyrow._torch.nn.collections import EmbeddingBagCollection


class ClickModel(torch.nn.Module):
    """Makes one vector of each sparse feature, and one of all numerical ones if there are any."""

    def __init__(
        self, tables: Sequence[TableConfig], dense_features: int, bottom: Sequence[int]
    ) -> None:
        super().__init__()
        self.sparse = EmbeddingBagCollection(tables)
        configs = self.sparse.embedding_bag_configs()
        if len(dims := sorted({config.dim for config in configs})) > 1:
            raise ValueError(f"[{type(self).__name__}] the tables must have one dim, not {dims}")
        self._dim = dims[0]
        self._dense_features = self._size("dense_features", dense_features, minimum=0)
        self._vectors = sum(len(config.feature_names) for config in configs) + (dense_features > 0)
        self.bottom = self._mlp([dense_features, *bottom, self._dim]) if dense_features else None

    def _add_top(self, inputs: int, top: Sequence[int], click_rate: float) -> None:
        if not 0 < click_rate < 1:
            raise ValueError(
                f"[{type(self).__name__}] click_rate = {click_rate} must lie in (0, 1)"
            )
        self.top = self._mlp([inputs, *top])
        self.output = torch.nn.Linear([inputs, *top][-1], 1)
        # Where clicks are rare, a model that starts at 50% spends its first steps pushing every
        # weight the same way, which kills its ReLUs.
        torch.nn.init.constant_(self.output.bias, math.log(click_rate / (1 - click_rate)))

    def _dense_vector(self, batch: Batch, samples: int) -> torch.Tensor | None:
        if self.bottom is None:
            return None
        wanted = [samples, self._dense_features]
        given = None if batch.dense_features is None else list(batch.dense_features.shape)
        if given != wanted:
            raise ValueError(
                f"[{type(self).__name__}] the shape of dense_features is {given}, "
                f"and must be {wanted}"
            )
        vector: torch.Tensor = self.bottom(batch.dense_features)
        return vector

    def _vectors_of(self, batch: Batch) -> torch.Tensor:
        """`[samples, vectors, dim]`, the numerical features' first."""
        values: torch.Tensor = self.sparse(batch.sparse_features).values()
        if (dense := self._dense_vector(batch, values.shape[0])) is not None:
            values = torch.cat([dense, values.to(dense.dtype)], 1)
        return values.view(values.shape[0], self._vectors, self._dim)

    def _logits_of(self, inputs: torch.Tensor) -> torch.Tensor:
        hidden = self.top(inputs)
        # In bfloat16, many scores would tie.
        with torch.autocast(hidden.device.type, enabled=False):
            logits: torch.Tensor = self.output(hidden.to(self.output.weight.dtype))
        return logits.squeeze(1)

    def _mlp(self, widths: Sequence[int]) -> torch.nn.Sequential:
        shapes = list(pairwise(self._size("a layer's size", width) for width in widths))
        self._require_memory(sum(inputs * outputs for inputs, outputs in shapes))
        layers: list[torch.nn.Module] = []
        for inputs, outputs in shapes:
            layers += [torch.nn.Linear(inputs, outputs), torch.nn.ReLU(inplace=True)]
        return torch.nn.Sequential(*layers)

    def _require_memory(self, weights: int) -> None:
        """Linux would grant torch the memory, and kill the process while torch fills it."""
        if torch.get_default_device().type != "cpu":
            return
        size = weights * torch.get_default_dtype().itemsize
        try:
            _core.require_memory(min(size, 2**62))
        except MemoryError:
            raise MemoryError(
                f"[{type(self).__name__}] {weights:,} dense weights take {size / 1e9:,.1f} GB, "
                "which is more than this process can get; use smaller layers or fewer features"
            ) from None

    def _size(self, name: str, value: int, minimum: int = 1) -> int:
        if (size := integer(type(self).__name__, name, value)) < minimum:
            raise ValueError(f"[{type(self).__name__}] {name}, {size}, must be at least {minimum}")
        return size
