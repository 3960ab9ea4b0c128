import gzip

import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics

from keyrow._base import _core
from keyrow._readers.criteo_generator import generate_criteo
from keyrow._runs import metrics

pytestmark = pytest.mark.cpu_engine


def test_the_generators_best_auc_is_that_of_its_true_odds(tmp_path):
    result = generate_criteo(tmp_path / "log.gz", 50_000, 3, lambda _: None)
    logits, labels = np.empty(50_000, np.float32), np.empty(50_000, np.uint8)
    text = _core.generate_criteo(3, 0, logits, labels)
    assert gzip.decompress((tmp_path / "log.gz").read_bytes()) == text
    rows = [line.split(b"\t") for line in text.splitlines()]
    assert [int(row[0]) for row in rows] == labels.tolist()
    assert result.best_auc == pytest.approx(sklearn_metrics.roc_auc_score(labels, logits), abs=1e-5)
    odds = 1 / (1 + np.exp(-logits))
    for part in (odds < 0.2, odds >= 0.2):  # The labels really follow those odds.
        assert labels[part].mean() == pytest.approx(odds[part].mean(), abs=2 / part.sum() ** 0.5)
    _, counts = np.unique([row[16] for row in rows], return_counts=True)
    assert counts.max() > 2000
    assert (counts == 1).sum() > 10_000


@pytest.mark.parametrize("levels", [2, 10, 10**6])
def test_metrics_match_scikit_learn(levels):
    generator = np.random.default_rng(levels)
    logits = (generator.integers(levels, size=3000) / levels * 8 - 4).astype(np.float32)
    odds = 1 / (1 + np.exp(-logits.astype(np.float64)))
    labels = generator.random(3000) < odds
    auc, loss = (
        sklearn_metrics.roc_auc_score(labels, logits),
        sklearn_metrics.log_loss(labels, odds),
    )
    assert metrics.exact_auc(logits, labels) == pytest.approx(auc, abs=1e-12)
    quality = metrics.quality_of(metrics.Scores(logits, labels.astype(np.float32)), False)
    assert quality.figures == pytest.approx({"auc": auc, "log_loss": loss}, abs=1e-12)
    assert metrics.exact_auc(logits, labels | True) is None
