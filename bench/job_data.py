"""The files of the whole-job benchmarks. Writing them is not timed."""

import gzip
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import compute

from bench.job_peers import JobData
from keyrow._readers.criteo_generator import generate_criteo

FOLDER = Path("build/bench-job")

_CRITEO_NUMBERS = [f"I{i}" for i in range(1, 14)]
_CRITEO = ["label", *_CRITEO_NUMBERS, *(f"C{i}" for i in range(1, 27))]
_ADULT_NUMBERS = ["age", "fnlwgt", "education_num", "capital_gain", "capital_loss", "hr_per_week"]


def new_folder(name: str) -> Path:
    shutil.rmtree(FOLDER / name, ignore_errors=True)
    (FOLDER / name).mkdir(parents=True)
    return FOLDER / name


def generated_log(name: str, rows: int) -> Path:
    generate_criteo(log := new_folder(name) / "log.tsv", rows, 0, lambda _: None)
    return log


def large() -> JobData:
    log = generated_log("large", 1_000_000)
    lines = log.read_text().splitlines()
    log.unlink()
    return _raw_criteo("large", lines)


def _criteo() -> JobData:
    return _raw_criteo("criteo", _lines("criteo/kaggle_merged.tsv.gz"))


def _avazu() -> JobData:
    """Without `id`, which is unique."""
    lines = [line.partition(",")[2] for line in _lines("avazu/train_head10k.csv.gz")]
    return _with_header("avazu", lines, "click", [])


def _movietweetings() -> JobData:
    """Without the timestamp."""
    lines = [line.rpartition(",")[0] for line in _lines("movietweetings/liked_100k.csv.gz")]
    return _with_header("movietweetings", lines, "liked", [])


def _adult() -> JobData:
    return _with_header("adult", _lines("adult/adult.csv.gz"), "income", _ADULT_NUMBERS, ">50K")


SAMPLES: dict[str, Callable[[], JobData]] = {
    "Criteo": _criteo,
    "Avazu": _avazu,
    "MovieTweetings": _movietweetings,
    "Adult": _adult,
}


def ratings() -> JobData:
    """In order of time, with only the user and the movie."""
    rows = [line.split("::") for line in _lines("movietweetings/ratings.dat.gz")]
    lines = [",".join(row[:3]) for row in sorted(rows, key=lambda row: int(row[3]))]
    return _with_header("ratings", ["user_id,movie_id,rating", *lines], "rating", [], None)


def _lines(sample: str) -> list[str]:
    with gzip.open(Path(os.environ["KEYROW_TEST_DATA"], sample), "rt") as file:
        return file.read().splitlines()


def _raw_criteo(name: str, lines: list[str]) -> JobData:
    return JobData(_split(name, [], lines), _CRITEO, "label", _CRITEO_NUMBERS, "1", "\t", False)


def _with_header(
    name: str, lines: list[str], label: str, numbers: list[str], positive: str | None = "1"
) -> JobData:
    return JobData(
        _split(name, lines[:1], lines[1:]), lines[0].split(","), label, numbers, positive
    )


def _split(name: str, header: list[str], lines: list[str]) -> str:
    """The last fifth is the test."""
    folder, cut = new_folder(name), len(lines) * 4 // 5
    for part, rows in (("train", lines[:cut]), ("test", lines[cut:])):
        (folder / part).write_text("\n".join([*header, *rows, ""]))
    return str(folder)


def write_for_vowpal_wabbit(data: JobData) -> None:
    """Each cell is one feature. A number x becomes its bucket, the whole part of log(1 + |x|)^2."""
    for part in ("train", "test"):
        table = data.read(part)
        labels = table[data.label].to_numpy()
        words = [pa.array(labels if data.positive is None else 2 * labels - 1).cast("string"), "|"]
        for i, name in enumerate(data.features):
            if name in data.numbers:
                numbers = table[name].to_numpy()
                buckets = np.sign(numbers) * np.floor(np.log1p(abs(numbers)) ** 2)
                cells = pa.array(buckets, from_pandas=True).cast("string").fill_null("")
            else:
                cells = compute.replace_substring_regex(table[name], "[ :|]", "_")
            words.append(compute.binary_join_element_wise(str(i), cells, "_"))
        lines = compute.binary_join_element_wise(*words, " ").to_pylist()
        Path(data.file(f"{part}.vw")).write_text("\n".join([*lines, ""]))


def uniform_log(name: str, rows: int, columns: int, files: int, bag_length: int) -> Path:
    """A folder of CSV files with so many rows each. A column has 52 ids, so the tables stay small.
    The label depends on the first id."""
    folder, draw = new_folder(name), np.random.default_rng(0)
    header = ",".join(["label", *(f"c{i}" for i in range(columns))]).encode() + b"\n"
    for number in range(files):
        ids = draw.integers(52, size=(rows, columns, bag_length), dtype=np.uint8)
        cells = np.stack(
            [ord("x") + ids // 26, ord("a") + ids % 26, np.full_like(ids, ord("|"))], -1
        )
        cells[:, :, -1, -1] = ord(",")
        cells[:, -1, -1, -1] = ord("\n")
        clicks = draw.random(rows) < (ids[:, 0, 0] + 1) / 80
        labels = np.stack([ord("0") + clicks, np.full(rows, ord(","))], 1).astype(np.uint8)
        text = np.hstack([labels, cells.reshape(rows, -1)]).tobytes()
        (folder / f"part-{number}.csv").write_bytes(header + text)
    return folder
