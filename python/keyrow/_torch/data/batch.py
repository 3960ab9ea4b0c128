"""The batch of tensors that every recommender source yields."""

from dataclasses import dataclass
from typing import Any

import torch

from keyrow._base.public import public
from keyrow._readers.batch import ArrayBatch
from keyrow._torch.jagged.keyed_jagged_tensor import KeyedJaggedTensor


@public("keyrow")
@dataclass(eq=False)
class Batch:
    """Ids, float32 labels of shape `[samples]`, numerical features of `[samples, F]`, and the
    samples' weights if a column holds them."""

    sparse_features: KeyedJaggedTensor
    labels: torch.Tensor
    dense_features: torch.Tensor | None = None
    weights: torch.Tensor | None = None

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "Batch":
        device, optional = torch.device(device), (self.dense_features, self.weights)
        return Batch(
            self.sparse_features.to(device, non_blocking=non_blocking),
            self.labels.to(device, non_blocking=non_blocking),
            *(None if t is None else t.to(device, non_blocking=non_blocking) for t in optional),
        )

    def pin_memory(self) -> "Batch":
        return Batch(
            self.sparse_features.pin_memory(),
            self.labels.pin_memory(),
            *(None if t is None else t.pin_memory() for t in (self.dense_features, self.weights)),
        )

    def record_stream(self, stream: Any) -> None:
        self.sparse_features.record_stream(stream)
        for tensor in (self.labels, self.dense_features, self.weights):
            if tensor is not None and not tensor.is_cpu:
                tensor.record_stream(stream)


torch.export.register_dataclass(Batch, serialized_type_name="keyrow.Batch")
torch.serialization.add_safe_globals([Batch])  # A saved program holds its example inputs.


def batch_of(arrays: ArrayBatch, label_dtype: torch.dtype = torch.float32) -> Batch:
    """A batch that shares the arrays' memory."""
    features = KeyedJaggedTensor(
        arrays.features,
        torch.from_numpy(arrays.keys),
        lengths=torch.from_numpy(arrays.lengths.reshape(-1)),
        stride=arrays.lengths.shape[1],
    )
    dense = None if arrays.dense is None else torch.from_numpy(arrays.dense)
    labels = torch.from_numpy(arrays.labels)
    labels = labels if labels.dtype == label_dtype else labels.to(label_dtype)
    weights = None if arrays.weights is None else torch.from_numpy(arrays.weights)
    return Batch(features, labels, dense, weights)
