"""Private: copy-on-write clones, which keep a gradient unchanged until the step without a copy.

Buys: a quarter or more of a step's time for 26 tables of dim 64 and 2,048 samples. Otherwise each
backward pass copies the gradient, which may be the caller's own tensor, as in
`output.backward(gradient)`. With a clone, only a caller who writes to it pays for a copy.
Assumes: the names in `_SUPPORTED`, without which the engine copies; and that every writer goes
through torch, so the engine also copies if anything else may know the memory.
Tests: `test_a_gradient_is_held_without_a_copy_and_given_back_as_it_was`,
`test_buffers_may_be_reused_at_once` and `test_a_gradient_may_be_enlarged_before_the_step`.

Torch fails an internal check after it has enlarged a copy-on-write tensor. So while the clone
lives, the original is marked: it is of a subclass that makes its copy before that can happen.
"""

import weakref
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch

from keyrow._torch.torch_function import listed

_SUPPORTED = all(
    hasattr(torch._C, name) for name in ("_data_address", "_storage_Use_Count")
) and all(hasattr(torch.Tensor, name) for name in ("_lazy_clone", "_use_count"))
storage_address: Callable[[torch.Tensor], int] = getattr(
    torch._C, "_data_address", torch.Tensor.data_ptr
)


def read_only_address(matrix: torch.Tensor) -> int:
    """Of a float32 tensor. `data_ptr()` asks for write access, which copies if there is a clone."""
    if not _SUPPORTED:
        return matrix.data_ptr()
    return storage_address(matrix) + 4 * int(matrix.storage_offset())


class _Borrowed(torch.Tensor):
    """A gradient that has a clone. It takes its own copy before a call that may enlarge it, and
    after one that returns an alias of its memory."""

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        with torch._C.DisableTorchFunctionSubclass():
            if name.startswith(("resize", "set_", "__deepcopy")) or "storage" in name:
                _unshare(args[0])
            for target in listed(kwargs.get("out")):
                _unshare(target)
            result = func(*args, **kwargs)
            if args and isinstance(source := args[0], _Borrowed):
                tensors = (t for t in listed(result) if isinstance(t, torch.Tensor))
                if any(t is not source and torch._C._is_alias_of(t, source) for t in tensors):  # type: ignore[attr-defined]
                    _unshare(source)
            return result

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _unshare(self).__reduce_ex__(protocol)

    def __coerce_same_metadata_as_tangent__(self, *_: Any) -> Any:
        """For a compiled backward pass, which expects a plain tensor."""
        return _unshare(self)


def unmark(gradient: torch.Tensor) -> None:
    """Makes a borrowed gradient a plain tensor. It keeps its clone, so `borrow` must follow."""
    if type(gradient) is _Borrowed:
        gradient.__class__ = torch.Tensor  # type: ignore[assignment]


def _unshare(tensor: Any) -> Any:
    if type(tensor) is _Borrowed:
        unmark(tensor)
        tensor.data_ptr()  # This asks for write access, which copies if the clone is still there.
    return tensor


class Clone:
    """While it lives, the values at its address stay as they are."""

    __slots__ = ("__weakref__", "_address", "_clone", "_original")

    def __init__(self, original: torch.Tensor, clone: torch.Tensor, address: int) -> None:
        self._original, self._clone, self._address = weakref.ref(original), clone, address

    def __del__(self) -> None:
        # The entry goes first: once the clone is freed, another tensor may get its address.
        clones.pop(self._address, None)
        del self._clone
        if type(original := self._original()) is _Borrowed:
            original.__class__ = torch.Tensor  # type: ignore[assignment]
            if storage_address(original) in clones:  # It was written to, and has a newer clone.
                original.__class__ = _Borrowed
            else:
                original.data_ptr()


clones: dict[int, "weakref.ref[Clone]"] = {}  # By the address of their storage.


def borrow(gradient: torch.Tensor) -> Clone | None:
    """A clone of a `backward`'s argument, or None where that would not be safe."""
    clone = _clone_of(gradient)
    if clone is not None and clone._original() is gradient:
        gradient.__class__ = _Borrowed
    return clone


def can_clone(gradient: torch.Tensor) -> bool:
    if not _SUPPORTED or type(gradient) is not torch.Tensor:
        return False
    # Torch would make the copy on the default stream, without waiting for any other.
    return not gradient.is_cuda or torch.cuda.current_stream(gradient.device).cuda_stream == 0


def _clone_of(gradient: torch.Tensor) -> Clone | None:
    if not can_clone(gradient):
        return None
    address = storage_address(gradient)
    if (known := clones.get(address)) is not None:
        return known()
    # A view, or an export through DLPack, is one more reference. Memory that came from elsewhere,
    # or is shared with NumPy, is not resizable.
    storage = gradient.untyped_storage()
    tensors, storages = use_counts(gradient, storage)
    max_tensors, max_storages = _unshared_use_counts()
    if tensors > max_tensors or storages > max_storages or not storage.resizable():
        return None
    try:
        clone = Clone(gradient, gradient._lazy_clone(), address)
    except RuntimeError:  # As for a tensor in shared memory.
        return None
    clones[address] = weakref.ref(clone)
    return clone


def use_counts(tensor: torch.Tensor, storage: torch.UntypedStorage) -> tuple[int, int]:
    """The numbers of references, within torch, to a tensor and to its storage."""
    return tensor._use_count(), torch._C._storage_Use_Count(storage._cdata)  # type: ignore[attr-defined]


@cache
def _unshared_use_counts() -> tuple[int, int]:
    """What `use_counts` gives in a backward for a gradient that one variable holds. Autograd's own
    references differ between versions of torch, so they are counted here."""
    seen = []

    class Probe(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, leaf: torch.Tensor) -> torch.Tensor:
            return leaf.clone()

        @staticmethod
        def backward(ctx: Any, gradient: torch.Tensor) -> None:
            seen.append(use_counts(gradient, gradient.untyped_storage()))

    with torch.enable_grad():
        leaf = torch.zeros(1, device="cpu", requires_grad=True)
        gradient = torch.zeros(1, device="cpu")
        Probe.apply(leaf).backward(gradient)
    return seen[0]
