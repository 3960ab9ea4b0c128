"""A pooled lookup of whole tables: bags go to the owners, and pooled vectors come back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from keyrow import _core
from keyrow._arrays import capsule, empty
from keyrow._devices import with_torchs_spare_memory
from keyrow.distributed._graph import Call
from keyrow.distributed._merging import Gradients
from keyrow.distributed._parcels import agreed_samples, bounds_of, received_bags
from keyrow.distributed._ranks import Numbers
from keyrow.nn._held import raw_matrix


@dataclass(frozen=True)
class _Run:
    """Adjacent columns of the output that come from one rank."""

    owner: int
    start: int  # Among that rank's columns.
    column: int
    width: int


class Columns:
    """Where each rank's features lie in the output."""

    def __init__(self, owners: Sequence[int], dims: Sequence[int], ranks: int) -> None:
        self.widths, self._runs = [0] * ranks, list[_Run]()
        for owner, dim in zip(owners, dims, strict=True):
            run = _Run(owner, self.widths[owner], sum(self.widths), dim)
            if self._runs and self._runs[-1].owner == owner:
                last = self._runs.pop()
                run = _Run(owner, last.start, last.column, last.width + dim)
            self._runs.append(run)
            self.widths[owner] += dim

    def joined(self, parts: torch.Tensor, samples: int) -> torch.Tensor:
        output = empty((samples, sum(self.widths)), device=parts.device)
        for part, columns in self._pairs(parts, output):
            columns.copy_(part)
        return output

    def parted(self, output: torch.Tensor) -> torch.Tensor:
        parts = empty([output.numel()], device=output.device)
        for part, columns in self._pairs(parts, output):
            part.copy_(columns)
        return parts

    def _pairs(self, parts: torch.Tensor, output: torch.Tensor) -> list[tuple[torch.Tensor, ...]]:
        samples = len(output)
        flat = parts.split([samples * width for width in self.widths])
        blocks = [own.view(samples, width) for own, width in zip(flat, self.widths, strict=True)]
        return [
            (
                blocks[run.owner].narrow(1, run.start, run.width),
                output.narrow(1, run.column, run.width),
            )
            for run in self._runs
        ]


def lookup_local(
    call: Call, columns: Columns, own: _core.Features, batch: Any, inputs: Sequence[list[int]]
) -> torch.Tensor:
    """Each rank has its own samples. `inputs` are those that each rank's tables read, in the order
    in which `own` numbers this rank's."""
    orders = [_core.Order(wanted, 0, batch[4]) for wanted in inputs]
    name, weighted = call.name, batch[5] is not None
    name += " with weights" if weighted else ""
    parcels, (ids, lengths, weights) = received_bags(call.ranks, name, batch, orders, True)
    samples = [parcel.samples for parcel in parcels]

    def merged() -> Any:
        held = None if weights is None else capsule(weights)
        shape = parcels[0].inputs, sum(samples)
        return capsule(ids), capsule(lengths), _core.BagFormat.LENGTHS, *shape, held, ()

    return _lookup(call, columns, own, merged, samples)


def lookup_global(
    call: Call, columns: Columns, own: _core.Features, batch: Any, samples: int
) -> torch.Tensor:
    """Each rank has all samples of its own features. `batch` makes them."""
    total = agreed_samples(
        call.ranks, call.name, samples if columns.widths[call.ranks.rank] else None
    )
    shares: Numbers = np.diff(bounds_of(total, call.ranks.size))
    return _lookup(call, columns, own, batch, shares.tolist())


def _lookup(
    call: Call, columns: Columns, own: _core.Features, batch: Any, samples: list[int]
) -> torch.Tensor:
    ranks = call.ranks
    width, count = columns.widths[ranks.rank], samples[ranks.rank]
    served = empty((sum(samples), width), device=call.home)
    look_up = with_torchs_spare_memory(lambda: own.lookup(batch(), capsule(served), call.mode))
    plan = look_up() if width else None
    sizes_out, sizes_in = [n * width for n in samples], [count * w for w in columns.widths]
    output = columns.joined(ranks.exchange(served.view(-1), sizes_out, sizes_in), count)

    def backward(gradients: Gradients) -> torch.Tensor | None:
        [gradient] = gradients
        if gradient is None:
            gradient = torch.zeros(
                count, sum(columns.widths), dtype=torch.float32, device=call.home
            )
        parts = columns.parted(gradient)
        ranks.meet(call.backward_name)
        received = ranks.exchange(parts, sizes_in, sizes_out).view(sum(samples), width)
        if plan is None:
            return None
        plan.backward(raw_matrix(received), received, 0, call.scale)
        if call.learned_weights is None:
            return None
        result = torch.empty_like(call.learned_weights, memory_format=torch.contiguous_format)
        plan.weight_gradient(raw_matrix(received), capsule(result))
        return result

    return call.attach([output], backward)[0]
