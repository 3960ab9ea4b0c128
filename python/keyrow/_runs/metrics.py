"""Measures of a model's quality."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from keyrow._base.auc import exact_auc

_TITLES = {"auc": "AUC", "log_loss": "log-loss", "rmse": "RMSE", "mae": "MAE"}


@dataclass(frozen=True)
class Scores:
    outputs: npt.NDArray[np.float32]  # Logits, or the predictions of a regression.
    labels: npt.NDArray[np.float32]
    weights: npt.NDArray[np.float32] | None = None


@dataclass(frozen=True)
class Quality:
    """`auc` and `log_loss`, or for a regression `rmse` and `mae`. An undefined one is `None`."""

    figures: dict[str, float | None]

    def __str__(self) -> str:
        return ", ".join(
            f"{_TITLES[name]} {'undefined' if value is None else f'{value:.4f}'}"
            for name, value in self.figures.items()
        )


def quality_of(scores: Scores | None, is_regression: bool) -> Quality:
    """Without scores, every figure is undefined."""
    if scores is None:
        return Quality(dict.fromkeys(("rmse", "mae") if is_regression else ("auc", "log_loss")))
    if is_regression:
        errors = scores.outputs.astype(np.float64) - scores.labels
        return Quality(
            {"rmse": float(np.sqrt(np.mean(errors**2))), "mae": float(np.abs(errors).mean())}
        )
    clicks = scores.labels != 0
    return Quality(
        {"auc": exact_auc(scores.outputs, clicks), "log_loss": log_loss(scores.outputs, clicks)}
    )


def probabilities(logits: npt.NDArray[Any]) -> npt.NDArray[np.float64]:
    """The sigmoid of the logits, in float64 so that different logits do not tie."""
    return np.asarray(np.exp(-np.logaddexp(0, -logits, dtype=np.float64)))


def roc_curve(
    logits: npt.NDArray[Any], labels: npt.NDArray[np.bool_]
) -> tuple[npt.NDArray[Any], npt.NDArray[Any]]:
    """The false and the true positive rates at up to 500 thresholds. Both labels must occur."""
    thresholds = np.append(np.sort(logits)[:: -(-len(logits) // 500)], np.inf)
    false, true = (
        1 - np.searchsorted(np.sort(group), thresholds) / len(group)
        for group in (logits[~labels], logits[labels])
    )
    return false, true


def calibration(
    logits: npt.NDArray[Any], labels: npt.NDArray[np.bool_]
) -> tuple[npt.NDArray[Any], npt.NDArray[Any]]:
    """The predicted and the observed click rate in each tenth of the rows, by score."""
    tenths = np.array_split(np.argsort(logits), min(10, len(logits)))
    predicted = [probabilities(logits[rows]).mean() for rows in tenths]
    return np.array(predicted), np.array([labels[rows].mean() for rows in tenths])


def log_loss(logits: npt.NDArray[Any], labels: npt.NDArray[np.bool_]) -> float:
    return float(np.logaddexp(0, np.where(labels, -logits, logits), dtype=np.float64).mean())
