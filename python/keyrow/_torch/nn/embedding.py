"""The counterparts of torch's `Embedding` and `EmbeddingBag`."""

import warnings
from typing import TYPE_CHECKING, Any

import torch

from keyrow._base import _core
from keyrow._base.public import public
from keyrow._tables.config import POOLINGS, Options, TableConfig
from keyrow._torch.devices import Device
from keyrow._torch.internals.symbolic_sizes import batch_size
from keyrow._torch.nn.batch import Layout
from keyrow._torch.nn.module import TableModule, lookup_call
from keyrow._torch.nn.pooling import PoolingModule
from keyrow._torch.table import Keys, Table, as_keys
from keyrow._torch.tensors import check_tensor

if TYPE_CHECKING:
    from typing_extensions import Never, Self, Unpack

    from keyrow._torch.distributed.module import ModuleShards


class _SingleTable(TableModule):
    def __init__(self, dim: int, pooling: str, device: Device, options: Options) -> None:
        for name in options.keys() - Options.__optional_keys__:
            hint = "; gradients are always sparse" if name == "sparse" else ""
            raise TypeError(
                f"[{type(self).__name__}] there is no option {name!r}{hint}. "
                f"The options: {', '.join(Options.__annotations__)}"
            )
        super().__init__(
            [TableConfig("table", dim, features=None, pooling=pooling, **options)], device
        )

    @classmethod
    def from_pretrained(
        cls,
        embeddings: torch.Tensor,
        *,
        keys: Keys | None = None,
        freeze: bool = True,
        **options: Any,
    ) -> "Self":
        """A module whose table holds the rows of `embeddings`, under `keys` or else 0, 1, 2 and so
        on. `options` are the constructor's. 16-bit rows stay so, and on their device,
        unless `dtype` and `device` say otherwise."""
        if check_tensor("from_pretrained", "embeddings", embeddings).dim() != 2:
            raise ValueError(f"[from_pretrained] embeddings must be 2-D, not {embeddings.dim()}-D")
        rows = embeddings.detach().cpu()
        keys = as_keys(
            "from_pretrained", torch.arange(len(rows), device="cpu") if keys is None else keys
        ).cpu()
        if keys.shape != rows.shape[:1]:
            raise ValueError(
                f"[from_pretrained] there are keys of shape {list(keys.shape)} for {len(rows)} rows"
            )
        if rows.dtype in (torch.float16, torch.bfloat16):
            options.setdefault("dtype", rows.dtype)
        options.setdefault("device", embeddings.device)
        module = cls(rows.shape[1], **options)
        if module.padding_idx is not None:
            kept = keys.long() != module.padding_idx
            if rows[~kept].any():
                warnings.warn(
                    "the row at padding_idx is not zero, and will read as zeros", stacklevel=2
                )
            keys, rows = keys[kept], rows[kept]
        module.table.set(keys, rows)
        if repeated := len(keys) - len(module.table):
            raise ValueError(f"[from_pretrained] keys must be distinct, and {repeated} are repeats")
        return module.requires_grad_(not freeze)

    @property
    def table(self) -> Table:
        return self._readable_tables["table"]

    @property
    def embedding_dim(self) -> int:
        return self._readable_tables["table"].config.dim

    @property
    def padding_idx(self) -> int | None:
        return self.table.config.padding_idx

    def extra_repr(self) -> str:
        return f"{self.embedding_dim}, rows={len(self.table)}"

    def _state_prefix(self, table: Table) -> str:
        return "table."


@public("keyrow.nn")
class Embedding(_SingleTable):
    """One row for each id. `options` are those of `TableConfig`."""

    def __init__(
        self, dim: int, *_: "Never", device: Device = None, **options: "Unpack[Options]"
    ) -> None:
        if _:
            raise TypeError(
                "[Embedding] the only positional argument is dim: a table needs no size"
            )
        super().__init__(dim, "sum", device, options)

    @lookup_call
    def forward(self, input: torch.Tensor, *, insert: bool = True) -> torch.Tensor:
        """Returns `input.shape + (dim,)`. With `insert=False`, unknown keys read as zeros."""
        ids = check_tensor("lookup", "input", input)
        if self._shards is not None and self._shards.is_global:
            ids = self._local_samples(self._shards, ids)
        count, dim = ids.numel(), self.embedding_dim
        layout = None, _core.BagFormat.UNIFORM, 1, count, ()
        flat = ids if ids.dim() == 1 else ids.reshape(-1)
        [rows] = self._read_rows(self._features_at([0]), [(count, dim)], flat, layout, insert)
        return rows if flat is ids else rows.view(*ids.shape, dim)

    def _local_samples(self, shards: "ModuleShards", ids: torch.Tensor) -> torch.Tensor:
        if ids.dim() == 0:
            raise ValueError("[lookup] with inputs='global', input needs a dimension of samples")
        layout = None, _core.BagFormat.UNIFORM, 1, len(ids), ()
        local = shards.local_samples(ids.reshape(-1), layout, [0] * shards.has_inputs)
        return local.ids.view(local.samples, *ids.shape[1:]).to(ids.device)


@public("keyrow.nn")
class EmbeddingBag(_SingleTable, PoolingModule):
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

    @lookup_call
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
        ids = input if offsets is not None else input.reshape(-1)
        return self._pool(self._features_at([0]), self.embedding_dim, ids, layout, weights, insert)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"

    def _layout(self, input: torch.Tensor, offsets: torch.Tensor | None) -> Layout:
        if input.dim() == 2 and offsets is None:
            return None, _core.BagFormat.UNIFORM, 1, input.shape[0], ()
        if input.dim() != 1 or offsets is None:
            raise ValueError(
                f"[lookup] input is {input.dim()}-D {'without' if offsets is None else 'with'} "
                "offsets, and must be 1-D with them or 2-D without"
            )
        count = check_tensor("lookup", "offsets", offsets).numel()
        if self.include_last_offset:
            return offsets, _core.BagFormat.OFFSETS, 1, batch_size(count - 1 if count else 0), ()
        return offsets, _core.BagFormat.STARTS, 1, count, ()
