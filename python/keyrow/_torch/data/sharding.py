"""Works out this process's rank, and from that its shard of each batch."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from keyrow._base.arguments import count
from keyrow._readers.shards import FeatureShard, InputShard


def rank_and_world_size() -> tuple[int, int]:
    """From torch.distributed, or else from the variables that torchrun sets."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


@dataclass(frozen=True)
class RankLayout:
    """A rank's place in a job. With a device mapping the job is model-parallel, and batches are
    divided by feature. Without one it is data-parallel, and they are divided by sample."""

    rank: int
    world_size: int
    device_mapping: Mapping[str, Any] | None

    @staticmethod
    def resolve(
        operation: str, rank: int | None, world_size: int | None, mapping: Mapping[str, Any] | None
    ) -> "RankLayout":
        """Validates the arguments. Those that are `None` default to this process's."""
        default_rank, size = rank_and_world_size()
        if world_size is not None:
            size = count(operation, "world_size", world_size, minimum=1)
        elif mapping is not None and rank is not None:
            size = len(mapping["embedding"])
        rank = count(operation, "rank", default_rank if rank is None else rank)
        if rank >= size:
            raise ValueError(f"[{operation}] there is no rank {rank} among {size}")
        if mapping is not None and len(mapping["embedding"]) != size:
            raise ValueError(
                f"[{operation}] the device mapping is for {len(mapping['embedding'])} ranks, and "
                f"there are {size}"
            )
        return RankLayout(rank, size, mapping)

    def sample_shard(self) -> InputShard:
        """The samples that this rank gets: all of them, under a device mapping."""
        is_data_parallel = self.device_mapping is None
        return InputShard(self.rank, self.world_size) if is_data_parallel else InputShard()

    def feature_shard(self, names: list[str]) -> FeatureShard:
        """The features that this rank gets, out of all the categorical features in `names`."""
        if (mapping := self.device_mapping) is None:
            return FeatureShard(names, has_dense=True)
        placed = sorted(table for tables in mapping["embedding"] for table in tables)
        if placed != list(range(len(names))):
            raise ValueError(
                f"[device mapping] it places tables {placed}, and there are {len(names)} features"
            )
        local = [names[table] for table in mapping["embedding"][self.rank]]
        return FeatureShard(local, has_dense=mapping["bottom_mlp"] == self.rank)
