"""The difference in quality between two models on the same samples, with paired 95% intervals.

To first order, a figure's sampling error is a sum of one term for each sample: its influence. The
variance of a difference follows from the differences of those terms. For an AUC without weights
this is the method of DeLong et al. (1988)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from keyrow._base.auc import concordances
from keyrow._runs.group_metrics import Groups, group_quality
from keyrow._runs.metrics import Scores, quality_of

_NORMAL_QUANTILE = 1.959963984540054  # At 97.5%.


@dataclass(frozen=True)
class Difference:
    """`difference` is `this - other`, and `low` and `high` bound it. What the samples are too few
    to tell is `None`."""

    this: float | None
    other: float | None
    difference: float | None = None
    low: float | None = None
    high: float | None = None


def compare(
    this: Scores, other: Scores, groups: Groups | None, is_regression: bool
) -> dict[str, Difference]:
    """By figure. The two must have the same labels and weights."""
    ours, theirs = (quality_of(scores, is_regression).figures for scores in (this, other))
    result = {}
    for name, figure in ours.items():
        if figure is None or (other_figure := theirs[name]) is None:
            result[name] = Difference(None, None)
            continue
        pairs = zip(_terms(name, this, figure), _terms(name, other, other_figure), strict=True)
        variance = sum(_variance_of_mean(a - b, weights) for (a, weights), (b, _) in pairs)
        result[name] = _difference(figure, other_figure, variance)
    if groups is not None:
        a, b = (group_quality(scores, groups, is_regression) for scores in (this, other))
        variance = _variance_of_mean(a.values - b.values, np.ones(len(a.values)))
        result[a.name] = _difference(a.mean(), b.mean(), variance)
    return result


def _terms(
    name: str, scores: Scores, figure: float
) -> Iterator[tuple[npt.NDArray[Any], npt.NDArray[Any]]]:
    """Values and weights of independent sets of samples. The figure errs by as much as their
    weighted means do together."""
    weights = scores.weights_or_ones()
    if name == "auc":
        clicks = scores.labels != 0
        correct = concordances(scores.outputs, clicks, weights)
        yield from ((correct[side], weights[side]) for side in (clicks, ~clicks))
    elif name == "rmse":  # The slope of the square root scales the squared errors.
        yield scores.errors() ** 2 / (2 * figure or 1), weights
    else:
        yield np.abs(scores.errors()) if name == "mae" else scores.log_losses(), weights


def _variance_of_mean(values: npt.NDArray[Any], weights: npt.NDArray[Any]) -> float:
    """NaN for fewer than two samples."""
    if (count := int(np.count_nonzero(weights))) < 2:
        return math.nan
    influences = (values - np.average(values, weights=weights)) * (weights / weights.sum())
    return float(np.square(influences).sum()) * count / (count - 1)


def _difference(this: float | None, other: float | None, variance: float) -> Difference:
    if this is None or other is None:
        return Difference(this, other)
    difference, margin = this - other, _NORMAL_QUANTILE * math.sqrt(variance)
    if math.isnan(margin):
        return Difference(this, other, difference)
    return Difference(this, other, difference, difference - margin, difference + margin)
