"""Rows of a dense matrix, by number."""

from typing import Any

import torch
from torch.autograd import forward_ad

from keyrow._base import _core
from keyrow._base.public import public
from keyrow._torch import devices
from keyrow._torch.eager import eager, is_exporting, is_traced, refuse_tracing
from keyrow._torch.tensors import (
    PLAIN_TENSORS,
    TYPE_CODES,
    capsule,
    check_tensor,
    dense_rows,
    empty,
    export,
    in_memory,
)

_MAX_INDEX_DIMENSIONS = 7


@public("keyrow")
def gather(weight: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    """`weight[index]`, bit for bit as `torch.nn.functional.embedding` gives it.

    `weight` is 2-D, and `index` int32 or int64 with up to 7 dimensions. An index outside
    `[0, rows)` is an `IndexError`. The gradient is dense, and summed in at least float32.
    The result is on `weight`'s device. On a GPU, a bad index reads as zeros, and its error comes
    from a later call, at the latest `kr.synchronize()`.
    """
    if is_exporting() and is_traced():
        return torch.nn.functional.embedding(index, weight)
    return _gather(weight, index)


@eager
def _gather(weight: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    refuse_tracing("gather")
    if check_tensor("gather", "weight", weight).dtype not in TYPE_CODES:
        raise TypeError(f"[gather] weight cannot be {weight.dtype}")
    if check_tensor("gather", "index", index).dtype not in (torch.int32, torch.int64):
        raise TypeError(f"[gather] index must be int32 or int64, not {index.dtype}")
    if weight.dim() != 2:
        raise ValueError(f"[gather] weight must be 2-D, not {weight.dim()}-D")
    if index.dim() > _MAX_INDEX_DIMENSIONS:
        raise ValueError(f"[gather] index has {index.dim()} dimensions, and may have up to 7")
    if forward_ad.unpack_dual(weight).tangent is not None:
        raise NotImplementedError("[gather] has no forward-mode derivative")
    if weight.requires_grad and torch.is_grad_enabled():
        # The caller may reuse the index before the backward pass.
        kept = empty(index.shape, index.dtype, weight.device)
        kept.copy_(in_memory("gather", "index", index))
        result: torch.Tensor = _Gather.apply(weight, kept)
        return result
    return _read(weight, index)


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(index)
        ctx.rows = len(weight)
        return _read(weight, index)

    @staticmethod
    @eager
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return _SumByIndex.apply(gradient, *ctx.saved_tensors, ctx.rows), None


class _SumByIndex(torch.autograd.Function):
    @staticmethod
    @devices.with_torchs_spare_memory
    def forward(ctx: Any, gradient: torch.Tensor, index: torch.Tensor, rows: int) -> torch.Tensor:
        ctx.save_for_backward(index)
        dtype, columns = gradient.dtype, gradient.shape[-1]
        wide = torch.promote_types(dtype, torch.float32)
        addends = in_memory("gather", "the gradient", gradient).reshape(index.numel(), columns)
        device = gradient.device
        sums = empty((rows, columns), wide, device)
        _core.sum_by_index(
            devices.native(device),
            capsule(_real(dense_rows(addends.to(wide)))),
            export("gather", "index", index.reshape(-1), device),
            capsule(_real(sums)),
        )
        return sums if wide is dtype else empty(sums.shape, dtype, device).copy_(sums)

    @staticmethod
    @eager
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return _Gather.apply(gradient, *ctx.saved_tensors), None, None


def _read(weight: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    device, columns = weight.device, weight.shape[1]
    output, engine = empty((*index.shape, columns), weight.dtype, device), devices.native(device)
    if not PLAIN_TENSORS.gather(engine, weight, index, output):
        _core.gather(
            engine,
            capsule(dense_rows(in_memory("gather", "weight", weight))),
            export("gather", "index", index.reshape(-1), device),
            capsule(output.view(index.numel(), columns)),
        )
    return output


def _real(matrix: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(matrix).flatten(1) if matrix.is_complex() else matrix
