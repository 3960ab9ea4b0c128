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
