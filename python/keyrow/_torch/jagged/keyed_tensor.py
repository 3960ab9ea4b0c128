"""The output of a pooled collection."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch

from keyrow._base.public import public
from keyrow._torch.internals.pytree import register_tree
from keyrow._torch.jagged.keyed_jagged_tensor import position_of


@public("keyrow")
class KeyedTensor:
    """A `[samples, sum of dims]` tensor in which each key has a run of columns."""

    def __init__(
        self, keys: Sequence[str], length_per_key: Sequence[int], values: torch.Tensor
    ) -> None:
        if len(keys) != len(length_per_key) or values.shape[1:] != (sum(length_per_key),):
            raise ValueError(
                f"[KeyedTensor] {len(keys)} keys of widths {list(length_per_key)} do not fit "
                f"values of shape {list(values.shape)}"
            )
        self._keys = list(keys)
        self._length_per_key = list(length_per_key)
        self._values = values

    @staticmethod
    def _of(keys: list[str], length_per_key: list[int], values: torch.Tensor) -> "KeyedTensor":
        """For arguments that are known to fit. It shares the lists, and never hands them out."""
        keyed = object.__new__(KeyedTensor)
        keyed._keys, keyed._length_per_key, keyed._values = keys, length_per_key, values
        return keyed

    def keys(self) -> list[str]:
        return self._keys[:]

    def length_per_key(self) -> list[int]:
        return self._length_per_key[:]

    def offset_per_key(self) -> list[int]:
        return list(accumulate(self._length_per_key, initial=0))

    def key_dim(self) -> int:
        return 1

    def values(self) -> torch.Tensor:
        return self._values

    def device(self) -> torch.device:
        return self._values.device

    def __getitem__(self, key: str) -> torch.Tensor:
        k = position_of(key, self._keys)
        return self._values.narrow(1, sum(self._length_per_key[:k]), self._length_per_key[k])

    def to_dict(self) -> dict[str, torch.Tensor]:
        return dict(zip(self._keys, self._values.split(self._length_per_key, 1), strict=True))

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "KeyedTensor":
        values = self._values.to(torch.device(device), non_blocking=non_blocking)
        return KeyedTensor(self._keys, self._length_per_key, values)

    def record_stream(self, stream: Any) -> None:
        if not self._values.is_cpu:
            self._values.record_stream(stream)

    def __repr__(self) -> str:
        return f"KeyedTensor(keys={self._keys}, values={list(self._values.shape)})"


register_tree(
    KeyedTensor,
    lambda keyed: ({"values": keyed._values}, [keyed._keys, keyed._length_per_key]),
    lambda leaves, widths: KeyedTensor._of(widths[0], widths[1], leaves["values"]),
)
