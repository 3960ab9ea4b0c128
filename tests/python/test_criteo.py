import gzip
import math
import random

import numpy as np
import pytest
import torch
from sklearn import metrics as sklearn_metrics

import keyrow as kr
from helpers import run_python
from keyrow._errors import UserError
from keyrow._generate import generate_criteo
from keyrow._train import metrics
from keyrow.data import _text_blocks
from keyrow.data._criteo import CriteoLog

pytestmark = pytest.mark.cpu_engine

IDS = ["", "12345e10", "00012345", "12345", "68fd1e64", '"quoted', "NA", "18446744073709551615"]


@pytest.fixture
def cells():
    choose = random.Random(0).choice
    return [
        [choose("01")]
        + [choose(["", "0", "-2", "7", "5.0", "1e3"]) for _ in range(13)]
        + [choose(IDS) for _ in range(26)]
        for _ in range(100)
    ]


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(_text_blocks, "BLOCK_BYTES", 1000)


def text_of(cells):
    return "".join("\t".join(row) + "\n" for row in cells).encode()


def read(paths, rows=None, batch_size=7):
    log = CriteoLog(paths)
    return list(log.batches(rows or range(log.rows), batch_size))


def assert_holds(batches, cells):
    numbers = [[float(cell or 0) for cell in row[1:14]] for row in cells]
    dense = [[math.copysign(math.log1p(abs(x)), x) for x in row] for row in numbers]
    assert torch.cat([b.labels for b in batches]).tolist() == [int(row[0]) for row in cells]
    torch.testing.assert_close(torch.cat([b.dense_features for b in batches]), torch.tensor(dense))
    for column in range(26):
        keys = torch.cat([b.sparse_features[f"C{column + 1}"].values() for b in batches])
        assert torch.equal(keys, kr.hash_keys([row[14 + column] for row in cells]))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text,
        gzip.compress,
        lambda text: gzip.compress(text[:999]) + gzip.compress(text[999:]),
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"\n", b"\n\n\r\n"),
        lambda text: b"\n" * 3000 + text.removesuffix(b"\n"),
        lambda text: b"\xef\xbb\xbf" + text,
    ],
)
def test_a_log_reads_the_same_however_it_was_saved(tmp_path, cells, save):
    (tmp_path / "log").write_bytes(save(text_of(cells)))
    batches = read([tmp_path / "log"])
    assert [len(batch.labels) for batch in batches] == [7] * 14 + [2]
    assert_holds(batches, cells)


@pytest.mark.parametrize("rows", [range(1), range(30, 31), range(13, 77), range(99, 100)])
@pytest.mark.parametrize("batch_size", [1, 1000])
def test_a_range_of_rows_across_files(tmp_path, cells, rows, batch_size):
    paths = [tmp_path / name for name in "abc"]
    for path, part in zip(paths, (cells[:30], [], cells[30:]), strict=True):
        path.write_bytes(text_of(part))
    assert_holds(read(paths, rows, batch_size), cells[rows.start : rows.stop])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda row: row[:-3], "line 62, column 38: expected 40 .* found 37"),
        (lambda row: [*row, "x"], "line 62, column 41: expected 40 .* found 41"),
        (lambda row: ["-1", *row[1:]], r"line 62, column 1 \(label\): '-1' is not a label"),
        (lambda row: ["", *row[1:]], r"line 62, column 1 \(label\): '' is not a label"),
        (lambda row: [*row[:3], "abc", *row[4:]], r"line 62, column 4 \(I3\): 'abc' is neither"),
        (lambda row: [*row[:13], "inf", *row[14:]], r"line 62, column 14 \(I13\): 'inf'"),
        (lambda row: [*row[:20], "a\rb", *row[21:]], "line 62, column 21: .* carriage return"),
        (lambda row: ["x" * 5000], "line 62: there is no line feed"),
    ],
)
def test_a_broken_line_is_named(tmp_path, cells, damage, message):
    cells[60] = damage(cells[60])
    (tmp_path / "log.tsv").write_bytes(text_of(cells[:59]) + b"\n" + text_of(cells[59:]))
    with pytest.raises(UserError, match=f"log.tsv, {message}"):
        read([tmp_path / "log.tsv"])


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda text: b"", "no rows"),
        (lambda text: gzip.compress(text)[:-200], "damaged or cut short"),
        (lambda text: text.decode().encode("utf-16"), "UTF-16"),
        (lambda text: text.replace(b"\t", b","), "found 1. A raw Criteo line"),
        (lambda text: text[2:], "seems to have no labels"),
        (lambda text: b"label" + b"\tI" * 39 + b"\n" + text, "with no header"),
    ],
)
def test_a_file_of_another_kind_is_named(tmp_path, cells, save, message):
    (tmp_path / "log").write_bytes(save(text_of(cells)))
    with pytest.raises(UserError, match=message):
        read([tmp_path / "log"])


@pytest.mark.parametrize("rows", [2, 80])
def test_the_click_rate_knows_nothing_of_later_rows(tmp_path, cells, rows):
    labelled = [["01"[i >= rows], *row[1:]] for i, row in enumerate(cells)]
    (tmp_path / "log").write_bytes(text_of(labelled))
    assert CriteoLog([tmp_path / "log"]).click_rate(rows) <= 0.5 / (rows / 2 + 1)


def test_a_bad_label_is_found_in_the_first_pass(tmp_path, cells):
    cells[99][0] = "2"
    (tmp_path / "log").write_bytes(text_of(cells))
    with pytest.raises(UserError, match="line 100, column 1"):
        CriteoLog([tmp_path / "log"])


def test_memory_does_not_follow_the_size_of_the_log(tmp_path):
    generate_criteo(tmp_path / "part", 20_000, 0, lambda _: None)
    (tmp_path / "log").write_bytes(gzip.compress((tmp_path / "part").read_bytes(), 1) * 50)
    code = """
        import pathlib, re, sys
        from keyrow.data._criteo import CriteoLog
        for name in sys.argv[1:]:
            log = CriteoLog([pathlib.Path(name)])
            rows = sum(len(batch.labels) for batch in log.batches(range(log.rows), 4096))
            print(rows, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
    """
    few, small, many, large = map(
        int, run_python(code, tmp_path / "part", tmp_path / "log").split()
    )
    assert (few, many) == (20_000, 1_000_000)
    assert large - small < 80 * 1024  # In kB. The log is 270 MB.


def test_the_generators_best_auc_is_that_of_its_true_odds(tmp_path):
    result = generate_criteo(tmp_path / "log.gz", 50_000, 3, lambda _: None)
    logits, labels = np.empty(50_000, np.float32), np.empty(50_000, np.uint8)
    text = kr._core.generate_criteo(3, 0, logits, labels)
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
    assert metrics.log_loss(logits, labels) == pytest.approx(loss, abs=1e-12)
    assert metrics.exact_auc(logits, labels | True) is None
