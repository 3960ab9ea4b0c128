"""The counterparts of torch's `Embedding` and `EmbeddingBag`."""

from typing import TYPE_CHECKING

import torch

from keyrow import _core
from keyrow._arrays import check_tensor
from keyrow._config import POOLINGS, Options, TableConfig
from keyrow._table import Table
from keyrow.nn._module import Device, Layout, TableModule

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _SingleTable(TableModule):
    def __init__(self, dim: int, pooling: str, device: Device, options: Options) -> None:
        super().__init__(
            [TableConfig("table", dim, features=None, pooling=pooling, **options)], device
        )
        self._features = _core.Features()
        self._features.add(self.table._native, 0, POOLINGS[pooling])

    @property
    def table(self) -> Table:
        return self._tables["table"]

    @property
    def embedding_dim(self) -> int:
        return self.table.dim

    @property
    def padding_idx(self) -> int | None:
        return self.table.config.padding_idx

    def extra_repr(self) -> str:
        return f"{self.embedding_dim}, rows={len(self.table)}"


class Embedding(_SingleTable):
    """One row for each id. `options` are those of `TableConfig`."""

    def __init__(self, dim: int, *, device: Device = None, **options: "Unpack[Options]") -> None:
        super().__init__(dim, "sum", device, options)

    def forward(self, ids: torch.Tensor, *, insert: bool = True) -> torch.Tensor:
        """Returns `ids.shape + (dim,)`. With `insert=False`, unknown keys read as zeros."""
        count, dim = check_tensor("lookup", "ids", ids).numel(), self.embedding_dim
        layout = None, _core.BagFormat.UNIFORM, 1, count
        [rows] = self._read_rows(self._features, [(count, dim)], ids.reshape(-1), layout, insert)
        return rows if ids.dim() == 1 else rows.view(*ids.shape, dim)


class EmbeddingBag(_SingleTable):
    """The `"sum"` or `"mean"` of each bag of ids. `options` are those of `TableConfig`."""

    def __init__(
        self,
        dim: int,
        mode: str = "mean",
        include_last_offset: bool = False,
        *,
        device: Device = None,
        **options: "Unpack[Options]",
    ) -> None:
        if not isinstance(mode, str):
            raise TypeError(
                f"[EmbeddingBag] mode must be 'sum' or 'mean', not {mode!r}; "
                "the first argument is dim, as a table needs no size"
            )
        if mode not in POOLINGS:
            raise ValueError(f"[EmbeddingBag] mode = {mode!r} must be 'sum' or 'mean'")
        super().__init__(dim, mode, device, options)
        self.include_last_offset = include_last_offset

    @property
    def mode(self) -> str:
        return self.table.config.pooling

    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
        *,
        insert: bool = True,
    ) -> torch.Tensor:
        """Returns `[bags, dim]`, for a 2-D input of one bag per row or a 1-D one with offsets."""
        layout = self._layout(check_tensor("lookup", "input", input), offsets)
        weights = per_sample_weights
        if weights is not None:
            if check_tensor("lookup", "per_sample_weights", weights).shape != input.shape:
                raise ValueError(
                    f"[lookup] the shape of per_sample_weights is {list(weights.shape)}, "
                    f"and must be that of input, {list(input.shape)}"
                )
            weights = weights.reshape(-1)
        ids = input.reshape(-1)
        return self._pool(self._features, self.embedding_dim, ids, layout, weights, insert)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"

    def _layout(self, input: torch.Tensor, offsets: torch.Tensor | None) -> Layout:
        if input.dim() == 2 and offsets is None:
            return None, _core.BagFormat.UNIFORM, 1, len(input)
        if input.dim() != 1 or offsets is None:
            raise ValueError(
                f"[lookup] input is {input.dim()}-D {'without' if offsets is None else 'with'} "
                "offsets, and must be 1-D with them or 2-D without"
            )
        count = check_tensor("lookup", "offsets", offsets).numel()
        if self.include_last_offset:
            return offsets, _core.BagFormat.OFFSETS, 1, max(count - 1, 0)
        return offsets, _core.BagFormat.STARTS, 1, count
