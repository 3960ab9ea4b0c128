"""Batches as NVIDIA's DLRM has them: `(numerical, categorical, labels)`."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from keyrow._base.public import public
from keyrow._readers.batch import ArrayBatch
from keyrow._torch.data.batch import Batch, batch_of

Tensors = tuple[torch.Tensor | None, torch.Tensor | None, torch.Tensor]


@public("keyrow.data")
class DLRMBatch(Batch):
    """A `Batch` with one id for each feature and sample. It also unpacks and indexes as
    `(numerical, categorical, labels)`, where `categorical` is `[samples, features]`. A kind of
    feature that the batch lacks is `None`."""

    def __iter__(self) -> Iterator[torch.Tensor | None]:
        return iter(_as_tensors(self, self.labels.device))

    def __getitem__(self, index: int | slice) -> Any:
        return tuple(self)[index]

    def __len__(self) -> int:
        return 3

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "DLRMBatch":
        return DLRMBatch(**vars(super().to(device, non_blocking)))

    def pin_memory(self) -> "DLRMBatch":
        return DLRMBatch(**vars(super().pin_memory()))


def dlrm_batch_of(arrays: ArrayBatch) -> DLRMBatch:
    batch = batch_of(arrays)
    return DLRMBatch(batch.sparse_features, batch.labels, batch.dense_features)


@public("keyrow.data")
def collate_split_tensors(
    tensors: Batch | Iterable[torch.Tensor | None],
    device: torch.device | str | int,
    orig_stream: torch.cuda.Stream | None = None,
    numerical_type: torch.dtype = torch.float32,
) -> Tensors:
    """Moves `(numerical, categorical, labels)` to `device`, and casts `numerical`.

    Args:
        tensors: Those three, or a `Batch` with one id for each feature and sample.
        orig_stream: The CUDA stream that will use the result, if this is called on another one.
            The copies are then asynchronous.
    """
    device = torch.device(device)
    stream = orig_stream if device.type == "cuda" else None
    non_blocking = stream is not None
    if isinstance(tensors, Batch):
        if not isinstance(tensors, DLRMBatch) and (tensors.sparse_features.lengths() != 1).any():
            raise ValueError("[collate_split_tensors] every bag must hold exactly one id")
        tensors = _as_tensors(tensors, device, non_blocking)
    numerical, categorical, labels = (
        None if tensor is None else tensor.to(device, non_blocking=non_blocking)
        for tensor in tensors
    )
    if labels is None:
        raise ValueError("[collate_split_tensors] the batch has no labels")
    result = None if numerical is None else numerical.to(numerical_type), categorical, labels
    for tensor in result:
        if tensor is not None and stream is not None:
            tensor.record_stream(stream)
    return result


def _as_tensors(batch: Batch, device: torch.device, non_blocking: bool = False) -> Tensors:
    """Only the ids are moved, so that they are transposed on `device`."""
    features = batch.sparse_features
    ids = features.values().to(device, non_blocking=non_blocking)
    ids = ids.view(len(features.keys()), len(batch.labels))
    return batch.dense_features, ids.T.contiguous() if len(ids) else None, batch.labels
