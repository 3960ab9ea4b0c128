"""`predict --keep` writes the data's cells as they came, each beside its own score."""

import csv
import datetime
import decimal
import gzip
import json

import pyarrow as pa
import pytest
from pyarrow import parquet

from keyrow._readers.logs.formats import text_stream
from logs import planted, write_log

pytestmark = pytest.mark.cpu_engine

TEXTS = [
    "007",
    " 1.50 ",
    "",
    "a,b",
    'say "x"',
    "two\nlines",
    "tab\t",
    "back\\",
    "北京",
    "NA",
    "\x01",
]
FORMULAS = ["=1+1", "+f(x)", "-a|b", "@x!y", "-\n("]
HARMLESS = ["-5", "+49 30", "@name", "a=b(", " =1"]


@pytest.fixture
def predict(keyrow, tmp_path, no_picture):
    log = write_log(tmp_path / "train.csv", planted(60))
    assert keyrow("train", log, "--epochs", 1, "--out", tmp_path / "run")[0] == 0

    def predict(data, name, *flags, status=0):
        result = keyrow("predict", tmp_path / "run", data, "-o", tmp_path / name, *flags)
        assert result[0] == status, result[2]
        predict.errors = result[2]
        return None if status else read(tmp_path / name)

    return predict


def read(path):
    """The columns of a file of scores."""
    if path.suffix == ".parquet":
        return parquet.read_table(path).to_pydict()
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", newline="") as file:
        if ".jsonl" in path.suffixes:
            rows = list(map(json.loads, file))
        else:
            rows = list(csv.DictReader(file, delimiter="\t" if ".tsv" in path.suffixes else ","))
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    scores = [None if score in ("", None) else float(score) for score in columns["probability"]]
    return columns | {"probability": scores}


def test_text_stays_as_written_in_every_format(predict, tmp_path):
    columns = planted(len(TEXTS)) | {"My Note": TEXTS}
    log = write_log(tmp_path / "log.csv", columns)
    expected = {"My Note": TEXTS, "user": columns["user"], **predict(log, "plain.csv")}
    for name in ("s.csv", "s.tsv.gz", "s.jsonl", "s.parquet"):
        found = predict(log, name, "--keep", "my_note,USER", "--keep", "user")
        assert list(found.items()) == list(expected.items()), name
        assert "apostrophe" not in predict.errors


def test_only_csv_disarms_formulas(predict, tmp_path):
    cells = FORMULAS + HARMLESS
    log = write_log(tmp_path / "log.csv", planted(len(cells)) | {"=x": cells})
    found = predict(log, "s.csv", "--keep", "=x")
    assert found["'=x"] == [f"'{cell}" for cell in FORMULAS] + HARMLESS
    assert "apostrophe before 6 cells" in predict.errors
    for name in ("s.jsonl", "s.parquet"):
        assert predict(log, name, "--keep", "=x")["=x"] == cells


def test_parquet_keeps_its_types(predict, tmp_path):
    kept = {
        "big": pa.array([2**64 - 1, None], pa.uint64()),
        "real": pa.array([0.1, float("inf")], pa.float32()),
        "flag": [True, None],
        "day": [datetime.date(2024, 1, 2), None],
        "money": [decimal.Decimal("1.50"), None],
        "kind": pa.array(["a", None]).dictionary_encode(),
        "tags": [["x", 'y"', None], None],
        "more": [{"a": [1], "b": "c"}, None],
        "pairs": pa.array([[(1, "a")], []], pa.map_(pa.int8(), pa.string())),
        "bytes": [b"\xff", b""],
        "nothing": [None, None],
    }
    parquet.write_table(pa.table(planted(2) | kept), log := tmp_path / "log.parquet")
    flags = "--keep", ",".join(kept)
    predict(log, "s.parquet", *flags)
    written = parquet.read_table(tmp_path / "s.parquet", columns=list(kept))
    assert written.equals(parquet.read_table(log, columns=list(kept)))
    expected = pa.table(kept).to_pydict() | {
        "real": [0.1, "inf"],
        "day": ["2024-01-02", None],
        "money": [1.5, None],
        "pairs": [[{"key": 1, "value": "a"}], []],
        "bytes": ["\\xff", ""],
    }
    assert predict(log, "s.jsonl", *flags).items() >= expected.items()
    found = predict(log, "s.csv", *flags)
    assert (found["big"], found["money"]) == ([str(2**64 - 1), ""], ["1.50", ""])
    assert json.loads(found["tags"][0]) == kept["tags"][0]


def test_json_keeps_each_values_type(predict, tmp_path):
    cells = [7, "7", 2**70, 1.5, True, "true", None, "", '"', [1, "a", {"b": None}]]
    lines = [json.dumps({"user": "u1", "price": 1, "x": cell}) for cell in cells]
    (log := tmp_path / "log.jsonl").write_text("\n".join(lines))
    assert repr(predict(log, "s.jsonl", "--keep", "x")["x"]) == repr(cells)
    texts = [cell if isinstance(cell, str | None) else json.dumps(cell) for cell in cells]
    assert predict(log, "s.parquet", "--keep", "x")["x"] == texts


def test_files_of_several_formats_and_their_folders_give_text(predict, tmp_path):
    (folder := tmp_path / "year=07" / "logs").mkdir(parents=True)
    (folder / "a.csv").write_text("n::user::price\n01::u1::1\n")
    (folder / "b.csv").write_text("user::price::n\nu1::1:: 02\n")
    parquet.write_table(pa.table(planted(1) | {"n": [3]}), folder / "c.parquet")
    found = predict(folder, "s.parquet", "--keep", "n,year")
    assert (found["n"], found["year"]) == (["01", " 02", "3"], ["07"] * 3)


def test_cells_stay_beside_their_scores_when_lines_are_skipped(predict, tmp_path, monkeypatch):
    monkeypatch.setattr(text_stream, "BLOCK_BYTES", 5000)
    log = write_log(tmp_path / "log.csv", planted(4200) | {"n": range(4200)})
    expected, lines = predict(log, "s.parquet", "--keep", "n"), log.read_text().splitlines()
    for row in (0, 1, 2049, 2050, 3000, 4198, 4199):
        lines[row + 1] = f"1,u1,cheap,{row}" if row % 2 else "1,u1"
        expected["n"][row], expected["probability"][row] = str(row) if row % 2 else None, None
    log.write_text("\n".join(lines))
    assert predict(log, "s.jsonl", "--keep", "n", "--skip-bad-lines") == expected


def test_what_cannot_be_kept_is_refused_before_anything_is_written(predict, keyrow, tmp_path):
    log = write_log(tmp_path / "log.csv", planted(9) | {"Probability": [0.5] * 9})
    keyrow("convert", tmp_path / "train.csv", "--out", tmp_path / "set")
    for data, name, message in (
        (log, "nope", "has no column 'nope'"),
        (log, "probability", "the scores' column is named probability too"),
        (tmp_path / "set", "user", "split-binary"),
    ):
        predict(data, "s.csv", "--keep", name, status=2)
        assert message in predict.errors
        assert not (tmp_path / "s.csv").exists()
