"""The figures, against scikit-learn, pandas and plain loops."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import special, stats
from sklearn import metrics as sk

from keyrow._runs import metrics, picture
from keyrow._runs.comparison import compare
from keyrow._runs.group_metrics import group_quality
from keyrow._runs.metrics import Scores, quality_of

pytestmark = pytest.mark.cpu_engine


def drawn(seed, is_regression, is_weighted, rows=300):
    """Two models' scores, with ties, and weights of which some are 0."""
    draw = np.random.default_rng(seed)
    truth = draw.normal(size=rows)
    labels = truth + draw.normal(size=rows)
    labels = (labels if is_regression else labels > 0).astype(np.float32)
    weights = (draw.exponential(size=rows) * (draw.random(rows) > 0.1)).astype(np.float32)
    return [
        Scores(
            (truth + noise * draw.normal(size=rows)).round(1).astype(np.float32),
            labels,
            weights if is_weighted else None,
        )
        for noise in (0.3, 0.8)
    ]


def expected(scores, is_regression):
    labels, outputs = scores.labels.astype(float), scores.outputs.astype(float)
    weights = {"sample_weight": None if scores.weights is None else scores.weights.astype(float)}
    if is_regression:
        return {
            "rmse": sk.root_mean_squared_error(labels, outputs, **weights),
            "mae": sk.mean_absolute_error(labels, outputs, **weights),
        }
    return {
        "auc": sk.roc_auc_score(labels, outputs, **weights),
        "log_loss": sk.log_loss(labels, special.expit(outputs), **weights),
    }


kinds = pytest.mark.parametrize(
    ("is_regression", "is_weighted"), [(False, False), (False, True), (True, False), (True, True)]
)


@kinds
def test_figures_are_those_of_scikit_learn(is_regression, is_weighted):
    for seed in range(3):
        scores, _ = drawn(seed, is_regression, is_weighted)
        figures = quality_of(scores, is_regression).figures
        assert figures == pytest.approx(expected(scores, is_regression), rel=1e-12)


def test_samples_without_weight_define_no_figure():
    outputs, labels = np.float32([1, 2, 3]), np.float32([0, 1, 0])
    assert quality_of(Scores(outputs, labels, 1 - labels), False).figures["auc"] is None
    nothing = Scores(outputs, labels, 0 * labels)
    assert quality_of(nothing, True).figures == {"rmse": None, "mae": None}
    assert compare(nothing, nothing, np.arange(3), False)["group_auc"].difference is None


@kinds
def test_each_groups_figure_is_that_of_its_samples(is_regression, is_weighted):
    scores, _ = drawn(0, is_regression, is_weighted, 120)
    groups = np.random.default_rng(1).integers(-1, 25, 120)
    if is_weighted:  # A light group must lose nothing to a heavy one.
        scores.weights[:] *= np.where(groups % 2, 1e-12, 1e12)
    values, totals = [], []
    for group, rows in pd.Series(groups).groupby(groups).indices.items():
        part = scores[rows]
        weights = part.weights_or_ones()
        if group >= 0 and len(set(part.labels[weights > 0])) > (not is_regression):
            values.append(next(iter(expected(part, is_regression).values())))
            totals.append(weights.sum())
    found = group_quality(scores, groups, is_regression)
    assert found.values == pytest.approx(values, abs=1e-12)
    assert found.mean() == pytest.approx(np.mean(values))
    assert found.mean(weighted=True) == pytest.approx(np.average(values, weights=totals))


def test_the_intervals_are_delongs_and_those_of_a_paired_test():
    this, other = drawn(0, False, False)
    clicks, groups = this.labels == 1, np.arange(300) // 20
    wins = [
        np.sign(scores.outputs[clicks, None] - scores.outputs[~clicks]).astype(float) / 2 + 0.5
        for scores in (this, other)
    ]
    covariance = sum(
        np.cov([pairs.mean(axis) for pairs in wins]) / wins[0].shape[1 - axis] for axis in (0, 1)
    )
    by_group = [
        [sk.roc_auc_score(clicks[groups == g], s.outputs[groups == g]) for g in range(15)]
        for s in (this, other)
    ]
    losses = [-stats.bernoulli.logpmf(clicks, special.expit(s.outputs)) for s in (this, other)]
    found = compare(this, other, groups, False)
    for name, difference, error in (
        ("auc", np.mean(wins[0] - wins[1]), np.sqrt([1, -1] @ covariance @ [1, -1])),
        ("log_loss", np.mean(np.subtract(*losses)), stats.sem(np.subtract(*losses))),
        ("group_auc", np.mean(np.subtract(*by_group)), stats.sem(np.subtract(*by_group))),
    ):
        interval = stats.norm.interval(0.95, difference, error)
        assert (found[name].low, found[name].high) == pytest.approx(interval, rel=1e-4)


@kinds
def test_the_intervals_are_as_wide_as_a_paired_bootstraps(is_regression, is_weighted):
    pair, differences = drawn(0, is_regression, is_weighted, 500), []
    for rows in np.random.default_rng(0).integers(0, 500, (400, 500)):
        this, other = (quality_of(s[rows], is_regression).figures.values() for s in pair)
        differences.append(np.subtract([*this], [*other]))
    widths = [figure.high - figure.low for figure in compare(*pair, None, is_regression).values()]
    assert widths == pytest.approx(2 * 1.96 * np.std(differences, 0), rel=0.12)


def test_a_weight_counts_in_the_curves_as_copies_of_the_sample_would():
    scores, _ = drawn(0, False, False, 100)
    counts = np.random.default_rng(0).integers(1, 4, 100)
    weighted = Scores(scores.outputs, scores.labels, counts.astype(np.float32))
    rates = sk.roc_curve(
        scores.labels, scores.outputs, sample_weight=counts, drop_intermediate=False
    )
    assert np.allclose(metrics.roc_curve(weighted), np.flip(rates[:2], 1))
    steps = Scores(np.float32(range(20)), np.float32([0, 4] * 10), np.float32([3, 1] * 10))
    assert np.allclose(metrics.calibration(steps, True), [np.arange(0, 20, 2) + 0.25, [1] * 10])


@pytest.mark.parametrize(
    ("is_regression", "is_tested", "titles"),
    [
        (False, True, ["Learning", "ROC,", "Calibration,", "Table"]),
        (True, True, ["Learning", "Errors,", "Calibration,", "Table"]),
        (True, False, ["Learning", "Table"]),
    ],
)
def test_the_picture_has_the_panels_that_apply(
    tmp_path, monkeypatch, is_regression, is_tested, titles
):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    scores = drawn(0, is_regression, True)[0] if is_tested else None
    lines = [{"rows": 9, "loss": 4, "keys": {}}]
    picture.draw(tmp_path / "p.png", lines, scores, quality_of(scores, is_regression))
    assert [axes.get_title().split()[0] for axes in figures[0].axes] == titles
    assert list(figures[0].axes[0].lines[0].get_ydata()) == [2 if is_regression else 4]
