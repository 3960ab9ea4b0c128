"""Ties a lookup's output into the autograd graph."""

from typing import Any

import torch
from torch.autograd.function import once_differentiable

from keyrow import _core
from keyrow._arrays import export

# Autograd records a function only if one of its inputs requires a gradient. This is that input.
with torch.inference_mode(False):
    _TRIGGER = torch.zeros(0, device="cpu", requires_grad=True)

_storage_address = getattr(torch._C, "_data_address", None)


def attach(
    plan: _core.Plan, output: torch.Tensor, index: int = 0, weights: torch.Tensor | None = None
) -> torch.Tensor:
    """Returns output `index` of a lookup, so that its gradient reaches the tables and weights."""
    if not torch.is_grad_enabled():
        return output
    trains = plan.trains(index)
    if weights is not None and weights.requires_grad:
        # Two nodes, so that `autograd.grad(loss, weights)` leaves the tables alone.
        stand_in = output.new_zeros(()).expand_as(output)
        tables = _ToTables.apply(_TRIGGER, plan, index, [stand_in]) if trains else None
        output = _ToWeights.apply(tables, weights, plan, [output])
    elif trains:
        output = _ToTables.apply(_TRIGGER, plan, index, [output])
    return output


class _ToTables(torch.autograd.Function):
    # The output comes in a list, or autograd would take it for an input that is passed through.
    @staticmethod
    def forward(
        ctx: Any, _trigger: torch.Tensor, plan: _core.Plan, index: int, output: list[torch.Tensor]
    ) -> torch.Tensor:
        ctx.lookup = plan, index
        ctx.set_materialize_grads(False)
        return output.pop()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor | None) -> tuple[None, ...]:
        if gradient is not None:
            plan, index = ctx.lookup
            gradient = _with_dense_rows(gradient)
            snapshot = _snapshot(gradient)
            plan.backward(_raw_matrix(gradient), snapshot, index)
        return None, None, None, None


class _ToWeights(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        _tables: torch.Tensor | None,
        weights: torch.Tensor,
        plan: _core.Plan,
        output: list[torch.Tensor],
    ) -> torch.Tensor:
        ctx.lookup = plan, weights.shape
        return output.pop()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        plan, shape = ctx.lookup
        gradient = _with_dense_rows(gradient)
        result = gradient.new_empty(shape)
        plan.weight_gradient(_raw_matrix(gradient), export("backward", "the result", result))
        return gradient if ctx.needs_input_grad[0] else None, result, None, None


def _with_dense_rows(gradient: torch.Tensor) -> torch.Tensor:
    """The gradient with adjacent columns. A broadcast one, as from `sum()`, stays one row."""
    if gradient.requires_grad or gradient.is_neg() or gradient.layout is not torch.strided:
        gradient = gradient.detach().to_dense().resolve_neg()
    row_stride, column_stride = gradient.stride()
    if column_stride == 1:
        return gradient
    if row_stride == 0:
        return gradient[:1].contiguous().expand_as(gradient)
    return gradient.contiguous()


def _snapshot(gradient: torch.Tensor) -> torch.Tensor | None:
    """Keeps the gradient's present values at their present address until the step, or returns
    `None` to have the engine copy them.

    Whoever else holds the tensor may write to it before then. A copy-on-write clone costs nothing
    unless they do, and then it is they who get the copy. That needs memory which torch owns and has
    not lent to NumPy; such a storage is resizable.
    """
    if _storage_address is None or not gradient.untyped_storage().resizable():
        return None
    try:
        return gradient._lazy_clone()
    except RuntimeError:  # Shared memory, for one.
        return None


def _raw_matrix(matrix: torch.Tensor) -> tuple[int, int, int, int]:
    # `data_ptr()` asks for write access, which would copy a storage that has a snapshot.
    if _storage_address is None:
        address = matrix.data_ptr()
    else:
        address = _storage_address(matrix) + 4 * matrix.storage_offset()
    rows, columns = matrix.shape
    return address, rows, columns, matrix.stride(0)
