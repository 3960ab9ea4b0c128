"""Keeps an output's gradient unchanged from the backward pass until the step, if possible without
copying it.

The tensor may be the caller's own, as in `output.backward(gradient)`, and the caller may write to
it at once. A copy-on-write clone costs nothing unless they do, and then it is they who get the
copy. That is safe only if every writer goes through torch; so if anything else may know the
memory, or if torch lacks the private calls that this needs, the engine copies.
"""

import weakref
from functools import cache
from typing import Any

import torch

from keyrow._arrays import in_memory

RawMatrix = tuple[int, int, int, int]  # Address, rows, columns and stride.

_SUPPORTED = all(
    hasattr(torch._C, name) for name in ("_data_address", "_storage_Use_Count")
) and all(hasattr(torch.Tensor, name) for name in ("_lazy_clone", "_use_count"))


class Clone:
    def __init__(self, tensor: torch.Tensor) -> None:
        self._original = weakref.ref(tensor)
        self._clone = tensor._lazy_clone()
        self._address = _storage_address(self._clone)

    def __del__(self) -> None:
        # Give the original back as an ordinary tensor: torch cannot resize a copy-on-write one.
        if vars(self).pop("_clone", None) is None or (original := self._original()) is None:
            return
        if _storage_address(original) == self._address:
            original.data_ptr()


_clones: "weakref.WeakValueDictionary[int, Clone]" = weakref.WeakValueDictionary()


def _holders(tensor: torch.Tensor) -> tuple[int, int]:
    """The numbers of references, within torch, to a tensor and to its storage."""
    storage = tensor.untyped_storage()
    tensors = tensor._use_count()  # type: ignore[attr-defined]
    return tensors, torch._C._storage_Use_Count(storage._cdata)


def hold(gradient: torch.Tensor) -> Clone | None:
    """To be called straight from a `backward`, with its argument."""
    if not _SUPPORTED:
        return None
    # Torch would make the copy on the default stream, without waiting for any other.
    if gradient.is_cuda and torch.cuda.current_stream(gradient.device).cuda_stream != 0:
        return None
    address = _storage_address(gradient)
    if (clone := _clones.get(address)) is not None:
        return clone
    # A view, or an export through DLPack, is one more holder. Memory that came from elsewhere, or
    # was lent to NumPy, is not resizable.
    (tensors, storages), (most_tensors, most_storages) = _holders(gradient), _single_holder()
    if tensors > most_tensors or storages > most_storages:
        return None
    if not gradient.untyped_storage().resizable():
        return None
    try:
        clone = _clones[address] = Clone(gradient)
    except RuntimeError:  # Shared memory, for one.
        return None
    return clone


def with_dense_rows(gradient: torch.Tensor) -> torch.Tensor:
    """The gradient itself if its columns are adjacent, and otherwise a copy in which they are.
    A broadcast one, as from `sum()`, stays one row."""
    if gradient.layout is not torch.strided:
        gradient = gradient.to_dense()
    gradient = in_memory("backward", "the gradient", gradient)
    row_stride, column_stride = gradient.stride()
    if column_stride == 1 or gradient.shape[1] == 1:
        return gradient
    if row_stride == 0:
        return gradient[:1].clone(memory_format=torch.contiguous_format).expand_as(gradient)
    return gradient.clone(memory_format=torch.contiguous_format)


def raw_matrix(matrix: torch.Tensor) -> RawMatrix:
    rows, columns = matrix.shape
    if not _SUPPORTED:
        return matrix.data_ptr(), rows, columns, matrix.stride(0)
    return (
        _storage_address(matrix) + 4 * int(matrix.storage_offset()),
        rows,
        columns,
        matrix.stride(0),
    )


def _storage_address(tensor: torch.Tensor) -> int:
    # `data_ptr()` asks for write access, which would copy a storage that has a clone.
    return int(torch._C._data_address(tensor))  # type: ignore[attr-defined]


@cache
def _single_holder() -> tuple[int, int]:
    """What `_holders` gives in a backward for a gradient that one variable holds. Autograd's own
    references differ between versions of torch, so they are counted here."""
    seen = []

    class Probe(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, leaf: torch.Tensor) -> torch.Tensor:
            return leaf.clone()

        @staticmethod
        def backward(ctx: Any, gradient: torch.Tensor) -> None:
            seen.append(_holders(gradient))

    with torch.enable_grad():
        leaf = torch.zeros(1, device="cpu", requires_grad=True)
        gradient = torch.zeros(1, device="cpu")
        Probe.apply(leaf).backward(gradient)
    return seen[0]
