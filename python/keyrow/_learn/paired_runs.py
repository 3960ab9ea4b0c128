"""Pairs the scores that two runs give to the same data."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import numpy.typing as npt

from keyrow._base.errors import UserError
from keyrow._readers.logs.columns import Columns
from keyrow._readers.sample_columns import valid_lines
from keyrow._readers.splits import DataSplit
from keyrow._runs.comparison import Difference, compare
from keyrow._runs.group_metrics import Groups
from keyrow._runs.metrics import Scores


@dataclass(frozen=True)
class ScoredData:
    """A run's scores for all samples that it can read."""

    run: Path
    columns: Columns
    split: DataSplit
    scores: Scores


@dataclass(frozen=True)
class Comparison:
    rows: int  # The samples that both runs can read.
    figures: dict[str, Difference]


def check_same_task(run: Path, columns: Columns, other: Path, others: Columns) -> None:
    if columns.is_regression != others.is_regression:
        regression, binary = (run, other) if columns.is_regression else (other, run)
        raise UserError(
            f"--against: {regression} is a regression and {binary} is not, so they have no figure "
            "in common"
        )


def compare_runs(this: ScoredData, other: ScoredData, groups: Groups | None) -> Comparison:
    """On the samples that both can read, with the weights and the groups of `this`."""
    ours, theirs = _common_samples(this, other)
    scores, others = this.scores[ours], other.scores[theirs]
    if differing := np.count_nonzero(scores.labels != others.labels):
        raise UserError(
            f"--against: {this.run} and {other.run} read different labels in {differing:,} of "
            f"{len(scores.labels):,} rows. They need the same label column, threshold and positive "
            "class."
        )
    others = replace(others, weights=scores.weights)
    groups = None if groups is None else groups[ours]
    return Comparison(
        len(scores.labels), compare(scores, others, groups, this.columns.is_regression)
    )


def _common_samples(
    this: ScoredData, other: ScoredData
) -> tuple[npt.NDArray[np.bool_], npt.NDArray[np.bool_]]:
    """For each run's samples, whether the other has them too."""
    ours, theirs = valid_lines(this.split), valid_lines(other.split)
    if len(ours) != len(theirs):
        raise UserError(
            f"--against: {this.run} finds {len(ours):,} rows in the data, and {other.run} finds "
            f"{len(theirs):,}. Give the files a header, and name their --separator."
        )
    if not (ours & theirs).any():
        raise UserError(
            f"--against: there is no line that both {this.run} and {other.run} can read"
        )
    return theirs[ours], ours[theirs]
