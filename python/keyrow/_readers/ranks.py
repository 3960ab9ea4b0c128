"""The ranks that divide the passes over a log among them."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import numpy.typing as npt

Arrays = list[npt.NDArray[Any]]


class Ranks:
    """This class serves one process. For several, a front end overrides its one call."""

    rank, size = 0, 1

    def all_gather_arrays(self, what: str, arrays: Sequence[npt.NDArray[Any]]) -> list[Arrays]:
        """Each rank's arrays, in the order of the ranks. They may differ in number and shape.
        `what` names the call, so that a rank in another call is detected."""
        return [list(arrays)]


_current = ContextVar[Ranks | None]("ranks", default=None)


def current_ranks() -> Ranks:
    return _current.get() or Ranks()


@contextmanager
def reading_together(ranks: Ranks) -> Iterator[None]:
    """Within it, this thread's passes over a log are collective: all ranks must make the same ones
    in the same order. Each converts a slice of every block, and gets what one process would."""
    token = _current.set(ranks)
    try:
        yield
    finally:
        _current.reset(token)


def packed(arrays: Sequence[npt.NDArray[Any]]) -> npt.NDArray[np.uint8]:
    """One message: the size of a list of the arrays' types and shapes, that list, and the arrays.
    Each part is padded to a multiple of 8 bytes."""
    header = json.dumps([(array.dtype.str, array.shape) for array in arrays]).encode()
    parts = [len(header).to_bytes(8, "little"), header, *(array.tobytes() for array in arrays)]
    return np.frombuffer(
        b"".join(p for part in parts for p in (part, bytes(-len(part) % 8))), np.uint8
    )


def unpacked(message: npt.NDArray[np.uint8]) -> Arrays:
    """The arrays share the message's memory."""
    arrays, end = [], 8 + int.from_bytes(message[:8].tobytes(), "little")
    for dtype, shape in json.loads(message[8:end].tobytes()):
        start = end + -end % 8
        end = start + math.prod(shape) * np.dtype(dtype).itemsize
        arrays.append(message[start:end].view(dtype).reshape(shape))
    return arrays
