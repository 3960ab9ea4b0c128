"""Keys as a request brings them: integers or text, alone, in lists or in any kind of array."""

from typing import Any

import numpy as np
import numpy.typing as npt

from keyrow._base.arguments import integer
from keyrow._tables.keys import hash_keys

_ENGINE_TYPES = (np.dtype(np.int64), np.dtype(np.int32))


def key_array(operation: str, keys: object) -> npt.NDArray[Any]:
    """A contiguous int32 or int64 array of the same shape. Text goes through `hash_keys`."""
    # Left to itself, NumPy would make integers of bools, and floats of large integers.
    array = np.asarray(keys, None if hasattr(keys, "__array__") else object)
    if array.dtype in _ENGINE_TYPES:
        return array if array.flags.c_contiguous and array.flags.aligned else array.copy()
    if array.size == 0:
        return np.zeros(array.shape, np.int64)
    if array.dtype.kind in "iu":
        integer(operation, "a key", array.max())
        return array.astype(np.int64, "C")
    if array.dtype.kind not in "OSTU":
        raise TypeError(f"[{operation}] keys must be integers or text, not {array.dtype}")
    items = array.reshape(-1).tolist()
    if not any(map(_is_text, items)):
        numbers = [integer(operation, "a key", item) for item in items]
        return np.array(numbers, np.int64).reshape(array.shape)
    texts = [item if _is_text(item) else str(integer(operation, "a key", item)) for item in items]
    return hash_keys(texts).reshape(array.shape)


def _is_text(item: object) -> bool:
    return item is None or isinstance(item, str | bytes)
