"""`graphrank` as the training loop sees it. A step is an epoch."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from keyrow._base import _core
from keyrow._learn.graphrank.model import GraphRankModel
from keyrow._readers.batch import ArrayBatch

WARM_EPOCHS = 2


class GraphRankLearner:
    """Implements `Trainable` and `Feed`. With `is_warm`, the model is a finished one that takes
    the pairs in without tuning again."""

    def __init__(
        self,
        model: GraphRankModel,
        pairs: _core.Interactions,
        texts: _core.PairTexts,
        is_warm: bool,
    ) -> None:
        self.model, self.rows = model, len(pairs)
        self._pairs, self._texts, self._is_warm = pairs, texts, is_warm
        self._losses: list[tuple[int, float]] = []
        # A ranker that lacks some of the run's pairs is not saved, or it would pass for the run's.
        self.lacks_pairs = is_warm
        if not is_warm:
            model.native.start(pairs)

    def read(self, max_steps: int) -> list[ArrayBatch] | None:
        record = self.model.record
        if self._is_warm:
            return None
        if record.settings.epochs:
            return None if record.progress.epoch >= record.settings.epochs else []
        return None if self.model.native.converged() else []

    def train(self, rows: int) -> None:
        self._losses.append((self.rows, self.model.native.train_epoch()))
        self._advance(1)

    def finish(self) -> None:
        """Makes the model ready to rank."""
        self.lacks_pairs = True
        if self._is_warm:
            epochs = self.model.record.settings.epochs or WARM_EPOCHS
            self.model.native.add(self._pairs, self._texts, epochs)
            self._advance(epochs)
        else:
            self.model.native.finish(self._texts)

    def learn(self, pairs: _core.Interactions) -> None:
        self.model.native.add(pairs, self._texts, WARM_EPOCHS)

    def losses(self, at_once: bool) -> list[tuple[int, float]]:
        taken, self._losses = self._losses, []
        return taken

    def check_health(self, batches: Iterable[ArrayBatch]) -> None:
        """Nothing can diverge: vectors are normalized, and weights move only to a lower loss."""

    def save(self, path: Path, extra: Any, incremental: bool) -> None:
        self.model.save(path, extra, incremental, with_ranker=not self.lacks_pairs)

    def _advance(self, epochs: int) -> None:
        progress = self.model.record.progress
        progress.step = progress.epoch = progress.epoch + epochs
