"""A source's rows for training or for testing, behind one interface."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Protocol

import numpy as np

from keyrow._base.errors import UserError
from keyrow._readers.batch import ArrayBatch
from keyrow._readers.logs.orders import interleaved, shuffled
from keyrow._readers.logs.reader import Reader
from keyrow._readers.logs.rows import Rows, in_groups, join

# A DataLoader worker's number, and how many there are. It takes batch i if i % count is its number.
Worker = tuple[int, int]


class Part(Protocol):
    def __len__(self) -> int:
        """In rows."""
        ...

    def batches(
        self, batch_size: int, epoch: int = 0, skipped: int = 0, worker: Worker = (0, 1)
    ) -> Iterator[ArrayBatch]:
        """Those after the epoch's first `skipped` rows. One of them may be short."""
        ...


@dataclass(frozen=True)
class LogPart:
    reader: Reader
    rows: range | None  # None is all, which then need not be counted first.
    shuffle_buffer: int = 0
    seed: int = 0
    is_interleaved: bool = False  # `rows` then counts in that order.

    def __len__(self) -> int:
        return self.reader.summary.rows if self.rows is None else len(self.rows)

    def batches(
        self, batch_size: int, epoch: int = 0, skipped: int = 0, worker: Worker = (0, 1)
    ) -> Iterator[ArrayBatch]:
        if (buffer := self.shuffle_buffer) > 1:
            window, rest = divmod(skipped, buffer)
            stream = shuffled(
                self.in_order(skipped - rest), buffer, (self.seed, epoch), window, rest
            )
        else:
            stream = self.in_order(skipped)
        for parts in islice(in_groups(stream, batch_size), worker[0], None, worker[1]):
            yield join(parts).as_batch(self.reader.columns.sparse)

    def in_order(self, skipped: int = 0) -> Iterator[Rows]:
        if self.rows is None:
            return self.reader.rows(skipped, None)
        start, stop = self.rows.start + skipped, self.rows.stop
        if self.is_interleaved:
            return interleaved(self.reader, start, stop)
        return self.reader.rows(start, stop)


def split_log(
    reader: Reader, test: Reader | None, shuffle: tuple[int, int], may_interleave: bool = True
) -> tuple[LogPart, LogPart]:
    """The training and the test rows. A log that is sorted by label would teach a model its last
    label and test it on one, so its clicks are spread among its other rows first."""
    total = reader.summary.rows
    is_interleaved = may_interleave and reader.summary.is_sorted_by_label
    if test is not None:
        return LogPart(reader, range(total), *shuffle, is_interleaved), LogPart(test, None)
    train, rest = held_out(total, reader.files.paths[0])
    return (
        LogPart(reader, train, *shuffle, is_interleaved),
        LogPart(reader, rest, is_interleaved=is_interleaved),
    )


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
