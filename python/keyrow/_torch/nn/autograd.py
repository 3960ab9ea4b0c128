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


def attach(plan: _core.Plan, output: torch.Tensor, weights: torch.Tensor | None) -> torch.Tensor:
    """Returns a pooled output, so that its gradient reaches the tables and weights."""
    if not torch.is_grad_enabled():
        return output
    trains = plan.trains(0)
    if weights is not None and weights.requires_grad:
        # With a node for each, `autograd.grad(loss, weights)` gives the tables no gradient.
        stand_in = output.new_zeros(()).expand_as(output)
        tables = _ToTables.apply(TRIGGER, plan, {0: stand_in})[0] if trains else None
        output = _ToWeights.apply(tables, weights, plan, [output])
    elif trains:
        [output] = _ToTables.apply(TRIGGER, plan, {0: output})
    return output


def attach_all(plan: _core.Plan, outputs: list[torch.Tensor]) -> list[torch.Tensor]:
    """The same for one output per feature. They share a node, since each costs autograd time."""
    trained = {i: output for i, output in enumerate(outputs) if plan.trains(i)}
    if trained and torch.is_grad_enabled():
        for index, output in zip(trained, _ToTables.apply(TRIGGER, plan, trained), strict=True):
            outputs[index] = output
    return outputs


def weight_gradient(plan: _core.Plan, gradient: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    dense = with_dense_rows(gradient)
    result = dense.new_empty(shape)
    plan.weight_gradient(raw_matrix(dense), capsule(result))
    return result


class _ToTables(torch.autograd.Function):
    # The outputs come by number in a dict, or autograd would take them for inputs passed through.
    @staticmethod
    def forward(
        ctx: Any, _trigger: torch.Tensor, plan: _core.Plan, outputs: dict[int, torch.Tensor]
    ) -> tuple[torch.Tensor, ...]:
        ctx.lookup = plan, list(outputs)
        ctx.set_materialize_grads(False)
        return tuple(outputs.values())

    @staticmethod
    @eager
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[None, ...]:
        plan, indices = ctx.lookup
        for index, gradient in zip(indices, gradients, strict=True):
            if gradient is None:
                continue
            # The quick call asks for write access, which would move memory that has a clone.
            may_be_cloned = clones or loans or gradient.numel() >= gradient_matrix.BORROWED_FROM
            if may_be_cloned or not PLAIN_TENSORS.backward(plan, gradient, index):
                hand_over(plan, index, gradient)
        return None, None, None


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
