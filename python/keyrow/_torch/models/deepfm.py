"""The DeepFM of Guo et al. (2017)."""

import dataclasses
from collections.abc import Sequence

import torch

from keyrow._base.public import public
from keyrow._tables.config import TableConfig
from keyrow._tables.initializers import Constant
from keyrow._torch.data.batch import Batch
from keyrow._torch.models.base import ClickModel
from keyrow._torch.nn.collections import EmbeddingBagCollection


@public("keyrow.models")
class DeepFM(ClickModel):
    """The logit is the sum of a weight for each id, the dot products of all pairs of vectors, and
    the top MLP of all vectors side by side. The weights are in `linear`, a second set of tables of
    dim 1. The arguments are those of `DLRM`."""

    def __init__(
        self,
        tables: Sequence[TableConfig],
        dense_features: int = 0,
        *,
        bottom: Sequence[int] = (64,),
        top: Sequence[int] = (256, 64),
        click_rate: float = 0.5,
    ) -> None:
        super().__init__(tables, dense_features, bottom)
        self.linear = EmbeddingBagCollection(
            dataclasses.replace(config, dim=1, init=Constant(0))
            for config in self.sparse.embedding_bag_configs()
        )
        self._add_top(self._vectors * self._dim, top, click_rate)

    def forward(self, batch: Batch) -> torch.Tensor:
        vectors = self._vectors_of(batch)
        deep = self._logits_of(vectors.flatten(1))
        wide = vectors.to(deep.dtype)
        pairs = (wide.sum(1).square() - wide.square().sum(1)).sum(1) / 2
        weights: torch.Tensor = self.linear(batch.sparse_features).values().sum(1)
        return deep + pairs + weights
