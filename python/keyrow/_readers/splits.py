"""Train and test splits: one interface for the batches of any data source."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import islice
from typing import Protocol

import numpy as np

from keyrow._base.errors import UserError
from keyrow._readers.batch import ArrayBatch
from keyrow._readers.logs.ordering import interleaved, scattered, shuffled, shuffled_selection
from keyrow._readers.logs.reader import LogReader
from keyrow._readers.logs.rows import Rows, Selection, in_groups, join
from keyrow._readers.logs.summary import Moments

# A DataLoader worker's index and the number of workers. It takes batch i if i % workers == index.
Worker = tuple[int, int]


class DataSplit(Protocol):
    """The training or the test rows of a data source."""

    def __len__(self) -> int:
        """The number of rows."""
        ...

    def batches(
        self, batch_size: int, epoch: int = 0, skipped: int = 0, worker: Worker = (0, 1)
    ) -> Iterator[ArrayBatch]:
        """This worker's batches of an epoch, after its first `skipped` rows. One may be short."""
        ...


class NoRows:
    """The test split of a run that has none."""

    def __len__(self) -> int:
        return 0

    def batches(
        self, batch_size: int, epoch: int = 0, skipped: int = 0, worker: Worker = (0, 1)
    ) -> Iterator[ArrayBatch]:
        return iter(())


@dataclass(frozen=True)
class LogSplit:
    reader: LogReader
    rows: range | None  # None means all rows, which avoids a pass to count them.
    shuffle_buffer: int = 0
    seed: int = 0
    is_interleaved: bool = False  # If so, `rows` indexes the interleaved order.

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

    def selected(self, epoch: int, skipped: int, select: Selection) -> Iterator[Rows]:
        """The rows that `select` wants, by their positions in the epoch. It must want none of the
        first `skipped`."""
        if (buffer := self.shuffle_buffer) <= 1:
            return self.in_order(skipped, select)
        rows = range(skipped - skipped % buffer, len(self))
        read = partial(self.in_order, rows.start)
        return shuffled_selection(read, rows, buffer, (self.seed, epoch), select)

    def in_order(self, skipped: int = 0, select: Selection | None = None) -> Iterator[Rows]:
        if self.rows is None:
            return self.reader.rows(skipped, None, select)
        first, stop = self.rows.start, self.rows.stop
        in_log = None if select is None else lambda positions: select(positions - first)
        if self.is_interleaved:
            mixed = scattered if self.reader.columns.is_regression else interleaved
            return mixed(self.reader, first + skipped, stop, in_log)
        return self.reader.rows(first + skipped, stop, in_log)

    def moments(self, count: int) -> Moments:
        """Of the first `count` rows of a split that starts with the log's first row."""
        known = [Moments()] if self.is_interleaved else self.reader.summary.moments
        before = next(moments for moments in reversed(known) if moments.rows <= count)
        return reduce(Moments.after, replace(self, rows=range(count)).in_order(before.rows), before)


def split_log(
    reader: LogReader, test: LogReader | None, shuffle: tuple[int, int], may_interleave: bool = True
) -> tuple[LogSplit, LogSplit]:
    """The training and the test split. `shuffle` is the buffer size and the seed. A log that is
    sorted by label would teach a model its last label and test it on one label only, so its rows
    are mixed first."""
    total = reader.summary.rows
    is_interleaved = may_interleave and reader.summary.order.is_sorted
    if test is not None:
        return LogSplit(reader, range(total), *shuffle, is_interleaved), LogSplit(test, None)
    train, rest = held_out(total, reader.files.paths[0])
    return (
        LogSplit(reader, train, *shuffle, is_interleaved),
        LogSplit(reader, rest, is_interleaved=is_interleaved),
    )


def batch_order(batches: int, shuffle: bool, seed: int, epoch: int) -> list[int] | range:
    """An epoch's batch indices. They are the same on every rank and with every NumPy version."""
    if not shuffle:
        return range(batches)
    order: list[int] = np.argsort(
        np.random.PCG64([seed, epoch]).random_raw(batches), kind="stable"
    ).tolist()
    return order


def held_out(rows: int, where: object) -> tuple[range, range]:
    """The training rows and the test rows, which are the last fifth."""
    if rows < 2:
        raise UserError(f"{where}: one row cannot be split; give more, or use --test")
    return range(rows * 4 // 5), range(rows * 4 // 5, rows)
