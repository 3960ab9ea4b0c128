"""The base of the data sets whose every iteration is the next epoch."""

from collections.abc import Iterator

from torch.utils.data import IterableDataset, get_worker_info

from keyrow._numbers import count
from keyrow.data._batch import Batch

Turn = tuple[int, int]  # A loader's worker takes batch i if i % workers is its number.


class EpochDataset(IterableDataset[Batch]):
    """Each iteration is the next epoch. Under a `DataLoader`, give that `batch_size=None`; its
    workers share the batches out, but have copies of this, so call `set_epoch` yourself."""

    _epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """The number of the next iteration, from 0. It decides the shuffling."""
        self._epoch = count(type(self).__name__, "epoch", epoch)

    def __iter__(self) -> Iterator[Batch]:
        worker = get_worker_info()
        self._epoch += 1
        return self._batches(
            self._epoch - 1, (0, 1) if worker is None else (worker.id, worker.num_workers)
        )

    def _batches(self, epoch: int, turn: Turn) -> Iterator[Batch]:
        raise NotImplementedError
