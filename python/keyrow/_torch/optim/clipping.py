"""Clipping over dense and sparse gradients together."""

import math

import torch

from keyrow._base import _core
from keyrow._base.arguments import real
from keyrow._base.public import public
from keyrow._torch.devices import with_torchs_spare_memory
from keyrow._torch.eager import eager
from keyrow._torch.nn.anchor import Anchor
from keyrow._torch.nn.module import tables_in


@public("keyrow")
@eager
def clip_grad_norm_(
    model: torch.nn.Module, max_norm: float, *, error_if_nonfinite: bool = False
) -> torch.Tensor:
    """Scales all of a model's gradients so that their joint 2-norm is at most `max_norm`, and
    returns the norm that they had. A key's gradients are summed before they are measured,
    also over the ranks. With `error_if_nonfinite`, a norm that is NaN or infinite raises a
    `RuntimeError`, and nothing is scaled."""
    if not isinstance(model, torch.nn.Module):
        raise TypeError(
            "[clip_grad_norm_] pass the module itself, or give its parameters() to "
            "torch.nn.utils.clip_grad_norm_"
        )
    if not (max_norm := real("clip_grad_norm_", "max_norm", max_norm)) >= 0:
        raise ValueError(f"[clip_grad_norm_] max_norm = {max_norm} must not be negative")
    tables = [table._native for table in tables_in(model)]
    unsharded = [table._native for table in tables_in(model) if table._shard is None]
    shards = [table._shard for table in tables_in(model) if table._shard]
    for shard in shards:
        shard.forget_norm()
    sharded = [shard.gradient_norm() or 0 for shard in shards]
    parameters = [p for p in model.parameters() if not isinstance(p, Anchor)]
    dense = torch.nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None])
    norm = math.hypot(
        float(dense), with_torchs_spare_memory(_core.gradient_norm)(unsharded) or 0, *sharded
    )
    total = torch.tensor(
        norm, dtype=torch.promote_types(dense.dtype, torch.float32), device=dense.device
    )
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(
            f"[clip_grad_norm_] the norm of the gradients is {float(total)}, which is non-finite "
            "and cannot be clipped. Call zero_grad() and skip this batch"
        )
    if max_norm < math.inf:
        torch.nn.utils.clip_grads_with_norm_(parameters, max_norm, total)
        _core.scale_gradients(tables, float((max_norm / (total + 1e-6)).clamp(max=1)))
    return total
