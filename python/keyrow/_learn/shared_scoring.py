"""Scores rows on all ranks of a job, with the results of one process."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from keyrow._base.errors import UserError
from keyrow._learn.model import Predictor
from keyrow._learn.process_group import ProcessGroup
from keyrow._readers.batch import ArrayBatch
from keyrow._runs.metrics import Scores


def on_all_ranks(model: Predictor, group: ProcessGroup) -> Predictor:
    """Every rank passes all batches, and gets all scores."""
    return model if group.size == 1 else _SharedPredictor(model, group)


@dataclass(frozen=True)
class _SharedPredictor:
    """The ranks take whole batches in turn, since a product of matrices rounds differently at
    another size."""

    model: Predictor
    group: ProcessGroup

    def predict(self, batches: Iterable[ArrayBatch]) -> Iterator[Scores]:
        source, rank = iter(batches), self.group.rank
        while turn := self._next_turn(source):
            local = turn[rank] if rank < len(turn) else turn[0].with_samples(slice(0, 0))
            [scores] = self.model.predict([local])
            by_rank = self.group.all_gather_arrays("the scores", [scores.outputs])
            for batch, [outputs] in zip(turn, by_rank, strict=False):
                yield Scores(outputs, batch.labels, batch.weights)

    def _next_turn(self, source: Iterator[ArrayBatch]) -> list[ArrayBatch]:
        """Its exchange also tells all ranks of one's failure, before they wait for it in a
        lookup."""
        turn = list(islice(source, self.group.size))
        sizes = np.array([len(batch.labels) for batch in turn], np.int64)
        by_rank = self.group.all_gather_arrays("the batches", [sizes])
        if any(not np.array_equal(others, sizes) for [others] in by_rank):
            raise UserError("the data differs between the ranks; give them all the same files")
        return turn
