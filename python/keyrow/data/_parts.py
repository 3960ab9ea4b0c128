"""A source's rows for training or for testing, behind one interface."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Protocol

import numpy as np
from torch.utils.data import IterableDataset, get_worker_info

from keyrow._errors import UserError
from keyrow._numbers import count
from keyrow.data._batch import Batch
from keyrow.data._logs.reader import Reader
from keyrow.data._logs.rows import in_groups, join

Turn = tuple[int, int]  # A loader's worker takes batch i if i % workers is its number.


class Part(Protocol):
    def __len__(self) -> int:
        """In rows."""
        ...

    def batches(
        self, batch_size: int, epoch: int = 0, skipped: int = 0, turn: Turn = (0, 1)
    ) -> Iterator[Batch]:
        """Those after the epoch's first `skipped` rows. One of them may be short."""
        ...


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


@dataclass(frozen=True)
class LogPart:
    reader: Reader
    rows: range | None  # None is all, which then need not be counted first.
    shuffle_buffer: int = 0
    seed: int = 0

    def __len__(self) -> int:
        return self.reader.summary.rows if self.rows is None else len(self.rows)

    def batches(
        self, batch_size: int, epoch: int = 0, skipped: int = 0, turn: Turn = (0, 1)
    ) -> Iterator[Batch]:
        start, stop = (0, None) if self.rows is None else (self.rows.start, self.rows.stop)
        if self.shuffle_buffer > 1:
            stream = self.reader.shuffled(
                start, stop, skipped, self.shuffle_buffer, (self.seed, epoch)
            )
        else:
            stream = self.reader.rows(start + skipped, stop)
        for parts in islice(in_groups(stream, batch_size), turn[0], None, turn[1]):
            yield join(parts).as_batch(self.reader.columns.sparse)


def batch_order(batches: int, shuffle: bool, seed: int, epoch: int) -> list[int] | range:
    """The same on every rank, and with every version of NumPy."""
    if not shuffle:
        return range(batches)
    order: list[int] = np.argsort(
        np.random.PCG64([seed, epoch]).random_raw(batches), kind="stable"
    ).tolist()
    return order


def held_out(rows: int, where: object) -> tuple[range, range]:
    """The training rows, and the last fifth."""
    if rows < 2:
        raise UserError(f"{where}: one row cannot be split; give more, or use --test")
    return range(rows * 4 // 5), range(rows * 4 // 5, rows)
