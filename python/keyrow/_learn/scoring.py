"""A model's scores for many rows."""

from collections.abc import Callable, Iterable

import numpy as np

from keyrow._learn.model import Model
from keyrow._readers.batch import ArrayBatch
from keyrow._runs.metrics import Scores


def all_scores(
    model: Model, batches: Iterable[ArrayBatch], max_rows: int, advance: Callable[[int], None]
) -> Scores:
    scores, done = Scores(np.empty(max_rows, np.float32), np.empty(max_rows, np.bool_)), 0
    for part in model.predict(batches):
        scores.logits[done : done + len(part.logits)] = part.logits
        scores.labels[done : done + len(part.logits)] = part.labels
        done += len(part.logits)
        advance(len(part.logits))
    return Scores(scores.logits[:done], scores.labels[:done])
