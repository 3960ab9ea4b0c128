"""Row-wise sharding: each distinct key goes to the rank that owns it, and its row comes back."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from keyrow._base import _core
from keyrow._torch.devices import with_torchs_spare_memory
from keyrow._torch.distributed.autograd import ShardedLookup
from keyrow._torch.distributed.mergers import Gradients, merger_for
from keyrow._torch.nn.gradient_matrix import raw_matrix
from keyrow._torch.tensors import capsule, empty


def lookup_rows(
    call: ShardedLookup,
    features: _core.Features,
    batch: Any,
    pooled: bool,
    shapes: Sequence[tuple[int, int]],
    weights: torch.Tensor | None,
) -> list[torch.Tensor]:
    """`batch` is in host memory, and `weights` are on the tables' device. `route` is this rank's
    side as one that asks for rows, and `service` its side as one that has them."""
    communicator, route = call.communicator, _core.Route(features, batch, pooled)
    merger = merger_for(call.device)(route, weights, call.learned_weights is not None)
    headers = route.headers()
    (keys_out, rows_in), zeros = route.sizes(), int(headers[0, 0])
    rows = empty([zeros + sum(rows_in)], device=call.device)
    rows[:zeros] = 0  # What padding reads.

    service = _core.Service(features, pooled, communicator.exchange_headers(call.name, headers))
    keys_in, rows_out = service.sizes()
    keys = communicator.all_to_all(torch.from_numpy(route.keys()), keys_out, keys_in)
    served = empty([sum(rows_out)], device=call.device)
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
