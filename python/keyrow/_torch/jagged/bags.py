"""What the jagged tensors share: values, optional weights, and the lengths of their bags."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from keyrow._torch.eager import is_traced
from keyrow._torch.tensors import check_tensor

if TYPE_CHECKING:
    from typing_extensions import Self


class Bags:
    """Values in bags. The missing one of lengths and offsets is derived on first use.

    While a compiler or exporter traces, no check reads a tensor's values, and sizes come from
    `shape`, since `len` would fix them. A lookup checks its bags when it runs.
    """

    def __init__(
        self,
        values: torch.Tensor,
        weights: torch.Tensor | None = None,
        lengths: torch.Tensor | None = None,
        offsets: torch.Tensor | None = None,
    ) -> None:
        operation = type(self).__name__
        if check_tensor(operation, "values", values).dim() == 0:
            raise ValueError(f"[{operation}] values must have at least one dimension")
        if weights is not None:
            shape = check_tensor(operation, "weights", weights).shape
            if shape[:1] != values.shape[:1]:
                raise ValueError(
                    f"[{operation}] there are weights of shape {list(shape)} "
                    f"for {len(values)} values"
                )
        if lengths is None and offsets is None:
            raise ValueError(f"[{operation}] one of lengths and offsets is needed")
        for name, tensor in (("lengths", lengths), ("offsets", offsets)):
            if tensor is not None:
                _check_integers(operation, name, tensor)
        if offsets is not None:
            if offsets.shape[0] == 0:
                raise ValueError(f"[{operation}] offsets is empty, and must start with 0")
            if (
                lengths is not None
                and not is_traced()
                and not (torch.equal(offsets.diff().long(), lengths.long()) and offsets[0] == 0)
            ):
                raise ValueError(f"[{operation}] lengths and offsets describe different bags")
        self._values = values
        self._weights = weights
        self._lengths = lengths
        self._offsets = offsets
        self._checked = False

    def values(self) -> torch.Tensor:
        return self._values

    def weights(self) -> torch.Tensor:
        if self._weights is None:
            raise ValueError(f"[{type(self).__name__}] there are no weights")
        return self._weights

    def lengths(self) -> torch.Tensor:
        if self._lengths is None:
            if self._values.is_cpu:
                self._check()
            self._lengths = self.offsets().diff()
        return self._lengths

    def offsets(self) -> torch.Tensor:
        if self._offsets is None:
            lengths = self.lengths()
            ends = lengths.cumsum(0, dtype=lengths.dtype)
            self._offsets = torch.cat([lengths.new_zeros(1), ends])
        return self._offsets

    def weights_or_none(self) -> torch.Tensor | None:
        return self._weights

    def lengths_or_none(self) -> torch.Tensor | None:
        return self._lengths

    def offsets_or_none(self) -> torch.Tensor | None:
        return self._offsets

    def device(self) -> torch.device:
        return self._values.device

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "Self":
        return self._map(lambda tensor: tensor.to(torch.device(device), non_blocking=non_blocking))

    def pin_memory(self) -> "Self":
        return self._map(torch.Tensor.pin_memory)

    def record_stream(self, stream: Any) -> None:
        for tensor in (self._values, self._weights, self._lengths, self._offsets):
            if tensor is not None and not tensor.is_cpu:
                tensor.record_stream(stream)

    def _map(self, function: Callable[[torch.Tensor], torch.Tensor]) -> "Self":
        result = object.__new__(type(self))
        for name, value in vars(self).items():
            setattr(result, name, function(value) if isinstance(value, torch.Tensor) else value)
        return result

    def _leaves(self) -> dict[str, Any]:
        """The tensors that an exported program takes or returns. They have lengths, whichever form
        the bags were given in."""
        lengths = self._lengths if self._offsets is None else self.lengths()
        weights = {} if self._weights is None else {"weights": self._weights}
        return {"values": self._values, "lengths": lengths, **weights}

    @classmethod
    def _from_leaves(cls, leaves: dict[str, Any]) -> "Self":
        """Without checks: a tree may hold anything in its tensors' places."""
        bags = object.__new__(cls)
        bags._values, bags._lengths = leaves["values"], leaves["lengths"]
        bags._weights, bags._offsets, bags._checked = leaves.get("weights"), None, False
        return bags

    def _bag_count(self) -> int:
        return self.offsets().shape[0] - 1 if self._lengths is None else self._lengths.shape[0]

    def _check(self) -> None:
        """Raises unless the bags cover the values exactly. It runs before the values are sliced.
        Lookups check for themselves, so a batch that is only looked up never pays for this."""
        if is_traced() or self._checked:
            return
        operation, count = type(self).__name__, len(self._values)
        given = self._lengths is not None
        lengths = self.lengths() if given else self.offsets().long().diff()
        if not given and (first := int(self.offsets()[0])) != 0:
            raise ValueError(f"[{operation}] offsets[0] = {first} must be 0")
        for i in ((lengths < 0) | (lengths > count)).nonzero()[:1].flatten().tolist():
            source = f"lengths[{i}]" if given else f"offsets[{i + 1}] - offsets[{i}]"
            raise ValueError(
                f"[{operation}] {source} = {int(lengths[i])} must be from 0 "
                f"to the number of values, {count}"
            )
        if (total := int(lengths.sum())) != count:
            raise ValueError(f"[{operation}] the bags hold {total} values, but there are {count}")
        self._checked = True


def join(bags: Sequence[torch.Tensor], dtype: torch.dtype) -> torch.Tensor:
    """Concatenates; `dtype` is that of the result when there is nothing to join."""
    # `torch.tensor([])` is float32, and joining it would round every id to a float.
    filled = [bag for bag in bags if len(bag)] or list(bags)
    if len({bag.is_floating_point() for bag in filled if len(bag)}) > 1:
        raise TypeError("[join] integers and floats cannot be joined: the ids would be rounded")
    return torch.cat(filled) if filled else torch.empty(0, dtype=dtype)


def _check_integers(operation: str, name: str, tensor: torch.Tensor) -> None:
    if check_tensor(operation, name, tensor).dtype not in (torch.int32, torch.int64):
        raise TypeError(f"[{operation}] {name} must be int32 or int64, not {tensor.dtype}")
    if tensor.dim() != 1:
        raise ValueError(f"[{operation}] {name} must be 1-D, not {tensor.dim()}-D")
