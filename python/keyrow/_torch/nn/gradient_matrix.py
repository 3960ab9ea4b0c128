"""Hands an output's gradient to the engine, as a float32 matrix with any stride between rows."""

import torch

from keyrow._torch.internals.copy_on_write import borrow, read_only_address, unmark
from keyrow._torch.tensors import in_memory

RawMatrix = tuple[int, int, int, int]  # Address, rows, columns and stride.


def keep_until_step(gradient: torch.Tensor) -> tuple[RawMatrix, object]:
    """The gradient's values, and an object that keeps them unchanged for as long as it lives; or
    None for that, if the engine must copy them. Call it straight from a `backward`, with its
    argument: `borrow` counts the references to the tensor."""
    unmark(gradient)  # It may have reached another lookup too.
    dense = with_dense_rows(gradient)
    return raw_matrix(dense), borrow(gradient) if dense is gradient else dense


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
