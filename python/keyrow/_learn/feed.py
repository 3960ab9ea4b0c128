"""Gives a model its training rows, and keeps the run's position among them."""

from collections.abc import Callable, Iterator
from typing import Protocol

from keyrow._readers.batch import ArrayBatch
from keyrow._readers.splits import DataSplit
from keyrow._runs.record import Record

# Takes the number of its first step, from 1; whole batches, but for the last of an epoch; and
# their rows over all ranks.
Step = Callable[[int, ArrayBatch, int], None]


class Feed(Protocol):
    def read(self, max_steps: int) -> list[ArrayBatch] | None:
        """Gets ready for at most so many steps, and returns the rows that it has read for them.
        Once training is over, it returns `None`."""
        ...

    def train(self, rows: int) -> None:
        """Takes those steps, and advances the run's progress. `rows` counts what `read` has
        returned, over all ranks."""
        ...


class StreamFeed:
    """Reads the rows anew in each epoch, in blocks of `block_steps` batches. With `send_ahead`,
    it reads one block further, and passes that to it before the steps on the present one."""

    def __init__(
        self,
        step: Step,
        split: DataSplit,
        record: Record,
        block_steps: int = 1,
        send_ahead: Callable[[ArrayBatch], None] | None = None,
    ) -> None:
        self._send_ahead = send_ahead
        self._following: ArrayBatch | None = None
        self._step, self._split, self._block_steps = step, split, block_steps
        self._settings, self._progress = record.settings, record.progress
        self._blocks: Iterator[ArrayBatch] = iter(())
        self._block: ArrayBatch | None = None
        self._next: ArrayBatch

    def read(self, max_steps: int) -> list[ArrayBatch] | None:
        progress, batch_size = self._progress, self._settings.batch_size
        if progress.epoch >= self._settings.epochs:
            return None
        if self._block is None:
            self._block, self._following = self._following or next(self._blocks, None), None
        if self._block is None:
            skipped = progress.row - progress.row_in_block
            self._blocks = self._split.batches(
                batch_size * self._block_steps, progress.epoch, skipped
            )
            self._block = next(self._blocks)
        if self._send_ahead is not None and self._following is None:
            self._following = next(self._blocks, None)
        rows = slice(progress.row_in_block, progress.row_in_block + max_steps * batch_size)
        is_whole = rows.start == 0 and rows.stop >= len(self._block.labels)
        self._next = self._block if is_whole else self._block.with_samples(rows)
        return [self._next]

    def train(self, rows: int) -> None:
        progress = self._progress
        if self._send_ahead is not None and self._following is not None:
            self._send_ahead(self._following)
        self._step(progress.step + 1, self._next, rows)
        progress.step += -(-rows // self._settings.batch_size)
        progress.row_in_block += len(self._next.labels)
        if self._block is None or progress.row_in_block == len(self._block.labels):
            self._block, progress.row_in_block = None, 0
        epochs, progress.row = divmod(progress.row + rows, len(self._split))
        progress.epoch += epochs
