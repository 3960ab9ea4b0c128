"""Hands an output's gradient to the engine, as a float32 matrix with any stride between rows."""

from functools import partial

import torch

from keyrow._base import _core
from keyrow._torch.devices import with_torchs_spare_memory
from keyrow._torch.internals.copy_on_write import borrow, read_only_address, unmark
from keyrow._torch.internals.gradient_views import borrow_view, is_view
from keyrow._torch.tensors import in_memory

RawMatrix = tuple[int, int, int, int]  # Address, rows, columns and stride.

# Fewer values are copied in less time than it takes to borrow them.
BORROWED_FROM = 1 << 17


@with_torchs_spare_memory
def hand_over(plan: _core.Plan, output: int, gradient: torch.Tensor) -> None:
    """Makes it pending for the tables of that output, which read it in place if nothing can change
    it before the step. Pass a `backward`'s own argument: borrowing counts the references to it."""
    unmark(gradient)  # It may have reached another lookup too.
    dense = with_dense_rows(gradient)
    values = _, rows, columns, stride = raw_matrix(dense)
    owner: object
    if dense is not gradient:
        owner = dense
    elif (rows if stride else 1) * columns < BORROWED_FROM:
        owner = None
    elif not is_view(gradient):
        owner = borrow(gradient)
    else:
        owner = borrow_view(gradient, partial(_copy, plan, values, output))
    plan.backward(values, owner, output)


_copy = with_torchs_spare_memory(_core.Plan.copy_gradient)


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
    return read_only_address(matrix), rows, columns, matrix.stride(0)
