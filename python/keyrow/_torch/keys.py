"""Text to keys, as a tensor."""

import torch

from keyrow._base.public import public
from keyrow._tables import keys
from keyrow._torch.eager import eager


@public("keyrow")
@eager
def hash_keys(strings: keys.Texts) -> torch.Tensor:
    """The int64 key of each text, by the rule of `kr.arrays.hash_keys` and of Keyrow's readers."""
    return torch.from_numpy(keys.hash_keys(strings))
