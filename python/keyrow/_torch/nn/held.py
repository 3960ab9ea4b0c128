"""Keeps an output's gradient unchanged from the backward pass until the step, if possible without
copying it.

The tensor may be the caller's own, as in `output.backward(gradient)`, and the caller may write to
it at once. A copy-on-write clone costs nothing unless they do, and then it is they who get the
copy. That is safe only if every writer goes through torch; so if anything else may know the
memory, or if torch lacks the private calls that this needs, the engine copies.

Torch fails an internal check after it has enlarged a copy-on-write tensor. So while the clone
lives, the original is of a subclass that makes its copy before that can happen.
"""

import weakref
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch

from keyrow._torch.nn.writes import listed
from keyrow._torch.tensors import in_memory

RawMatrix = tuple[int, int, int, int]  # Address, rows, columns and stride.

_SUPPORTED = all(
    hasattr(torch._C, name) for name in ("_data_address", "_storage_Use_Count")
) and all(hasattr(torch.Tensor, name) for name in ("_lazy_clone", "_use_count"))
# `data_ptr()` asks for write access, which would copy a storage that has a clone.
_storage_address: Callable[[torch.Tensor], int] = getattr(
    torch._C, "_data_address", torch.Tensor.data_ptr
)


class _Lent(torch.Tensor):
    """A gradient that has a clone. It is given back before a call that may enlarge it, and when a
    call hands out another way to its memory."""

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        with torch._C.DisableTorchFunctionSubclass():
            if name.startswith(("resize", "set_", "__deepcopy")) or "storage" in name:
                _give_back(args[0])
            for target in listed(kwargs.get("out")):
                _give_back(target)
            result = func(*args, **kwargs)
            if args and isinstance(source := args[0], _Lent):
                tensors = (t for t in listed(result) if isinstance(t, torch.Tensor))
                if any(t is not source and torch._C._is_alias_of(t, source) for t in tensors):  # type: ignore[attr-defined]
                    _give_back(source)
            return result

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _give_back(self).__reduce_ex__(protocol)

    def __coerce_same_metadata_as_tangent__(self, *_: Any) -> Any:
        """For a compiled backward pass, which expects a plain tensor."""
        return _give_back(self)


def _give_back(tensor: Any) -> Any:
    if type(tensor) is _Lent:
        tensor.__class__ = torch.Tensor  # type: ignore[assignment]
        tensor.data_ptr()  # This asks for write access, which copies if the clone is still there.
    return tensor


class Clone:
    __slots__ = ("__weakref__", "_address", "_clone", "_original")

    def __init__(self, original: torch.Tensor, clone: torch.Tensor, address: int) -> None:
        self._original, self._clone, self._address = weakref.ref(original), clone, address

    def __del__(self) -> None:
        # The clone keeps its address from being used again, so it goes after its entry.
        _clones.pop(self._address, None)
        del self._clone
        if type(original := self._original()) is _Lent:
            original.__class__ = torch.Tensor  # type: ignore[assignment]
            if _storage_address(original) in _clones:  # It was written to, and has a newer clone.
                original.__class__ = _Lent
            else:
                original.data_ptr()


_clones: dict[int, "weakref.ref[Clone]"] = {}  # By the address of their storage.


def _holders(tensor: torch.Tensor, storage: torch.UntypedStorage) -> tuple[int, int]:
    """The numbers of references, within torch, to a tensor and to its storage."""
    return tensor._use_count(), torch._C._storage_Use_Count(storage._cdata)  # type: ignore[attr-defined]


def hold(gradient: torch.Tensor) -> tuple[RawMatrix, object]:
    """To be called straight from a `backward`, with its argument. Returns the values and their
    owner, which is None if the engine must copy them."""
    if type(gradient) is _Lent:  # It has reached another lookup too.
        gradient.__class__ = torch.Tensor  # type: ignore[assignment]
    dense = with_dense_rows(gradient)
    values = raw_matrix(dense)
    if dense is not gradient:
        return values, dense  # A private copy.
    clone = _clone_of(gradient)
    if clone is not None and clone._original() is gradient:
        gradient.__class__ = _Lent
    return values, clone


def _clone_of(gradient: torch.Tensor) -> Clone | None:
    if not _SUPPORTED or type(gradient) is not torch.Tensor:
        return None
    # Torch would make the copy on the default stream, without waiting for any other.
    if gradient.is_cuda and torch.cuda.current_stream(gradient.device).cuda_stream != 0:
        return None
    address = _storage_address(gradient)
    if (known := _clones.get(address)) is not None:
        return known()
    # A view, or an export through DLPack, is one more holder. Memory that came from elsewhere, or
    # was lent to NumPy, is not resizable.
    storage = gradient.untyped_storage()
    (tensors, storages), (most_tensors, most_storages) = (
        _holders(gradient, storage),
        _single_holder(),
    )
    if tensors > most_tensors or storages > most_storages or not storage.resizable():
        return None
    try:
        clone = Clone(gradient, gradient._lazy_clone(), address)
    except RuntimeError:  # Shared memory, for one.
        return None
    _clones[address] = weakref.ref(clone)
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
            seen.append(_holders(gradient, gradient.untyped_storage()))

    with torch.enable_grad():
        leaf = torch.zeros(1, device="cpu", requires_grad=True)
        gradient = torch.zeros(1, device="cpu")
        Probe.apply(leaf).backward(gradient)
    return seen[0]
