"""A model's quality within groups of samples, such as those of one user."""

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from keyrow._base.auc import concordances, shares_within
from keyrow._runs.metrics import Scores

Groups = npt.NDArray[np.intp]  # Each sample's group, counted from 0, or -1 if it is in none.


@dataclass(frozen=True)
class GroupQuality:
    """The AUC, or for a regression the RMSE, of each group in which it is defined."""

    name: str  # Of the mean: `group_auc` or `group_rmse`.
    values: npt.NDArray[np.float64]
    weights: npt.NDArray[np.float64]  # Each of those groups' samples, or their total weight.

    def mean(self, weighted: bool = False) -> float | None:
        if len(self.values) == 0:
            return None
        return float(np.average(self.values, weights=self.weights if weighted else None))


def group_quality(scores: Scores, groups: Groups, is_regression: bool) -> GroupQuality:
    name = "group_rmse" if is_regression else "group_auc"
    scores, groups = scores[groups >= 0], groups[groups >= 0]
    if len(groups) == 0:
        return GroupQuality(name, np.empty(0), np.empty(0))
    weights = scores.weights_or_ones()
    totals = np.bincount(groups, weights).astype(np.float64)
    if is_regression:
        values = np.sqrt(np.bincount(groups, shares_within(groups, weights) * scores.errors() ** 2))
        is_defined = totals > 0
    else:
        clicks = scores.labels != 0
        correct = concordances(scores.outputs, clicks, weights, groups)
        values = np.bincount(groups, shares_within(groups, weights * clicks) * correct)
        is_defined = np.all([np.bincount(groups, weights * side) for side in (clicks, ~clicks)], 0)
    return GroupQuality(name, values[is_defined], totals[is_defined])
