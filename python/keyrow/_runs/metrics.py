"""Measures of a model's quality."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from keyrow._base.auc import exact_auc

TITLES = {
    "auc": "AUC",
    "log_loss": "log-loss",
    "rmse": "RMSE",
    "mae": "MAE",
    "group_auc": "group AUC",
    "group_rmse": "group RMSE",
}


@dataclass(frozen=True)
class Scores:
    outputs: npt.NDArray[np.float32]  # Logits, or the predictions of a regression.
    labels: npt.NDArray[np.float32]
    weights: npt.NDArray[np.float32] | None = None

    def __getitem__(self, samples: npt.NDArray[Any]) -> "Scores":
        weights = None if self.weights is None else self.weights[samples]
        return Scores(self.outputs[samples], self.labels[samples], weights)

    def has_weight(self) -> bool:
        """Whether any sample counts."""
        return len(self.labels) > 0 if self.weights is None else bool(self.weights.any())

    def weights_or_ones(self) -> npt.NDArray[np.float64]:
        return np.ones(len(self.labels)) if self.weights is None else self.weights.astype(float)

    def errors(self) -> npt.NDArray[np.float64]:
        """Of a regression."""
        return self.outputs.astype(np.float64) - self.labels

    def log_losses(self) -> npt.NDArray[np.float64]:
        wrong = np.where(self.labels != 0, -self.outputs, self.outputs)
        return np.asarray(np.logaddexp(0, wrong, dtype=np.float64))


@dataclass(frozen=True)
class Quality:
    """`auc` and `log_loss`, or for a regression `rmse` and `mae`. An undefined one is `None`."""

    figures: dict[str, float | None]

    def __str__(self) -> str:
        return ", ".join(f"{TITLES[name]} {shown(value)}" for name, value in self.figures.items())


def shown(figure: float | None, sign: str = "") -> str:
    """With four decimals, unless those would hide the figure of a regression on tiny labels."""
    if figure is None:
        return "undefined"
    return f"{figure:{sign}.2e}" if 0 < abs(figure) < 5e-5 else f"{figure:{sign}.4f}"


def quality_of(scores: Scores | None, is_regression: bool) -> Quality:
    """Without scores, or if all their weights are 0, every figure is undefined."""
    if scores is None or not scores.has_weight():
        return Quality(dict.fromkeys(("rmse", "mae") if is_regression else ("auc", "log_loss")))

    def mean(values: npt.NDArray[np.float64]) -> float:
        return float(np.average(values, weights=scores.weights))

    if is_regression:
        errors = scores.errors()
        return Quality({"rmse": math.sqrt(mean(errors**2)), "mae": mean(np.abs(errors))})
    auc = exact_auc(scores.outputs, scores.labels != 0, scores.weights)
    return Quality({"auc": auc, "log_loss": mean(scores.log_losses())})


def probabilities(logits: npt.NDArray[Any]) -> npt.NDArray[np.float64]:
    """The sigmoid of the logits, in float64 so that different logits do not tie."""
    return np.asarray(np.exp(-np.logaddexp(0, -logits, dtype=np.float64)))


def predictions(outputs: npt.NDArray[Any], is_regression: bool) -> npt.NDArray[np.float64]:
    """A model's outputs as estimates of the labels."""
    return outputs.astype(np.float64) if is_regression else probabilities(outputs)


def roc_curve(scores: Scores) -> tuple[npt.NDArray[Any], npt.NDArray[Any]]:
    """The false and the true positive rates at up to 500 thresholds. The AUC must be defined."""
    thresholds = np.unique(np.sort(scores.outputs)[:: -(-len(scores.outputs) // 500)])
    passed, weights = np.searchsorted(thresholds, scores.outputs, "right"), scores.weights_or_ones()
    false, true = (
        np.bincount(passed, weights * is_member).cumsum()
        for is_member in (scores.labels == 0, scores.labels != 0)
    )
    return 1 - false / false[-1], 1 - true / true[-1]


def calibration(scores: Scores, is_regression: bool) -> tuple[npt.NDArray[Any], npt.NDArray[Any]]:
    """The mean prediction and the mean label in each tenth of the samples' weight, by score. Some
    sample must have weight."""
    scores = scores[np.argsort(scores.outputs)]
    weights = scores.weights_or_ones()
    tenths = ((weights.cumsum() - weights / 2) * (10 / weights.sum())).astype(np.intp).clip(0, 9)
    totals = np.bincount(tenths, weights)
    predicted, observed = (
        np.bincount(tenths, weights * values)[totals > 0] / totals[totals > 0]
        for values in (predictions(scores.outputs, is_regression), scores.labels)
    )
    return predicted, observed
