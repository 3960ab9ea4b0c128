"""Compares an export's scores with its run's, on labelled data."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from keyrow._base import _core
from keyrow._base.errors import as_user_error
from keyrow._learn.countnet.model import diverging, examples_of
from keyrow._learn.model import SCORING_BATCH
from keyrow._learn.scoring import all_scores, reporting_overflow
from keyrow._readers.batch import ArrayBatch
from keyrow._readers.splits import DataSplit
from keyrow._runs.metrics import Quality, Scores, predictions, quality_of
from keyrow._serve.run_export import LoadedRun


@dataclass(frozen=True)
class CheckResult:
    rows: int
    run: Quality
    export: Quality
    max_difference: float  # Of a probability, or of a prediction.


class ExportCheck:
    """Making it scores all the data with the run, and so finds whatever is wrong with either before
    an export is replaced. A temporary float32 export stands for the run, to need no framework."""

    def __init__(self, run: LoadedRun, data: DataSplit, advance: Callable[[int], None]) -> None:
        self._run, self._data = run, data
        with as_user_error(), tempfile.TemporaryDirectory(prefix="keyrow-") as directory:
            run.export(Path(directory), "float32")
            self._expected = self._scores(Path(directory), advance)

    def result(self, export: Path, advance: Callable[[int], None]) -> CheckResult:
        is_regression = self._run.record.columns.is_regression
        with as_user_error():
            both = self._expected, self._scores(export, advance)
        expected, got = (predictions(scores.outputs, is_regression) for scores in both)
        run, exported = (quality_of(scores, is_regression) for scores in both)
        return CheckResult(len(got), run, exported, float(np.abs(got - expected).max(initial=0)))

    def _scores(self, export: Path, advance: Callable[[int], None]) -> Scores:
        batches = self._data.batches(SCORING_BATCH)
        with reporting_overflow(self._run.path):
            return all_scores(_BatchScorer(export), batches, len(self._data), advance)


class _BatchScorer:
    """Implements `Predictor`."""

    def __init__(self, export: Path) -> None:
        self._scorer = _core.Scorer(_core.Export(export))

    def predict(self, batches: Iterable[ArrayBatch]) -> Iterator[Scores]:
        for batch in batches:
            outputs = np.empty(len(batch.labels), np.float32)
            with diverging():
                self._scorer.score(examples_of(batch), outputs, _core.ScoreScale.LOGIT)
            yield Scores(outputs, batch.labels, batch.weights)
