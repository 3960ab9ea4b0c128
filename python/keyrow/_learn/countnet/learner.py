"""`countnet` as it trains: for several epochs on rows that it holds, or on a stream of blocks."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from keyrow._base import _core
from keyrow._base.errors import as_user_error
from keyrow._learn.countnet.history import first_rows
from keyrow._learn.countnet.model import CountNetModel, diverging, examples_of
from keyrow._learn.countnet.recipe import recipe_of, schedule_of
from keyrow._learn.feed import Feed, StreamFeed
from keyrow._learn.model import SCORING_BATCH, Loaded
from keyrow._learn.training_data import TrainingData
from keyrow._readers.batch import ArrayBatch
from keyrow._readers.shards import InputShard
from keyrow._readers.splits import DataSplit
from keyrow._runs.record import Progress, Record

# A block is what one call of the engine trains on. These bound it, unless one batch is larger.
_BLOCK_ROWS, _BLOCK_CELLS = 1 << 14, 1 << 20
# The first rows, from which a streaming model takes its numbers' buckets and scales.
_SAMPLE_ROWS, _SAMPLE_CELLS = 1 << 16, 1 << 22


class CountNetLearner(CountNetModel):
    """Implements `Learner` and `OnlineLearner`."""

    input_shard = InputShard()

    def __init__(self, record: Record, data: TrainingData | None = None) -> None:
        """Without `data`, it can only be loaded and then `learn`."""
        super().__init__(record)
        self._data, self._is_loaded = data, False
        self._probes: list[ArrayBatch] = []  # Rows for `check_health`, where the feed reads none.
        self._unread: list[tuple[int, float]] = []
        self._width = len(record.columns.dense) + len(record.columns.sparse)

    @property
    def _block_steps(self) -> int:
        rows = min(_BLOCK_ROWS, _BLOCK_CELLS // self._width)
        return max(rows // self.record.settings.batch_size, 1)

    def load(self, path: Path, parent: Record | None) -> Loaded:
        if parent is not None:
            self._prepare()
        loaded, self._is_loaded = super().load(path, parent), True
        return loaded

    def restart(self, record: Record, data: TrainingData) -> None:
        with as_user_error():
            self._net.restart(
                recipe_of(record.settings, record.recipe), schedule_of(record.settings)
            )
        self.record, self._data, self._is_loaded = record, data, True

    def release_rows(self) -> None:
        """Lets go of the training data, once training is over."""
        self._data, self._probes = None, []

    def feed(self, train: DataSplit) -> Feed:
        if self.record.recipe["in_memory"]:
            self._net.hold(examples_of(rows := next(train.batches(len(train))), labelled=True))
            self._probes = [rows.with_samples(slice(0, SCORING_BATCH))]
            return _HeldFeed(self, self._net, self.record.progress)
        if not self._is_loaded:
            self._prepare()
        return StreamFeed(self.step, train, self.record, self._block_steps)

    def step(self, number: int, batch: ArrayBatch, rows: int) -> None:
        progress = self.record.progress
        if progress.row == 0:
            assert self._data is not None
            again = len(self._data.train) if progress.epoch else self.record.recipe["repeated_rows"]
            self._forget(self._data, again)
        with diverging():
            self.note(self._net.train(examples_of(batch, labelled=True)))

    def learn(self, rows: DataSplit) -> Iterator[int]:
        for block in self._blocks_of(rows):
            with diverging():
                self._net.train(examples_of(block, labelled=True))
            yield len(block.labels)

    def note(self, loss: _core.TrainingLoss) -> None:
        if loss.rows:
            self._unread.append((loss.rows, loss.sum / (loss.weight or 1)))

    def losses(self, at_once: bool) -> list[tuple[int, float]]:
        unread, self._unread = self._unread, []
        return unread

    def check_health(self, batches: Iterable[ArrayBatch]) -> None:
        """The engine stores no value that is not finite, but finite ones may still overflow."""
        for _ in self.predict([*batches, *self._probes]):
            pass

    def _prepare(self) -> None:
        assert self._data is not None
        rows = max(min(_SAMPLE_ROWS, _SAMPLE_CELLS // self._width), 1)
        self._net.prepare(examples_of(next(self._data.train.batches(rows)), labelled=True))

    def _forget(self, data: TrainingData, rows: int) -> None:
        """Takes the log's first rows out of the counts, so that none sees its own label there when
        it comes again."""
        if rows and not self.record.recipe["has_earlier_rows"]:
            self._net.forget_all()
        elif rows:
            for block in first_rows(
                data, rows, self._block_steps * self.record.settings.batch_size
            ):
                self._net.forget(examples_of(block, labelled=True))

    def _blocks_of(self, rows: DataSplit) -> Iterator[ArrayBatch]:
        return rows.batches(self._block_steps * self.record.settings.batch_size)


class _HeldFeed:
    """Implements `Feed` for a model that has a copy of all its rows, and orders them itself."""

    def __init__(self, learner: CountNetLearner, net: _core.CountNet, progress: Progress) -> None:
        self._learner, self._net, self._progress, self._max_steps = learner, net, progress, 0

    def read(self, max_steps: int) -> list[ArrayBatch] | None:
        self._max_steps = max_steps
        return None if self._net.finished() else []

    def train(self, rows: int) -> None:
        with diverging():
            self._learner.note(loss := self._net.train_held(self._max_steps))
        progress, epoch = self._progress, self._net.epochs()
        progress.row = progress.row + loss.rows if epoch == progress.epoch else 0
        progress.step, progress.epoch = self._net.steps(), epoch
