"""The stacked DCN-v2 of Wang et al. (2021)."""

from collections.abc import Sequence

import torch

from keyrow._base.public import public
from keyrow._tables.config import TableConfig
from keyrow._torch.data.batch import Batch
from keyrow._torch.models.base import ClickModel


@public("keyrow.models")
class DCN(ClickModel):
    """With `x0` all vectors side by side, each cross layer turns `x` into `x0 * (W x + b) + x`.
    The result goes through the top MLP.

    Args:
        cross_layers: Their number.
        cross_rank: Each `W` is the product of two matrices of this rank; with `None`, a full one.

    The other arguments are those of `DLRM`.
    """

    def __init__(
        self,
        tables: Sequence[TableConfig],
        dense_features: int = 0,
        *,
        bottom: Sequence[int] = (64,),
        top: Sequence[int] = (256, 64),
        cross_layers: int = 2,
        cross_rank: int | None = 64,
        click_rate: float = 0.5,
    ) -> None:
        super().__init__(tables, dense_features, bottom)
        width = self._vectors * self._dim
        layers = self._size("cross_layers", cross_layers)
        rank = None if cross_rank is None else self._size("cross_rank", cross_rank)
        self._require_memory(layers * width * (width if rank is None else 2 * rank))

        def layer() -> torch.nn.Module:
            if rank is None:
                return torch.nn.Linear(width, width)
            return torch.nn.Sequential(
                torch.nn.Linear(width, rank, bias=False), torch.nn.Linear(rank, width)
            )

        self.cross = torch.nn.ModuleList(layer() for _ in range(layers))
        self._add_top(width, top, click_rate)

    def forward(self, batch: Batch) -> torch.Tensor:
        crossed = first = self._vectors_of(batch).flatten(1)
        for layer in self.cross:
            crossed = first * layer(crossed) + crossed
        return self._logits_of(crossed)
