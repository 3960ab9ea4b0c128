"""Ties a sharded lookup into the autograd graph, as one node on every rank."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.autograd.function import once_differentiable

from keyrow._base import _core
from keyrow._torch.distributed.communicator import Communicator
from keyrow._torch.eager import eager
from keyrow._torch.nn.autograd import TRIGGER
from keyrow._torch.nn.gradient_matrix import with_dense_rows
from keyrow._torch.table_shard import TableShard

Gradients = Sequence[torch.Tensor | None]
# Sends the outputs' gradients to the tables. Returns the gradient of the weights, if they need one.
Backward = Callable[[Gradients], torch.Tensor | None]


@dataclass(frozen=True)
class ShardedLookup:
    """One lookup in sharded tables."""

    communicator: Communicator
    name: str  # Describes it in errors. Ranks whose names differ are out of step.
    shards: Sequence[TableShard]
    mode: _core.LookupMode
    device: torch.device  # Of the tables.
    scale: float  # Multiplies the tables' gradients.
    trains: Sequence[bool]  # Whether each output takes a gradient.
    learned_weights: torch.Tensor | None  # The ids' weights, if they need a gradient.
    number: int  # The same on all ranks, and different for each of the communicator's lookups.

    @property
    def backward_name(self) -> str:
        return f"the backward pass of {self.name} (call {self.number})"

    def attach(self, outputs: list[torch.Tensor], backward: Backward) -> list[torch.Tensor]:
        if not any(self.trains):
            return outputs
        return list(_ShardedFunction.apply(TRIGGER, self.learned_weights, self, backward, outputs))


class _ShardedFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        _trigger: torch.Tensor,
        _weights: torch.Tensor | None,
        call: ShardedLookup,
        backward: Backward,
        outputs: list[torch.Tensor],
    ) -> tuple[torch.Tensor, ...]:
        ctx.lookup = call, backward
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(
            *(o for o, t in zip(outputs, call.trains, strict=True) if not t)
        )
        return tuple(outputs)

    @staticmethod
    @eager
    @once_differentiable
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        call, backward = ctx.lookup
        with call.communicator.collective():
            result = backward([None if g is None else with_dense_rows(g) for g in gradients])
        for position, shard in enumerate(call.shards):
            shard.last_backward = f"{call.number}.{position}"
        return None, result, None, None, None
