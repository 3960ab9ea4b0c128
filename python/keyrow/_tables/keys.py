"""From text, integers and arrays to keys."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from keyrow._base import _core
from keyrow._base.arguments import integer
from keyrow._base.public import public

Keys = npt.NDArray[Any] | Sequence[int] | int
Texts = Iterable[str | bytes | None]


@public("keyrow.arrays")
def hash_keys(strings: Texts) -> npt.NDArray[np.int64]:
    """The int64 key of each text, by the rule that Keyrow's readers use.

    After ASCII white space is trimmed, a decimal integer that fits int64 and has no plus sign or
    leading zero is that integer, also when written `5.0` or `1.2345601E7`. Any other text is the
    XXH64 of its UTF-8 bytes. `None` and `\\N` are the empty text.
    """
    import pyarrow as pa  # Only here, so that tables of integer keys do not pay for its import.

    from keyrow._base.arrow import cells_of

    if isinstance(strings, str | bytes):
        raise TypeError("[hash_keys] strings must be a list of texts, not a single text")
    try:
        if isinstance(strings, pa.Array | pa.ChunkedArray):
            column = pa.table([strings], [""])[0].cast(pa.large_binary()).combine_chunks()
        else:
            column = pa.array(list(strings), type=pa.large_binary())
    except (TypeError, pa.ArrowNotImplementedError) as error:
        raise TypeError(f"[hash_keys] every item must be text or None: {error}") from None
    keys = np.empty(len(column), np.int64)
    _core.read_keys(cells_of(column), keys)
    return keys


def integer_array(operation: str, name: str, values: object) -> npt.NDArray[Any]:
    """A contiguous array, of an array or of Python's integers. The engine checks its type."""
    if isinstance(values, int | np.integer):
        return np.array(integer(operation, "the key", values), np.int64)
    if isinstance(values, list | tuple | range):
        return np.array(_checked_items(operation, f"each of the {name}", values), np.int64)
    if not isinstance(values, np.ndarray):
        raise TypeError(
            f"[{operation}] {name} must be an array or integers, not {type(values).__name__}"
        )
    if values.dtype.kind != "i":
        hint = "; hash_keys turns text into keys" * (values.dtype.kind in "OSTU")
        raise TypeError(f"[{operation}] {name} must be int32 or int64, not {values.dtype}{hint}")
    return np.require(values, values.dtype.newbyteorder("="), ["C", "A"])


def _checked_items(operation: str, name: str, values: Sequence[Any]) -> list[Any]:
    """NumPy alone would turn floats and numerals into keys."""
    return [
        _checked_items(operation, name, value)
        if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
        else integer(operation, name, value)
        for value in values
    ]
