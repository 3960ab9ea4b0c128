"""The estimator for a label that is a number."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from keyrow._api.estimators.estimator import Estimator, FirstLabels
from keyrow._api.estimators.inputs import Array, amounts
from keyrow._base.public import public
from keyrow._readers.options import Task


@public("keyrow")
@dataclass(kw_only=True, eq=False, repr=False)
class Regressor(Estimator):
    """Predicts a number from columns of ids, lists of ids and numbers, by least squares.

    It follows scikit-learn's conventions. Each argument is the option of `keyrow train` with its
    name, and `None` leaves the choice to the data. `dense`, `sparse`, `bags` and `ignore` name
    columns whose roles are not to be inferred; `columns_` has the result.
    """

    _TASK = Task.REGRESSION
    _estimator_type = "regressor"  # For scikit-learn before 1.6.

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> "Regressor":
        """Takes one pass over further rows, in time that does not grow with the model. The first
        call on a new estimator is a `fit` whose labels may all be the same."""
        if self._trained is None:
            self._fit(X, y, sample_weight, None, expects_more_rows=True)
        else:
            self._learn(X, y, sample_weight)
        return self

    def predict(self, X: Any) -> Array:
        return self._outputs(X).astype(np.float64)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R², as for every regressor of scikit-learn."""
        labels, predictions, weights = self._outcomes(X, y, sample_weight)
        error = np.average((labels - predictions) ** 2, weights=weights)
        variance = np.average((labels - np.average(labels, weights=weights)) ** 2, weights=weights)
        return float(1 - error / variance if variance else error == 0)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags

        tags = super().__sklearn_tags__()
        return replace(tags, estimator_type="regressor", regressor_tags=RegressorTags())

    def _first_labels(self, labels: Array, classes: Any, may_be_alike: bool) -> FirstLabels:
        return FirstLabels(self._later_labels(labels), lambda record: record)

    def _later_labels(self, labels: Array) -> Array:
        return amounts(labels, "y")
