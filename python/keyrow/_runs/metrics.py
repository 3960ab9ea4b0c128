"""Measures of a model's quality."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from keyrow._base.auc import exact_auc


@dataclass(frozen=True)
class Scores:
    logits: npt.NDArray[np.float32]
    labels: npt.NDArray[np.bool_]


@dataclass(frozen=True)
class Quality:
    auc: float | None
    log_loss: float

    def __str__(self) -> str:
        auc = "undefined" if self.auc is None else f"{self.auc:.4f}"
        return f"AUC {auc}, log-loss {self.log_loss:.4f}"


def quality_of(scores: Scores) -> Quality:
    return Quality(exact_auc(scores.logits, scores.labels), log_loss(scores.logits, scores.labels))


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
