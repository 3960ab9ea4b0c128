"""The DLRM of Naumov et al. (2019), on Keyrow tables."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch

from keyrow._config import TableConfig
from keyrow.data import Batch
from keyrow.nn import EmbeddingBagCollection


class DLRM(torch.nn.Module):
    """A bottom MLP maps the numerical features to `dim`. That vector, and its and the tables'
    outputs' dot products with each other, go through a top MLP to one logit."""

    pairs: torch.Tensor

    def __init__(
        self,
        tables: Sequence[TableConfig],
        dense_features: int,
        bottom: Sequence[int] = (64,),
        top: Sequence[int] = (256, 64),
        click_rate: float = 0.5,
    ) -> None:
        super().__init__()
        dim = tables[0].dim
        vectors = 1 + sum(len(table.feature_names) for table in tables)
        rows, columns = torch.tril_indices(vectors, vectors, -1)
        self.register_buffer("pairs", rows * vectors + columns, persistent=False)
        self.sparse = EmbeddingBagCollection(tables)
        self.bottom = _mlp([dense_features, *bottom, dim])
        self.top = _mlp([dim + len(rows), *top])
        self.output = torch.nn.Linear(top[-1], 1)
        # Rows start near zero, and so do their products with each other. A bottom vector near one
        # lets each id have an effect of its own from the first step.
        torch.nn.init.ones_(self.bottom[-2].get_parameter("bias"))
        # Where clicks are rare, a model that starts at 50% spends its first steps pushing every
        # weight the same way, which kills its ReLUs.
        torch.nn.init.constant_(self.output.bias, math.log(click_rate / (1 - click_rate)))

    def forward(self, batch: Batch) -> torch.Tensor:
        dense = self.bottom(batch.dense_features)
        sparse = self.sparse(batch.sparse_features).values()
        vectors = torch.cat([dense, sparse], 1).view(len(dense), -1, dense.shape[1])
        products = torch.bmm(vectors, vectors.mT).flatten(1)
        pairs = products.gather(1, self.pairs.expand(len(dense), -1))
        logits: torch.Tensor = self.output(self.top(torch.cat([dense, pairs], 1)))
        return logits.squeeze(1)


def _mlp(widths: Sequence[int]) -> torch.nn.Sequential:
    layers: list[torch.nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [torch.nn.Linear(inputs, outputs), torch.nn.ReLU(inplace=True)]
    return torch.nn.Sequential(*layers)
