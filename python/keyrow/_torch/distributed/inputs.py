"""The tensors that one rank has passed to a sharded lookup."""

from dataclasses import dataclass
from typing import Any

import torch

from keyrow._torch.nn.batch import Layout, native_batch


@dataclass(frozen=True, eq=False)
class Inputs:
    ids: torch.Tensor
    layout: Layout
    weights: torch.Tensor | None
    device: torch.device  # Of the tables, on which the ids are routed.

    @property
    def samples(self) -> int:
        return self.layout[3]

    def native(self) -> Any:
        """For one call into the engine."""
        return native_batch(self.ids, self.layout, self.weights, self.device)

    def copy(self) -> "Inputs":
        bags, weights = (t if t is None else t.detach().clone() for t in self._tensors()[1:])
        return Inputs(self.ids.clone(), (bags, *self.layout[1:]), weights, self.device)

    def equals(self, other: "Inputs") -> bool:
        """By value, since a loader may write its next batch into the same memory."""
        if (self.layout[1:4], self.device) != (other.layout[1:4], other.device):
            return False
        return all(map(_are_equal, self._tensors(), other._tensors()))

    def _tensors(self) -> tuple[torch.Tensor | None, ...]:
        return self.ids, self.layout[0], self.weights


def _are_equal(a: torch.Tensor | None, b: torch.Tensor | None) -> bool:
    if a is None or b is None:
        return a is b
    return (a.dtype, a.device) == (b.dtype, b.device) and torch.equal(a, b)
