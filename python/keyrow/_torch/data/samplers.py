"""Orders of batches that are the same on every rank."""

from collections.abc import Iterator

import torch
from torch.utils.data import RandomSampler, Sampler

from keyrow._base.arguments import count
from keyrow._base.public import public
from keyrow._readers.splits import batch_order
from keyrow._torch.data.sharding import rank_and_world_size


@public("keyrow.data")
class RandomDistributedSampler(RandomSampler):
    """Torch's `RandomSampler`, except that every rank gets the indices that rank 0 draws. With
    several ranks, starting an iteration is a collective call."""

    def __iter__(self) -> Iterator[int]:
        rank, world_size = rank_and_world_size()
        if world_size == 1:
            return super().__iter__()
        if not torch.distributed.is_initialized():
            raise RuntimeError(
                f"[RandomDistributedSampler] there are {world_size} ranks; call "
                "torch.distributed.init_process_group first"
            )
        message = [list(super().__iter__()) if rank == 0 else []]
        torch.distributed.broadcast_object_list(message, src=0)
        return iter(message[0])


class SeededSampler(Sampler[int]):
    """In order, or shuffled by the seed and the epoch alone, which needs no communication."""

    def __init__(self, batches: int, shuffle: bool, seed: int) -> None:
        self._batches, self._shuffle, self._seed, self._epoch = batches, shuffle, seed, 0

    def set_epoch(self, epoch: int) -> None:
        self._epoch = count("sampler", "epoch", epoch)

    def __len__(self) -> int:
        return self._batches

    def __iter__(self) -> Iterator[int]:
        self._epoch += 1
        yield from batch_order(self._batches, self._shuffle, self._seed, self._epoch - 1)
