"""Private: keeps a gradient that is a view, as from `torch.cat`, until the step without a copy.

The rest of its memory is then still on its way to other nodes, so a copy-on-write clone protects
it. When the backward pass ends, autograd has dropped all that. If torch's storage is gone too, no
one can write to the memory any more. Otherwise the tables take a copy after all.

Threads may share a gradient, so only one pass at a time borrows a storage. With two clones, the
first to end would move the storage's memory, and the second would free it under its readers.

Buys: a quarter of a step's time for 26 tables of dim 64.
Assumes: what `copy_on_write.py` does; the engine's `queue_callback` and `_current_graph_task_id`;
and that a storage's Python object lives as long as the storage.
Tests: `test_a_dense_layers_gradient_is_not_copied`, and the others of its file.
"""

import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import torch
from torch.autograd import Variable

from keyrow._torch.internals.copy_on_write import can_clone, storage_address, use_counts

# Holding more than this many times the bytes that the tables read would waste memory.
_MAX_WASTE = 4


class _Loan:
    """The memory of one storage, lent to tables during one backward pass."""

    clone: torch.Tensor

    def __init__(self, backward_pass: int, address: int, storage: torch.UntypedStorage) -> None:
        self.backward_pass, self.address = backward_pass, address
        self.copiers: list[Callable[[], None]] = []
        self.storage = weakref.ref(storage)
        self.bytes, self.read_bytes = storage.nbytes(), 0

    def settle(self) -> None:
        if not self.copiers:
            return
        try:
            self._give_back()
        finally:
            del loans[self.address]

    def _give_back(self) -> None:
        copiers, clone, storage = self.copiers, self.clone, self.storage()
        self.copiers = []
        del self.clone
        if storage is None and self.bytes <= _MAX_WASTE * self.read_bytes:
            return
        with _stream_of(clone):
            for copy in copiers:
                copy()
        del clone
        if storage is not None:
            storage.data_ptr()  # Asking for write access makes it an ordinary storage again.

    __del__ = settle  # A pass that raises drops its callbacks.


def _stream_of(clone: torch.Tensor) -> AbstractContextManager[None]:
    """A callback runs on the caller's stream, and a clone is made only on the default one."""
    if not clone.is_cuda:
        return nullcontext()
    return torch.cuda.stream(torch.cuda.default_stream(clone.device))


# By the address of their storage. Its pass's callback keeps each alive.
loans: dict[int, "weakref.ref[_Loan]"] = {}


is_view = torch.Tensor._is_view


def borrow_view(gradient: torch.Tensor, copy: Callable[[], None]) -> object:
    """An object that keeps a `backward`'s argument unchanged, or None where that would not be safe.
    If it cannot be kept beyond this pass, `copy` is called, which must let go of it."""
    base, backward_pass = gradient._base, torch._C._current_graph_task_id()
    if backward_pass < 0 or not can_clone(gradient) or type(base) is not torch.Tensor:
        return None
    address = storage_address(gradient)
    if (known := loans.get(address)) is not None:
        if (loan := known()) is None or loan.backward_pass != backward_pass:
            return None
    else:
        storage = gradient.untyped_storage()
        # Each view refers to both. More references to the base mean that the caller supplied it.
        tensors, storages = use_counts(base, storage)
        if tensors >= storages or not storage.resizable():
            return None
        loan = _Loan(backward_pass, address, storage)
        if loans.setdefault(address, claim := weakref.ref(loan)) is not claim:
            return None
        try:
            loan.clone = gradient._lazy_clone()
        except RuntimeError:  # As for a tensor in shared memory.
            del loans[address]
            return None
        Variable._execution_engine.queue_callback(loan.settle)
    loan.copiers.append(copy)
    loan.read_bytes += gradient.nbytes
    return loan.clone
