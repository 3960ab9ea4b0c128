"""The area under the ROC curve."""

from typing import Any

import numpy as np
import numpy.typing as npt


def exact_auc(
    scores: npt.NDArray[Any], labels: npt.NDArray[np.bool_], weights: npt.NDArray[Any] | None = None
) -> float | None:
    """The chance that a click scores above a non-click, a tie counting half. Samples are drawn in
    proportion to their weights. `None` if one of the two is never drawn."""
    if weights is not None:
        if not (weights[labels].any() and weights[~labels].any()):
            return None
        correct = concordances(scores, labels, weights)[labels]
        return float(np.average(correct, weights=weights[labels]))
    clicks, others = np.sort(scores[labels]), np.sort(scores[~labels])
    if len(clicks) == 0 or len(others) == 0:
        return None
    below = int(np.searchsorted(others, clicks, "left").sum())
    not_above = int(np.searchsorted(others, clicks, "right").sum())
    return (below + not_above) / (2 * len(clicks) * len(others))


def shares_within(
    groups: npt.NDArray[np.intp], weights: npt.NDArray[Any]
) -> npt.NDArray[np.float64]:
    """Each weight as a share of its group's. In a group without weight, all shares are 0."""
    totals = np.bincount(groups, weights)
    return np.asarray(weights / np.where(totals > 0, totals, 1)[groups])


def concordances(
    scores: npt.NDArray[Any],
    labels: npt.NDArray[np.bool_],
    weights: npt.NDArray[Any],
    groups: npt.NDArray[np.intp] | None = None,
) -> npt.NDArray[np.float64]:
    """For each sample, the weighted share of the other label's samples in its group against which
    it is ranked correctly, a tie counting half. Their weighted mean over either label is the AUC.
    They mean nothing in a group that lacks a label."""
    order = np.argsort(scores) if groups is None else np.lexsort((scores, groups))
    scores, labels = scores[order], labels[order]
    groups = np.zeros(len(order), np.intp) if groups is None else groups[order]
    # Shares keep the running sums small, so that a light group loses no digits to a heavy one.
    shares = shares_within(2 * groups + labels, weights[order])
    starts_group = np.append(True, groups[1:] != groups[:-1])
    starts_tie = starts_group | np.append(True, scores[1:] != scores[:-1])
    ties, is_first = starts_tie.cumsum() - 1, starts_group[starts_tie]

    def share_below(is_member: npt.NDArray[np.bool_]) -> npt.NDArray[np.float64]:
        tied = np.bincount(ties, shares * is_member)
        before = tied.cumsum() - tied
        return np.asarray((before - before[is_first][is_first.cumsum() - 1] + tied / 2)[ties])

    result = np.empty(len(order))
    result[order] = np.where(labels, share_below(~labels), 1 - share_below(labels))
    return result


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
