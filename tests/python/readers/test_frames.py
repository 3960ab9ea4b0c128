"""A frame in memory is read like the same rows in a file."""

import math

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from keyrow._base.errors import UserError
from keyrow._readers.frames import as_table
from keyrow._readers.logs.formats import frame as frame_file
from keyrow._readers.logs.opening import open_log
from keyrow._readers.options import ReadOptions
from keyrow._readers.scoring_data import open_scoring
from keyrow._readers.splits import LogSplit
from logs import drawn, keys, write_log

pytestmark = pytest.mark.cpu_engine


def read(source, **options):
    reader = open_log(source, ReadOptions(**options))
    [batch] = LogSplit(reader, None).batches(10**6)
    arrays = batch.keys, batch.lengths, batch.labels, batch.dense
    return reader.columns, [None if array is None else array.tolist() for array in arrays]


def validate(frame):
    table = as_table(frame)
    open_scoring(table, open_log(table, ReadOptions()).columns, True, ReadOptions(), True, str)


def ids_of(frame):
    """Of its only column, as bags."""
    reader = open_log(as_table(frame), ReadOptions(sparse=("a",)), labelled=False)
    [batch] = LogSplit(reader, None).batches(100)
    return [bag.tolist() for bag in np.split(batch.keys, batch.lengths[0].cumsum())[:-1]]


COLUMNS = drawn(
    300,
    click=lambda draw: draw.randrange(2),
    user_id=lambda draw: draw.choice([None, *range(10**12, 10**12 + 30)]),
    colour=lambda draw: draw.choice([None, "red", "NA", "Zoë", "007"]),
    price=lambda draw: draw.choice([None, round(draw.random() * 50, 2)]),
    is_new=lambda draw: draw.random() < 0.5,
    tags=lambda draw: draw.sample("abcde", draw.randrange(4)),
)
FRAMES = {
    "dict": dict,
    "arrow": pa.table,
    "chunks": lambda c: pa.Table.from_batches(pa.table(c).to_batches(7)),
    "records": lambda c: pa.table(c).to_pylist(),
    "pandas": lambda c: pd.DataFrame(c, index=range(900, 600, -1)),
    "objects": lambda c: pd.DataFrame(c, dtype=object),
    "nullable": lambda c: pd.DataFrame(c).convert_dtypes(),
    "categories": lambda c: pd.DataFrame(c).astype({"colour": "category", "user_id": "category"}),
    "polars": pl.DataFrame,
    "series": lambda c: {name: pl.Series(cells) for name, cells in c.items()},
    "polars categories": lambda c: pl.DataFrame(c).cast({"colour": pl.Categorical}),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_a_frame_gives_the_roles_and_batches_of_its_csv_file(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(frame_file, "block_rows", lambda columns: 125)
    path = write_log(tmp_path / "log", COLUMNS | {"tags": list(map("|".join, COLUMNS["tags"]))})
    assert read(as_table(FRAMES[kind](COLUMNS))) == read(path)


@pytest.mark.parametrize(
    ("cells", "bags"),
    [
        ([1, "x", 2.5, None, math.nan, pd.NA, True], [[1], ["x"], [2.5], *[[""]] * 3, [True]]),
        ([2**70, 3], [[2**70], [3]]),
        ([["a", 1], "b", None, ("c",)], [["a", 1], ["b"], [], ["c"]]),
        ([{"c", "a", "b"}, set()], [["a", "b", "c"], []]),
        (pd.cut([1, 5], [0, 2, 9]), [["(0, 2]"], ["(2, 9]"]]),
        (pd.arrays.SparseArray([0, 4]), [[0], [4]]),
        (np.array([2**64 - 1, 5], np.uint64), [[2**64 - 1], [5]]),
        ([None, None], [[""], [""]]),
    ],
)
def test_awkward_columns_get_the_keys_of_their_text(cells, bags):
    column = pd.Series(cells, dtype=object) if isinstance(cells, list) else cells
    assert ids_of(pd.DataFrame({"a": column})) == ids_of({"a": cells}) == keys(*bags)


def test_columns_without_names_are_numbered_and_other_names_become_text():
    expected = {"x0": [1, 3], "x1": [2, 4]}
    for rows in ([[1, 2], (3, 4)], np.array([[1, 2], [3, 4]]), np.array([[1, 2], [3, 4]], object)):
        assert as_table(rows).to_pydict() == expected
    assert as_table(pd.DataFrame([[1, 2]], columns=[7, ("a", 1)])).column_names == ["7", "('a', 1)"]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        ({"a": [1, 2], "b": [1]}, "column 'b' has 1 rows, and 'a' has 2"),
        ({"a": "text"}, "column 'a' must be a sequence"),
        ([[1, 2], [3]], "row 2: has 1 cells"),
        ([1, 2], "row 1: must be a list of cells"),
        (np.zeros(3), r"has the shape \(3,\)"),
        ("log.csv", "not str"),
        (pl.Series([1]), "not Series"),
        (pd.Series([1]), "not Series"),
        ({"click": []}, "there are no rows"),
        ({"click": [0, 1, None], "a": list("abc")}, r"row 3, column 1 \(click\).*skip_bad_lines="),
        ({"click": ["ham", "spam"], "a": [1, 2]}, "as in positive='spam'"),
        ({"a": [1], "b": [2]}, "name one with label="),
    ],
)
def test_a_bad_frame_is_refused_in_the_words_of_python(frame, message):
    with pytest.raises((UserError, TypeError), match=f"^the frame.*{message}") as error:
        validate(frame)
    assert "--" not in str(error.value)


def test_a_frame_to_score_needs_every_feature_and_is_parsed_once(monkeypatch):
    table, blocks = as_table(COLUMNS), frame_file.FrameFile.blocks
    columns, passes = open_log(table, ReadOptions()).columns, []
    with pytest.raises(UserError, match=r"the frame: has no column 'price'\. It has click, user"):
        open_scoring(table.drop_columns("price"), columns, True, ReadOptions(), False, str)
    monkeypatch.setattr(frame_file.FrameFile, "blocks", lambda *a: passes.append(1) or blocks(*a))
    split = open_scoring(table.drop_columns("click"), columns, True, ReadOptions(), False, str)
    assert [len(batch.labels) for batch in split.batches(200)] == [200, 100]
    assert len(passes) == 1
