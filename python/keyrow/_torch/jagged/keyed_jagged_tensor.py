"""Several features' bags for one batch of samples."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import torch

from keyrow._base.arguments import integer
from keyrow._base.escaping import shortened
from keyrow._base.public import public
from keyrow._torch.eager import is_traced
from keyrow._torch.internals.pytree import register_tree
from keyrow._torch.internals.symbolic_sizes import batch_size, traced_size
from keyrow._torch.jagged.bags import Bags, join
from keyrow._torch.jagged.jagged_tensor import JaggedTensor

if TYPE_CHECKING:
    from typing_extensions import Self

VARIABLE_BATCH = (
    "variable batch sizes per feature (TorchRec's stride_per_key_per_rank and inverse_indices) "
    "are not supported"
)


@public("keyrow")
class KeyedJaggedTensor(Bags):
    """One bag per key and sample, key-major: `lengths[k * B + b]` is for key `k` and sample `b`."""

    def __init__(
        self,
        keys: Sequence[str],
        values: torch.Tensor,
        weights: torch.Tensor | None = None,
        lengths: torch.Tensor | None = None,
        offsets: torch.Tensor | None = None,
        stride: int | None = None,
        *,
        length_per_key: Sequence[int] | None = None,
        stride_per_key_per_rank: Any = None,
        inverse_indices: Any = None,
    ) -> None:
        if stride_per_key_per_rank is not None or inverse_indices is not None:
            raise ValueError(f"[KeyedJaggedTensor] {VARIABLE_BATCH}")
        if isinstance(keys, str) or not all(isinstance(key, str) for key in keys):
            raise TypeError(f"[KeyedJaggedTensor] keys must be a list of names, not {keys!r}")
        super().__init__(values, weights, lengths, offsets)
        self._keys = list(keys)
        bags = self._bag_count()
        if stride is None:
            self._stride = bags // max(len(keys), 1)
        else:
            self._stride = stride if is_traced() else integer("KeyedJaggedTensor", "stride", stride)
        if self._stride < 0 or self._stride * len(keys) != bags:
            samples = "samples" if stride is None else f"{stride} samples"
            raise ValueError(
                f"[KeyedJaggedTensor] {bags} bags are not one for each of {len(keys)} keys "
                f"and the same {samples}"
            )
        self._offset_per_key: list[int] | None = None
        if length_per_key is not None and not is_traced():
            counts = [integer("KeyedJaggedTensor", "length_per_key", n) for n in length_per_key]
            if not self._take_counts(counts):
                raise ValueError(
                    f"[KeyedJaggedTensor] length_per_key = {counts} must share "
                    f"{len(values)} values among {len(keys)} keys"
                )
            # On a GPU this would synchronize, so there `sync` or a lookup does the check.
            if (self.offsets() if lengths is None else lengths).is_cpu:
                self._check_counts()

    @staticmethod
    def from_lengths_sync(
        keys: Sequence[str],
        values: torch.Tensor,
        lengths: torch.Tensor,
        weights: torch.Tensor | None = None,
        stride: int | None = None,
        **variable_batch: Any,
    ) -> "KeyedJaggedTensor":
        return KeyedJaggedTensor(
            keys, values, weights, lengths, None, stride, **variable_batch
        ).sync()

    @staticmethod
    def from_offsets_sync(
        keys: Sequence[str],
        values: torch.Tensor,
        offsets: torch.Tensor,
        weights: torch.Tensor | None = None,
        stride: int | None = None,
        **variable_batch: Any,
    ) -> "KeyedJaggedTensor":
        return KeyedJaggedTensor(
            keys, values, weights, None, offsets, stride, **variable_batch
        ).sync()

    @staticmethod
    def from_jt_dict(jt_dict: Mapping[str, JaggedTensor]) -> "KeyedJaggedTensor":
        return KeyedJaggedTensor.concat(
            [
                KeyedJaggedTensor([key], jt.values(), jt.weights_or_none(), jt.lengths())
                for key, jt in jt_dict.items()
            ]
        )

    @staticmethod
    def concat(kjt_list: Sequence["KeyedJaggedTensor"]) -> "KeyedJaggedTensor":
        """All their keys, for the same samples."""
        if not kjt_list:
            raise ValueError("[concat] there is nothing to join")
        parts = [part for part in kjt_list if part.keys()] or kjt_list[:1]
        if len(strides := {part.stride() for part in parts}) > 1:
            raise ValueError(f"[concat] the batch sizes are {sorted(strides)}: {VARIABLE_BATCH}")
        weights = [part.weights() for part in parts if part.weights_or_none() is not None]
        if weights and len(weights) < len(parts):
            raise ValueError("[concat] either all parts have weights, or none")
        return KeyedJaggedTensor(
            [key for part in parts for key in part.keys()],  # noqa: SIM118
            join([part._tensors(0, len(part.keys()))[0] for part in parts], torch.int64),
            join(weights, torch.float32) if weights else None,
            torch.cat([part.lengths() for part in parts]),
            stride=parts[0].stride(),
            length_per_key=[count for part in parts for count in part.length_per_key()],
        )

    def keys(self) -> list[str]:
        return self._keys

    def stride(self) -> int:
        """The number of samples."""
        if is_traced() and self._keys:  # A graph should not take it for an input of its own.
            return batch_size(self._bag_count() // len(self._keys))
        return self._stride

    def variable_stride_per_key(self) -> bool:
        return False

    def inverse_indices_or_none(self) -> None:
        return None

    def sync(self) -> "KeyedJaggedTensor":
        """Checks the bags and reads the number of values of each key to the host."""
        if is_traced():
            return self
        self._check()
        if self._offset_per_key is not None:
            self._check_counts()
        self.offset_per_key()
        return self

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "Self":
        if self._values.is_cpu and torch.device(device).type == "cuda" and not is_traced():
            self._offset_per_key = None  # The caller may have refilled the tensors.
            self.offset_per_key()  # Counting on the CPU spares a synchronization later.
        return super().to(device, non_blocking)

    def offset_per_key(self) -> list[int]:
        if is_traced():
            return list(accumulate([0, *self.length_per_key()]))
        if self._offset_per_key is None and not self._take_counts(self._counts_in_bags()):
            self._check()
        return self._offset_per_key or []

    def length_per_key(self) -> list[int]:
        return self._counts_at(range(len(self._keys)))

    def __getitem__(self, key: str) -> JaggedTensor:
        k = position_of(key, self._keys)
        return JaggedTensor(*self._tensors(k, k + 1))

    def to_dict(self) -> dict[str, JaggedTensor]:
        for key, count in Counter(self._keys).items():
            if count > 1:
                position_of(key, self._keys)
        return {key: JaggedTensor(*self._tensors(k, k + 1)) for k, key in enumerate(self._keys)}

    def split(self, segments: Sequence[int]) -> list["KeyedJaggedTensor"]:
        """Consecutive runs of this many keys each. They share this one's memory."""
        if min(segments, default=0) < 0 or sum(segments) != len(self._keys):
            raise ValueError(
                f"[split] segments = {list(segments)} must add up to the {len(self._keys)} keys"
            )
        return [self._slice(*bounds) for bounds in pairwise(accumulate(segments, initial=0))]

    def permute(
        self, indices: Sequence[int], indices_tensor: torch.Tensor | None = None
    ) -> "KeyedJaggedTensor":
        """The keys at these positions, which may repeat or leave some out. `indices_tensor` is
        TorchRec's second copy of them, and is not needed."""
        for k in indices:
            if not 0 <= k < len(self._keys):
                raise IndexError(f"[permute] there is no key {k} among {len(self._keys)}")
        if len(indices) == 0:
            return self._slice(0, 0)
        values, weights, lengths = zip(*(self._tensors(k, k + 1) for k in indices), strict=True)
        return KeyedJaggedTensor(
            [self._keys[k] for k in indices],
            torch.cat(values),
            None if self._weights is None else torch.cat(weights),
            torch.cat(lengths),
            length_per_key=[part.shape[0] for part in values],
        )

    def __repr__(self) -> str:
        return (
            f"KeyedJaggedTensor(keys={self._keys}, stride={self._stride}, "
            f"values={list(self._values.shape)})"
        )

    def _counts_at(self, positions: Sequence[int]) -> list[int]:
        """The numbers of values of these keys."""
        if is_traced():
            return [self._traced_count(k, k + 1) for k in positions]
        offsets = self.offset_per_key()
        return [offsets[k + 1] - offsets[k] for k in positions]

    def _copied_lengths(self, positions: Sequence[int], device: torch.device) -> list[torch.Tensor]:
        """Those of each of these keys, from one copy, which on a GPU is one launch. Through `data`,
        autograd does not take a change to one for a change to the others."""
        if is_traced():
            return [self._lengths_of(k, k + 1).to(device, copy=True) for k in positions]
        rows = self.lengths().reshape(len(self._keys), self.stride()).unbind()
        return [row.data for row in torch.stack([rows[k] for k in positions]).to(device).unbind()]

    def _counts_in_bags(self) -> list[int]:
        if self._lengths is not None:
            return self._lengths.reshape(len(self._keys), self._stride).sum(1).tolist()
        if self._stride > 0:
            return self.offsets()[:: self._stride].diff().tolist()
        return [0] * len(self._keys)

    def _check_counts(self) -> None:
        counts = zip(self._keys, self.length_per_key(), self._counts_in_bags(), strict=True)
        for key, stated, actual in counts:
            if stated != actual:
                raise ValueError(
                    f"[KeyedJaggedTensor] length_per_key gives '{shortened(key)}' {stated} values, "
                    f"but its bags hold {actual}. Correct the bags, or leave length_per_key out"
                )

    def _take_counts(self, counts: list[int]) -> bool:
        """Keeps these numbers of values for each key if they add up, and tells whether they do."""
        fit = len(counts) == len(self._keys) and sum(counts) == len(self._values)
        if fit := fit and min(counts, default=0) >= 0:
            self._offset_per_key = list(accumulate(counts, initial=0))
        return fit

    def _slice(self, first: int, last: int) -> "KeyedJaggedTensor":
        tensors = self._tensors(first, last)
        return KeyedJaggedTensor(
            self._keys[first:last],
            *tensors,
            stride=self.stride(),
            length_per_key=self.length_per_key()[first:last],
        )

    def _tensors(
        self, first: int, last: int
    ) -> tuple[torch.Tensor, torch.Tensor | None, torch.Tensor]:
        """The values, weights and lengths of a run of keys."""
        if is_traced():
            return self._traced_tensors(first, last)
        if self._values.is_cpu:  # On a GPU this would synchronize; a lookup checks for itself.
            self._check()
        offsets = self.offset_per_key()
        start, end = offsets[first], offsets[last]
        return (
            self._values[start:end],
            None if self._weights is None else self._weights[start:end],
            self.lengths()[first * self._stride : last * self._stride],
        )

    def _traced_tensors(
        self, first: int, last: int
    ) -> tuple[torch.Tensor, torch.Tensor | None, torch.Tensor]:
        """By an index and not a slice, whose bounds a tracer would have to reason about."""
        if last - first == len(self._keys):
            return self._values, self._weights, self.lengths()
        places = torch.arange(self._traced_count(first, last), device=self.device())
        places = places + self._lengths_of(0, first).sum()
        return (
            self._values.index_select(0, places),
            None if self._weights is None else self._weights.index_select(0, places),
            self._lengths_of(first, last),
        )

    def _traced_count(self, first: int, last: int) -> int:
        if last - first == len(self._keys):
            return self._values.shape[0]
        return traced_size(self._lengths_of(first, last).sum())

    def _lengths_of(self, first: int, last: int) -> torch.Tensor:
        return self.lengths().narrow(0, first * self.stride(), (last - first) * self.stride())


def _from_tree(leaves: dict[str, Any], keys: list[str]) -> KeyedJaggedTensor:
    features, lengths = KeyedJaggedTensor._from_leaves(leaves), leaves["lengths"]
    features._keys, features._offset_per_key = list(keys), None
    bags = lengths.numel() if isinstance(lengths, torch.Tensor) else 0
    features._stride = bags // max(len(keys), 1)
    return features


register_tree(KeyedJaggedTensor, lambda kjt: (kjt._leaves(), kjt.keys()[:]), _from_tree)


def position_of(key: str, keys: Sequence[str]) -> int:
    if key not in keys:
        raise KeyError(f"there is no feature {key!r} among {list(keys)}")
    if keys.count(key) > 1:
        raise ValueError(f"feature {key!r} occurs more than once among {list(keys)}")
    return keys.index(key)
