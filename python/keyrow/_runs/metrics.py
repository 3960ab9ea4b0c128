"""How good a model's scores are."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from keyrow._base.auc import exact_auc


@dataclass(frozen=True)
class Quality:
    auc: float | None
    log_loss: float

    def __str__(self) -> str:
        auc = "undefined" if self.auc is None else f"{self.auc:.4f}"
        return f"AUC {auc}, log-loss {self.log_loss:.4f}"


def quality_of(logits: npt.NDArray[Any], labels: npt.NDArray[np.bool_]) -> Quality:
    return Quality(exact_auc(logits, labels), log_loss(logits, labels))


def probabilities(logits: npt.NDArray[Any]) -> npt.NDArray[np.float64]:
    """In float64, so that logits that differ do not tie."""
    return np.asarray(np.exp(-np.logaddexp(0, -logits, dtype=np.float64)))


def roc_curve(
    logits: npt.NDArray[Any], labels: npt.NDArray[np.bool_]
) -> tuple[npt.NDArray[Any], npt.NDArray[Any]]:
    """The false and the true positive rates at up to 500 thresholds. Both labels must occur."""
    thresholds = np.append(np.sort(logits)[:: -(-len(logits) // 500)], np.inf)
    false, true = (
        1 - np.searchsorted(np.sort(own), thresholds) / len(own)
        for own in (logits[~labels], logits[labels])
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


class StreamingAuc:
    """The AUC of any number of logits in constant memory, to about six digits."""

    _BINS = 2**18
    _REACH = 16

    def __init__(self) -> None:
        self._counts = np.zeros((2, self._BINS), np.int64)

    def add(self, logits: npt.NDArray[Any], labels: npt.NDArray[Any]) -> None:
        places = (logits.astype(np.float64) + self._REACH) * (self._BINS / (2 * self._REACH))
        np.add.at(self._counts, (labels, places.clip(0, self._BINS - 1).astype(np.int64)), 1)

    def value(self) -> float | None:
        others, clicks = self._counts.astype(np.float64)
        pairs = others.sum() * clicks.sum()
        return float(clicks @ (others.cumsum() - others / 2) / pairs) if pairs else None
