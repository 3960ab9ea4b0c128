"""Ties a lookup's output into the autograd graph."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd.function import once_differentiable

from keyrow._base import _core
from keyrow._torch.eager import eager
from keyrow._torch.internals.copy_on_write import clones
from keyrow._torch.internals.gradient_views import loans
from keyrow._torch.nn import gradient_matrix
from keyrow._torch.nn.gradient_matrix import hand_over, raw_matrix, with_dense_rows
from keyrow._torch.tensors import PLAIN_TENSORS, capsule

# Autograd records a function only if one of its inputs requires a gradient. This is that input.
with torch.inference_mode(False):
    TRIGGER = torch.zeros(0, device="cpu", requires_grad=True)
    TRIGGER_NODE = torch.autograd.graph.get_gradient_edge(TRIGGER).node


def attach(
    plan: _core.Plan, output: torch.Tensor, index: int = 0, weights: torch.Tensor | None = None
) -> torch.Tensor:
    """Returns output `index` of a lookup, so that its gradient reaches the tables and weights."""
    if not torch.is_grad_enabled():
        return output
    trains = plan.trains(index)
    if weights is not None and weights.requires_grad:
        # With a node for each, `autograd.grad(loss, weights)` gives the tables no gradient.
        stand_in = output.new_zeros(()).expand_as(output)
        tables = _ToTables.apply(TRIGGER, plan, index, [stand_in]) if trains else None
        output = _ToWeights.apply(tables, weights, plan, [output])
    elif trains:
        output = _ToTables.apply(TRIGGER, plan, index, [output])
    return output


def weight_gradient(plan: _core.Plan, gradient: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    dense = with_dense_rows(gradient)
    result = dense.new_empty(shape)
    plan.weight_gradient(raw_matrix(dense), capsule(result))
    return result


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
    @eager
    def backward(ctx: Any, gradient: torch.Tensor | None) -> tuple[None, ...]:
        if gradient is not None:
            plan, index = ctx.lookup
            # The quick call asks for write access, which would move memory that has a clone.
            may_be_cloned = clones or loans or gradient.numel() >= gradient_matrix.BORROWED_FROM
            if may_be_cloned or not PLAIN_TENSORS.backward(plan, gradient, index):
                hand_over(plan, index, gradient)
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
    @eager
    @once_differentiable
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        plan, shape = ctx.lookup
        result = weight_gradient(plan, gradient, shape)
        return gradient if ctx.needs_input_grad[0] else None, result, None, None
