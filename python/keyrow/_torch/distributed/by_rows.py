"""A lookup in which distinct keys go to their owners, and their rows come back."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from keyrow._base import _core
from keyrow._torch.devices import with_torchs_spare_memory
from keyrow._torch.distributed.graph import Call
from keyrow._torch.distributed.merging import Gradients, merger_for
from keyrow._torch.nn.held import raw_matrix
from keyrow._torch.tensors import capsule, empty


def lookup_rows(
    call: Call,
    features: _core.Features,
    batch: Any,
    pooled: bool,
    shapes: Sequence[tuple[int, int]],
    weights: torch.Tensor | None,
) -> list[torch.Tensor]:
    """`batch` is in host memory, and `weights` with the tables."""
    communicator, route = call.communicator, _core.Route(features, batch, pooled)
    merger = merger_for(call.home)(route, weights, call.learned_weights is not None)
    headers = route.headers()
    (keys_out, rows_in), zeros = route.sizes(), int(headers[0, 0])
    rows = empty([zeros + sum(rows_in)], device=call.home)
    rows[:zeros] = 0

    service = _core.Service(features, pooled, communicator.exchange_headers(call.name, headers))
    keys_in, rows_out = service.sizes()
    keys = communicator.all_to_all(torch.from_numpy(route.keys()), keys_out, keys_in)
    served = empty([sum(rows_out)], device=call.home)
    with_torchs_spare_memory(lambda: service.lookup(capsule(keys), capsule(served), call.mode))()
    communicator.all_to_all(served, rows_out, rows_in, rows[zeros:])

    def backward(gradients: Gradients) -> torch.Tensor | None:
        sums, weight_gradient = merger.gradients(gradients)
        flags = np.tile([gradient is not None for gradient in gradients], (communicator.size, 1))
        given = communicator.exchange_headers(call.backward_name, flags)[:, : len(gradients)]
        received = communicator.all_to_all(sums[zeros:], rows_in, rows_out)
        service.backward(raw_matrix(received[None]), received, call.scale, given)
        return weight_gradient

    return call.attach(merger.outputs(rows, shapes), backward)
