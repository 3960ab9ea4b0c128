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
from keyrow._torch.nn.held import with_dense_rows
from keyrow._torch.table_shard import TableShard

# From the outputs' gradients to that of the weights, if they learn.
Backward = Callable[[Sequence[torch.Tensor | None]], torch.Tensor | None]


@dataclass(frozen=True)
class Call:
    """One lookup. All ranks must agree on `name`."""

    communicator: Communicator
    name: str
    shares: Sequence[TableShard]
    mode: _core.LookupMode
    home: torch.device
    scale: float  # Of the tables' gradients.
    trains: Sequence[bool]  # For each output.
    learned_weights: torch.Tensor | None
    number: int  # Tells it from all others among these ranks.

    @property
    def backward_name(self) -> str:
        return f"the backward pass of {self.name} (call {self.number})"

    def attach(self, outputs: list[torch.Tensor], backward: Backward) -> list[torch.Tensor]:
        if not any(self.trains):
            return outputs
        return list(_Sharded.apply(TRIGGER, self.learned_weights, self, backward, outputs))


class _Sharded(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        _trigger: torch.Tensor,
        _weights: torch.Tensor | None,
        call: Call,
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
        for place, share in enumerate(call.shares):
            share.last_backward = f"{call.number}.{place}"
        return None, result, None, None, None
