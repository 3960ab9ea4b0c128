"""The estimator for a label of two values."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from keyrow._api.estimators.classes import Classes
from keyrow._api.estimators.estimator import Estimator, FirstLabels
from keyrow._api.estimators.inputs import Array
from keyrow._api.estimators.parameters import checked
from keyrow._base import arguments
from keyrow._base.errors import UserError
from keyrow._base.public import public
from keyrow._readers.options import ReadOptions, Task
from keyrow._runs.metrics import probabilities


@public("keyrow")
@dataclass(kw_only=True, eq=False, repr=False)
class Classifier(Estimator):
    """Predicts one of two classes from columns of ids, lists of ids and numbers.

    It follows scikit-learn's conventions. Each argument is the option of `keyrow train` with its
    name, and `None` leaves the choice to the data. `dense`, `sparse`, `bags` and `ignore` name
    columns whose roles are not to be inferred; `columns_` has the result.
    """

    positive: Any = None
    threshold: float | None = None

    _TASK = Task.BINARY
    _estimator_type = "classifier"  # For scikit-learn before 1.6.

    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, classes: Any = None
    ) -> "Classifier":
        """Takes one pass over further rows, in time that does not grow with the model. The first
        call on a new estimator is a `fit` whose rows may lack one of the two `classes`."""
        if self._trained is None:
            self._fit(X, y, sample_weight, classes, expects_more_rows=True)
            return self
        if classes is not None and set(np.asarray(classes).tolist()) != set(self.classes_.tolist()):
            raise ValueError(f"classes: the model's are {self.classes_.tolist()}, not {classes!r}")
        self._learn(X, y, sample_weight)
        return self

    @property
    def classes_(self) -> Array:
        """The two labels in ascending order, which is that of `predict_proba`'s columns."""
        return np.sort(self._classes.values)

    def decision_function(self, X: Any) -> Array:
        """Each row's logit of `classes_[1]`."""
        logits = self._outputs(X).astype(np.float64)
        return logits if self._classes.is_ascending else -logits

    def predict_proba(self, X: Any) -> Array:
        """Each row's probabilities of the two `classes_`."""
        logits = self.decision_function(X)
        return np.stack([probabilities(-logits), probabilities(logits)], 1)

    def predict(self, X: Any) -> Array:
        """Each row's more probable class."""
        return np.asarray(self.classes_[(self.decision_function(X) > 0).astype(np.intp)])

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy, as for every classifier of scikit-learn."""
        labels, logits, weights = self._outcomes(X, y, sample_weight)
        predicted = logits > 0 if self._classes.is_ascending else logits >= 0
        return float(np.average(predicted == labels, weights=weights))

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        return replace(
            super().__sklearn_tags__(),
            estimator_type="classifier",
            classifier_tags=ClassifierTags(multi_class=False),
        )

    @property
    def _classes(self) -> Classes:
        return Classes.of(self._fitted.record)

    def _label_options(self) -> dict[str, Any]:
        threshold = self.threshold
        return {
            "positive": None if self.positive is None else str(self.positive),
            "threshold": threshold and arguments.real("Classifier", "threshold", threshold),
        }

    def _first_labels(self, labels: Array, classes: Any, may_be_alike: bool) -> FirstLabels:
        if (threshold := checked(ReadOptions(**self._label_options())).threshold) is not None:
            found = Classes(np.array([0, 1]), threshold)
        elif classes is None:
            found = Classes.found_in(labels, "y", self.positive, may_be_alike)
        elif len(named := np.asarray(classes).ravel()) < 2:
            raise UserError(f"classes: must be the two labels, not {classes!r}")
        else:
            found = Classes.found_in(named, "classes", self.positive, False)
        return FirstLabels(found.encoded(labels), found.noted_in)

    def _later_labels(self, labels: Array) -> Array:
        return self._classes.encoded(labels)
