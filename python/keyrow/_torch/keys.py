"""Text to keys."""

from collections.abc import Iterable

import pyarrow as pa
import torch

from keyrow._base import _core
from keyrow._base.arrow import cells_of
from keyrow._torch.eager import eager
from keyrow._torch.tensors import export


@eager
def hash_keys(strings: Iterable[str | bytes | None]) -> torch.Tensor:
    """The int64 key of each text, by the rule that Keyrow's readers use.

    After ASCII white space is trimmed, a decimal integer that fits int64 and has no plus sign or
    leading zero is that integer, also when written `5.0` or `1.2345601E7`. Any other text is the
    XXH64 of its UTF-8 bytes. `None` and `\\N` are the empty text.
    """
    if isinstance(strings, str | bytes):
        raise TypeError("[hash_keys] strings must be a list of texts, not a single text")
    try:
        if isinstance(strings, pa.Array | pa.ChunkedArray):
            column = pa.table([strings], [""])[0].cast(pa.large_binary()).combine_chunks()
        else:
            column = pa.array(list(strings), type=pa.large_binary())
    except (TypeError, pa.ArrowNotImplementedError) as error:
        raise TypeError(f"[hash_keys] every item must be text or None: {error}") from None
    keys = torch.empty(len(column), dtype=torch.int64, device="cpu")
    _core.read_keys(cells_of(column), export("hash_keys", "the result", keys))
    return keys
