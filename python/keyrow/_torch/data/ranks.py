"""Which process this is, and which part of a batch is its own."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from keyrow._base.arguments import count
from keyrow._readers.batch import ArrayBatch
from keyrow._readers.shards import InputShard
from keyrow._torch.data.batch import Batch, batch_of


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
            size = count(operation, "world_size", world_size, minimum=1)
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

    def cut(self, batch: ArrayBatch, names: list[str]) -> Batch:
        """`names` are this rank's features."""
        batch = batch.with_features(names)
        if not self.has_dense:
            batch = replace(batch, dense=None)
        elif self.mapping is None and self.world_size > 1:
            local = InputShard(self.rank, self.world_size).samples(len(batch.labels))
            batch = batch.with_samples(local)
        return batch_of(batch)
