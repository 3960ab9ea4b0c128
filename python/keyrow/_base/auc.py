"""The area under the ROC curve."""

from typing import Any

import numpy as np
import numpy.typing as npt


def exact_auc(scores: npt.NDArray[Any], labels: npt.NDArray[np.bool_]) -> float | None:
    """The chance that a click scores above a non-click, a tie counting half. `None` if one of the
    two never occurs."""
    clicks, others = np.sort(scores[labels]), np.sort(scores[~labels])
    if len(clicks) == 0 or len(others) == 0:
        return None
    below = int(np.searchsorted(others, clicks, "left").sum())
    not_above = int(np.searchsorted(others, clicks, "right").sum())
    return (below + not_above) / (2 * len(clicks) * len(others))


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
