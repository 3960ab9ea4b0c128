"""A source's rows for training or for testing, behind one interface."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Protocol

import numpy as np

from keyrow._errors import UserError
from keyrow.data._batch import Batch
from keyrow.data._epochs import Turn
from keyrow.data._logs.reader import Reader
from keyrow.data._logs.rows import in_groups, join


class Part(Protocol):
    def __len__(self) -> int:
        """In rows."""
        ...

    def batches(
        self, batch_size: int, epoch: int = 0, skipped: int = 0, turn: Turn = (0, 1)
    ) -> Iterator[Batch]:
        """Those after the epoch's first `skipped` rows. One of them may be short."""
        ...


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
