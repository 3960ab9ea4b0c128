"""Arrays from the engine's pool of memory, whose pages are already mapped."""

import math
from typing import Any

import numpy as np
import numpy.typing as npt

from keyrow._base import _core


def pooled_empty(shape: tuple[int, ...], dtype: type[np.generic]) -> npt.NDArray[Any]:
    """Uninitialized. It may take more memory than its size, so copy what is kept for long."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.asarray(_core.empty_bytes(size).view(dtype).reshape(shape))
