"""DLRM's dot interaction."""

from typing import Any

import torch

from keyrow._base import _core
from keyrow._base.public import public
from keyrow._torch import devices
from keyrow._torch.eager import is_plain_eager
from keyrow._torch.tensors import capsule, check_tensor, dense_rows, empty, in_memory

_NAME = "dot_interaction"


@public("keyrow.nn")
def dot_interaction(dense: torch.Tensor, sparse: torch.Tensor) -> torch.Tensor:
    """Each sample's dense vector, followed by the dot products of all its vectors with each other.

    `dense` is `[B, D]`, and `sparse` `[B, F, D]` or `[B, F * D]`. With the dense vector as number
    0, the products are (1, 0), (2, 0), (2, 1), (3, 0) and so on, so the result is
    `[B, D + F * (F + 1) / 2]`. It has the inputs' common dtype, also under autocast, and is summed
    in at least float32.
    """
    _check(dense, sparse)
    dtype = torch.promote_types(dense.dtype, sparse.dtype)
    if dtype is torch.float64 or not _engine_can_run(dense, sparse):
        wide = torch.promote_types(dtype, torch.float32)
        return _with_torch(dense.to(wide), sparse.to(wide)).to(dtype)
    result: torch.Tensor = _Interaction.apply(dense.float(), sparse.float())
    return result.to(dtype)


def _check(dense: torch.Tensor, sparse: torch.Tensor) -> None:
    for name, tensor in (("dense", dense), ("sparse", sparse)):
        if not check_tensor(_NAME, name, tensor).is_floating_point():
            raise TypeError(f"[{_NAME}] {name} must be floating-point, not {tensor.dtype}")
    if dense.device != sparse.device:
        raise ValueError(f"[{_NAME}] dense is on {dense.device}, and sparse on {sparse.device}")
    if dense.dim() != 2 or dense.shape[1] == 0:
        raise ValueError(f"[{_NAME}] dense is {list(dense.shape)}, and must be [B, D] with D > 0")
    samples, dim = dense.shape
    stacked = sparse.dim() == 3 and sparse.shape[2] == dim
    flat = sparse.dim() == 2 and sparse.shape[1] % dim == 0
    if not (stacked or flat) or sparse.shape[0] != samples:
        raise ValueError(
            f"[{_NAME}] sparse is {list(sparse.shape)}, and must be [{samples}, F, {dim}] or "
            f"[{samples}, F * {dim}]"
        )


def _engine_can_run(dense: torch.Tensor, sparse: torch.Tensor) -> bool:
    return is_plain_eager(dense, sparse) and (
        dense.is_cpu or (dense.is_cuda and devices.is_usable(dense.device))
    )


def _vectors(dense: torch.Tensor, sparse: torch.Tensor) -> torch.Tensor:
    return torch.unflatten(torch.cat([dense, sparse.flatten(1)], 1), 1, (-1, dense.shape[1]))


def _product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    if right.is_meta:  # Autocast refuses this device.
        return left @ right
    with torch.autocast(right.device.type, enabled=False):
        return left @ right


def _with_torch(dense: torch.Tensor, sparse: torch.Tensor) -> torch.Tensor:
    vectors = _vectors(dense, sparse)
    rows, columns = torch.tril_indices(vectors.shape[1], vectors.shape[1], -1, device=dense.device)
    return torch.cat([dense, _product(vectors, vectors.mT)[:, rows, columns]], 1)


def _gradients_with_torch(
    dense: torch.Tensor, sparse: torch.Tensor, gradient: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    vectors = _vectors(dense, sparse)
    samples, count, dim = vectors.shape
    rows, columns = torch.tril_indices(count, count, -1, device=dense.device)
    # `places[i, j]` is the output column of the product of vectors i and j. The diagonal has no
    # product, and points to an appended column of zeros.
    places = rows.new_full((count, count), gradient.shape[1])
    places[rows, columns] = places[columns, rows] = dim + torch.arange(
        len(rows), device=rows.device
    )
    padded = torch.cat([gradient, gradient.new_zeros(samples, 1)], 1)
    both = _product(padded.index_select(1, places.flatten()).view(samples, count, count), vectors)
    return gradient.narrow(1, 0, dim) + both[:, 0], both[:, 1:].reshape(sparse.shape)


class _Interaction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dense: torch.Tensor, sparse: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(dense, sparse)
        samples, dim = dense.shape
        features = sparse.shape[1:].numel() // dim
        result = empty((samples, dim + features * (features + 1) // 2), device=dense.device)
        _core.interact(
            devices.native(dense.device), *map(_matrix, (dense, sparse)), capsule(result)
        )
        return result

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, ...]:
        dense, sparse = ctx.saved_tensors
        if torch.is_grad_enabled() or not is_plain_eager(gradient):
            return _gradients_with_torch(
                dense, sparse, gradient.to_dense() if gradient.is_sparse else gradient
            )
        # Allocated by torch, so that tables can keep them until the step without a copy.
        results = dense.new_empty(dense.shape), sparse.new_empty(sparse.shape)
        _core.interaction_gradient(
            devices.native(dense.device),
            *map(_matrix, (dense, sparse, gradient.to_dense())),
            *(capsule(result.flatten(1)) for result in results),
        )
        return results


def _matrix(tensor: torch.Tensor) -> object:
    return capsule(dense_rows(in_memory(_NAME, "an input", tensor).flatten(1)))
