"""A model's scores for many rows."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from keyrow._base.errors import UserError
from keyrow._learn.model import DivergedError, Predictor
from keyrow._readers.batch import ArrayBatch
from keyrow._runs.metrics import Scores


def all_scores(
    model: Predictor, batches: Iterable[ArrayBatch], max_rows: int, advance: Callable[[int], None]
) -> Scores:
    """Of at most `max_rows` samples."""
    outputs, labels = np.empty((2, max_rows), np.float32)
    weights, done = None, 0
    for part in model.predict(batches):
        rows = slice(done, done := done + len(part.outputs))
        outputs[rows], labels[rows] = part.outputs, part.labels
        if part.weights is not None:
            weights = np.empty(max_rows, np.float32) if weights is None else weights
            weights[rows] = part.weights
        advance(len(part.outputs))
    return Scores(outputs[:done], labels[:done], None if weights is None else weights[:done])


@contextmanager
def reporting_overflow(run: Path) -> Iterator[None]:
    """Surrounds scoring, in which a model may refuse to give a value that is not finite."""
    try:
        yield
    except DivergedError as error:
        raise UserError(
            f"{run}: the model gives {error}, so some of its weights are ruined. Use an earlier "
            "run, or train again."
        ) from None
