"""The DLRM of Naumov et al. (2019)."""

from collections.abc import Sequence

import torch

from keyrow._base.public import public
from keyrow._tables.config import TableConfig
from keyrow._torch.data.batch import Batch
from keyrow._torch.models.base import ClickModel
from keyrow._torch.nn.interaction import dot_interaction


@public("keyrow.models")
class DLRM(ClickModel):
    """The numerical features' vector, and the dot products of all vectors with each other, go
    through the top MLP. Without numerical features, the sum of the vectors stands in.

    Args:
        tables: They have one `dim`.
        dense_features: The number of numerical features.
        bottom: The hidden layers between those and their vector of `dim`.
        top: The hidden layers before the logit.
        click_rate: What the untrained model predicts.
    """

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
        vectors = self._vectors + (self.bottom is None)
        self._add_top(self._dim + vectors * (vectors - 1) // 2, top, click_rate)
        if self.bottom is not None:
            # Rows start near zero, and so do their products with each other. A bottom vector near
            # one lets each id have an effect of its own from the first step.
            torch.nn.init.ones_(self.bottom[-2].get_parameter("bias"))

    def forward(self, batch: Batch) -> torch.Tensor:
        sparse = self.sparse(batch.sparse_features).values()
        if (dense := self._dense_vector(batch, sparse.shape[0])) is None:
            dense = sparse.unflatten(1, (-1, self._dim)).sum(1)
        return self._logits_of(dot_interaction(dense, sparse))
