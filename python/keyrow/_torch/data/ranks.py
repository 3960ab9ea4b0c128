"""Which process this is, and which part of a batch is its own."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from keyrow._base.arguments import count
from keyrow._torch.data.batch import Batch
from keyrow._torch.distributed.bag_exchange import bounds_of
from keyrow._torch.jagged.keyed_jagged_tensor import KeyedJaggedTensor


def rank_and_world() -> tuple[int, int]:
    """From torch.distributed, or else from what torchrun has set."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


@dataclass(frozen=True)
class Share:
    """With a mapping, a rank has all samples of its own features; without, its own samples of
    all."""

    rank: int
    world_size: int
    mapping: Mapping[str, Any] | None

    @staticmethod
    def of(
        operation: str, rank: int | None, world_size: int | None, mapping: Mapping[str, Any] | None
    ) -> "Share":
        own, size = rank_and_world()
        if world_size is not None:
            size = count(operation, "world_size", world_size, least=1)
        elif mapping is not None and rank is not None:
            size = len(mapping["embedding"])
        own = count(operation, "rank", own if rank is None else rank)
        if own >= size:
            raise ValueError(f"[{operation}] there is no rank {own} among {size}")
        if mapping is not None and len(mapping["embedding"]) != size:
            raise ValueError(
                f"[{operation}] the device mapping is for {len(mapping['embedding'])} ranks, and "
                f"there are {size}"
            )
        return Share(own, size, mapping)

    @property
    def has_dense(self) -> bool:
        return self.mapping is None or self.mapping["bottom_mlp"] == self.rank

    def features(self, names: list[str]) -> list[str]:
        if self.mapping is None:
            return names
        if (placed := sorted(i for own in self.mapping["embedding"] for i in own)) != list(
            range(len(names))
        ):
            raise ValueError(
                f"[device mapping] it places tables {placed}, and there are {len(names)} features"
            )
        return [names[i] for i in self.mapping["embedding"][self.rank]]

    def cut(self, batch: Batch, names: list[str]) -> Batch:
        """`names` are this rank's features."""
        features, dense = batch.sparse_features, batch.dense_features if self.has_dense else None
        if features.keys() != names:
            features = features.permute([features.keys().index(name) for name in names])
        if self.mapping is not None or self.world_size == 1:
            return Batch(features, batch.labels, dense)
        samples = len(batch.labels)
        first, last = bounds_of(samples, self.world_size)[self.rank : self.rank + 2]
        offsets, values = features.offsets(), features.values()
        starts = torch.arange(len(names)) * samples
        ranges = zip(offsets[starts + first].tolist(), offsets[starts + last].tolist(), strict=True)
        own = KeyedJaggedTensor(
            names,
            torch.cat([values[:0], *(values[begin:end] for begin, end in ranges)]),
            lengths=features.lengths().view(len(names), samples)[:, first:last].flatten(),
            stride=last - first,
        )
        return Batch(own, batch.labels[first:last], None if dense is None else dense[first:last])
