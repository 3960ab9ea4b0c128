"""The requests whose ids have been sent ahead of their lookups."""

from collections import deque
from typing import Generic, TypeVar

import numpy as np

from keyrow._torch.distributed.communicator import Communicator
from keyrow._torch.distributed.inputs import Inputs

_Request = TypeVar("_Request")

# The next batch may be sent before the lookup of this one.
_MAX_REQUESTS = 2


class EarlyRequests(Generic[_Request]):
    """All ranks have equally many. A request fits a lookup of the same `kind` and equal inputs."""

    def __init__(self, communicator: Communicator) -> None:
        self._communicator = communicator
        self._requests = deque[tuple[object, Inputs, _Request]](maxlen=_MAX_REQUESTS)

    def add(self, kind: object, inputs: Inputs, request: _Request) -> None:
        self._requests.append((kind, inputs.copy(), request))

    def take(self, what: str, kind: object, inputs: Inputs) -> _Request | None:
        """The oldest request that fits on all ranks; any before it are dropped. If there is one,
        the call's headers have all been exchanged."""
        if not self._requests:
            return None
        fits = [[kind == known and inputs.equals(sent) for known, sent, _ in self._requests]]
        everyone = self._communicator.exchange_headers(
            f"{what} after a prefetch", np.array(fits), last=False
        )
        if not (common := everyone[:, :_MAX_REQUESTS].all(0)).any():
            return None
        self._communicator.end_headers()
        return [self._requests.popleft() for _ in range(common.argmax() + 1)][-1][2]
