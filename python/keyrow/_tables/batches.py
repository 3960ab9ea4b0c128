"""From the NumPy arguments of a lookup to the engine's batch."""

from typing import Any

import numpy as np
import numpy.typing as npt

from keyrow._base import _core
from keyrow._tables.keys import Keys, integer_array

Floats = npt.NDArray[np.float32]


def batch_of(
    keys: npt.NDArray[Any], offsets: Keys | None, weights: npt.ArrayLike | None, inputs: int = 1
) -> "tuple[tuple[int, ...], _core._Batch]":
    """The shape of the bags, which without `offsets` is that of `keys`, and the batch in which
    `inputs` share them equally."""
    factors = None if weights is None else float_array("lookup", "weights", weights)
    if offsets is None:
        if factors is not None:
            raise ValueError("[lookup] weights are for bags, so they need offsets")
        samples, form = keys.size // inputs, _core.BagFormat.UNIFORM
        return keys.shape, (keys.reshape(-1), None, form, inputs, samples, None, ())
    bags = integer_array("lookup", "offsets", offsets)
    if bags.ndim != 1 or len(bags) == 0:
        raise ValueError("[lookup] offsets must be 1-D, from 0 to the number of keys")
    count, form = len(bags) - 1, _core.BagFormat.OFFSETS
    return (count,), (keys, bags, form, inputs, count // inputs, factors, ())


def float_array(operation: str, name: str, values: npt.ArrayLike) -> Floats:
    array = np.asarray(values)
    if array.dtype.kind not in "fiu":
        raise TypeError(f"[{operation}] {name} must be numbers, not {array.dtype}")
    with np.errstate(over="ignore"):  # The engine refuses a row that has become infinite.
        return np.require(array, np.float32, ["C", "A"])
