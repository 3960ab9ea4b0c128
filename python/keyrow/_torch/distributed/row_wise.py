"""Row-wise sharding: each distinct key goes to the rank that owns it, and its row comes back."""

from collections.abc import Sequence

import numpy as np
import torch

from keyrow._base import _core
from keyrow._torch.devices import with_torchs_spare_memory
from keyrow._torch.distributed.autograd import Gradients, ShardedLookup
from keyrow._torch.distributed.communicator import Communicator, Numbers
from keyrow._torch.distributed.inputs import Inputs
from keyrow._torch.nn.gradient_matrix import raw_matrix
from keyrow._torch.tensors import capsule, empty


class RowRequest:
    """The rows of one batch. Its methods are called in their order here.

    The route is this rank's side as one that asks for rows, and the service its side as one that
    has them. What a rank asks of itself is not sent: the service works on the route's arrays.
    """

    def __init__(
        self, communicator: Communicator, features: _core.Features, inputs: Inputs, pooled: bool
    ) -> None:
        self._communicator, self._features, self._pooled = communicator, features, pooled
        self._device = inputs.device
        self._route = with_torchs_spare_memory(
            lambda: _core.Route(features, inputs.native(), pooled)
        )()
        self.headers: Numbers = self._route.headers()
        self._keys_out, floats = self._route.sizes()
        self._keys = empty([sum(self._keys_out)], torch.int64, self._device)
        with_torchs_spare_memory(lambda: self._route.write_keys(capsule(self._keys)))()
        self._rows_in = communicator.without_self(floats)
        # The fetched rows, and their sums, are zeros, this rank's answer and those of the others.
        self._parts = [self._route.zeros(), floats[communicator.rank], sum(self._rows_in)]

    def send_ids(self, headers: Numbers) -> None:
        """Takes the `headers` of all ranks. It does not wait."""
        self._service = _core.Service(self._features, self._pooled, headers)
        keys_in, floats = self._service.sizes()
        self._rows_out = self._communicator.without_self(floats)
        self._transfer = self._communicator.start_all_to_all(self._keys, self._keys_out, keys_in)
        del self._keys

    def serve(self, mode: _core.LookupMode) -> None:
        """Answers all ranks, and does not wait for their answers."""
        self._rows = empty([sum(self._parts)], device=self._device)
        zeros, local, remote = self._rows.split_with_sizes(self._parts)
        zeros.zero_()
        served, keys = empty([sum(self._rows_out)], device=self._device), self._transfer.wait()
        with_torchs_spare_memory(
            lambda: self._service.lookup(capsule(keys), capsule(local), capsule(served), mode)
        )()
        self._transfer = self._communicator.start_all_to_all(
            served, self._rows_out, self._rows_in, remote
        )

    def pool(self, outputs: Sequence[torch.Tensor], keeps_rows: bool = False) -> None:
        """`weight_gradient` needs the rows."""
        self._transfer.wait()
        with_torchs_spare_memory(
            lambda: self._route.pool(capsule(self._rows), list(map(capsule, outputs)))
        )()
        del self._transfer
        if not keeps_rows:
            del self._rows

    @with_torchs_spare_memory
    def weight_gradient(self, gradient: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        result = empty([len(weights)], device=self._device)
        self._route.weight_gradient(capsule(self._rows), raw_matrix(gradient), capsule(result))
        return result

    @with_torchs_spare_memory
    def sum(self, gradients: Gradients) -> torch.Tensor:
        """From the outputs' gradients, that of each distinct key."""
        sums = empty([sum(self._parts)], device=self._device)
        matrices = [(0, 0, 0, 0) if g is None else raw_matrix(g) for g in gradients]
        self._route.sum(matrices, capsule(sums))
        return sums

    def send_sums(self, sums: torch.Tensor, given: Numbers, scale: float) -> None:
        """`given` says for each rank which of its outputs had a gradient."""
        _, local, remote = sums.split_with_sizes(self._parts)
        received = self._communicator.all_to_all(remote, self._rows_in, self._rows_out)
        matrices = raw_matrix(local[None]), raw_matrix(received[None])
        self._service.backward(*matrices, (local, received), scale, given)

    def outputs(self, call: ShardedLookup, shapes: Sequence[tuple[int, int]]) -> list[torch.Tensor]:
        """All that follows `send_ids`, for a lookup that has no other request."""
        communicator, weights = self._communicator, call.learned_weights
        self.serve(call.mode)
        outputs = [empty(shape, device=self._device) for shape in shapes]
        self.pool(outputs, keeps_rows=weights is not None)

        def backward(gradients: Gradients) -> torch.Tensor | None:
            sums, result = self.sum(gradients), None
            if weights is not None and gradients[0] is not None:
                result = self.weight_gradient(gradients[0], weights)
            flags = np.array([[gradient is not None for gradient in gradients]])
            given = communicator.exchange_headers(call.backward_name, flags)
            self.send_sums(sums, given[:, : len(gradients)], call.scale)
            return result

        return call.attach(outputs, backward)
