"""The same interactions, however they are saved."""

import json
import random
from datetime import datetime, timedelta, timezone

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from keyrow._base.errors import UserError
from keyrow._readers.interactions.reading import read_pairs
from keyrow._readers.options import PairColumns, ReadOptions
from retrieval.interaction_logs import frame_of, planted, write_rows

pytestmark = pytest.mark.cpu_engine

PAIRS = planted(30, 80)
DRAW = random.Random(0)
MOMENTS = [datetime(2023, 11, 1) + timedelta(minutes=DRAW.randrange(200_000)) for _ in PAIRS]


def read(source, notices=None, *, options=None, **columns):
    source = source if isinstance(source, pa.Table) else [source]
    notice = (lambda _: None) if notices is None else notices.append
    return read_pairs(
        source, options or ReadOptions(), PairColumns(**columns), PairColumns(), notice
    )


def checksum(source, **arguments):
    return read(source, **arguments).interactions.checksum()


def timed(path, cells, **dialect):
    rows = [(*pair, cell) for pair, cell in zip(PAIRS, cells, strict=False)]
    return write_rows(path, rows, ("user", "item", "when"), **dialect)


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("UserID;Movie Id", "{};{}"),
        ("\ufeffitem_id\tuser_name\tuser_id", "{1}\tx\t{0}"),
        ("Purchases in March\n\ncustomer , SKU\r", " {} , {} \r\n,"),
        ("user_id:token item_id:token", "{} {}"),
        ('"","reviewerID","asin"', '"1","{}","{}"'),
    ],
)
def test_dialects_and_names(tmp_path, header, line):
    path = tmp_path / "log.txt"
    path.write_text("\n".join([header, *(line.format(*pair) for pair in reversed(PAIRS))]))
    assert checksum(path) == checksum(pa.table(frame_of(PAIRS)))


def test_formats(tmp_path):
    table = pa.table(frame_of(PAIRS))
    pq.write_table(table, tmp_path / "a.parquet")
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, table.to_pylist())))
    bare = write_rows(tmp_path / "bare.csv", [(u, f"i{i}") for u, i in PAIRS], None)
    assert checksum(tmp_path / "a.parquet") == checksum(tmp_path / "a.jsonl") == checksum(table)
    assert read(bare, user="column1", item="column2").rows == len(PAIRS)


def test_repeated_rows_are_weights(tmp_path):
    counts = [1 + i % 3 for i in range(len(PAIRS))]
    repeated = [pair for pair, count in zip(PAIRS, counts, strict=True) for _ in range(count)]
    weighted = timed(tmp_path / "a.csv", [f"{count},0" for count in counts], delimiter=";")
    assert checksum(weighted, weight="when") == checksum(pa.table(frame_of(repeated)))
    assert checksum(weighted) != checksum(weighted, weight="when")


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.000Z",
        "%Y/%m/%d %H:%M",
        "%d.%m.%Y %H:%M",
        "%d/%m/%Y %H:%M",
        "%-m/%-d/%Y %-I:%M %p",
        "%m/%d/%y %H:%M",
        "%d-%m-%y %H:%M",
        "%y-%m-%d %H:%M",
        "%d %b %Y, %H:%M",
        "%B %-d, %Y %I:%M:%S %p",
        "%a %b %d %H:%M:%S UTC %Y",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%Y%m%d %H:%M",
    ],
)
def test_dates_in_any_spelling(tmp_path, spelling):
    seconds = [moment.replace(tzinfo=timezone.utc).timestamp() for moment in MOMENTS]
    written = timed(tmp_path / "a.csv", [moment.strftime(spelling) for moment in MOMENTS])
    assert checksum(written, time="when") == checksum(
        timed(tmp_path / "b.csv", seconds), time="when"
    )


def test_zones_and_typed_times(tmp_path):
    moments = [moment.replace(tzinfo=timezone.utc) for moment in MOMENTS]
    local = [
        m.astimezone(timezone(timedelta(minutes=90 * (i % 9 - 4)))) for i, m in enumerate(moments)
    ]
    sources = [
        timed(tmp_path / "a.csv", [moment.timestamp() for moment in moments]),
        timed(tmp_path / "b.csv", [moment.isoformat() for moment in local]),
        timed(tmp_path / "c.csv", [moment.strftime("%d %b %Y %H:%M %z") for moment in local]),
        pa.table(frame_of(PAIRS) | {"when": pa.array(moments, pa.timestamp("ns", "UTC"))}),
        pa.table(frame_of(PAIRS) | {"when": MOMENTS}),
    ]
    assert len({checksum(source, time="when") for source in sources}) == 1


@pytest.mark.parametrize(
    ("cells", "column", "message"),
    [
        (["01/02/2024", "02/01/2024"], "time", "could have the day first or the month first"),
        (["15/01/24", "15/02/24", "15/01/25"], "time", "the day first or the year first"),
        (["23-12-02", "24-01-01"], "time", "the day first or the year first"),
        (["13/02/2024", "02/13/2024"], "time", "others with the month first"),
        (["2024-01-01", "17"], "time", "both dates and numbers"),
        (["2024-01-01", "soon"], "time", r"line 3, column 3 \(when\): 'soon' is neither"),
        (["2024-01-01", "2024-02-30"], "time", "'2024-02-30' is neither"),
        (["1", ""], "time", "line 3"),
        (["1", "-2"], "weight", "'-2' is not a weight"),
        (["1", "1,234"], "weight", "is ambiguous"),
        (["1", "4.00000E+11"], "item", "lost digits"),
    ],
)
def test_a_bad_or_ambiguous_cell_is_named(tmp_path, cells, column, message):
    with pytest.raises(UserError, match=message):
        read(timed(tmp_path / "a.csv", cells), **{column: "when"})


def test_bad_lines_are_refused_or_skipped(tmp_path):
    path = write_rows(tmp_path / "a.csv", [*PAIRS[:9], ("ann", ""), "abc", ("?", "x"), *PAIRS[9:]])
    with pytest.raises(UserError, match=r"line 11, column 2 \(item\).*--skip-bad-lines"):
        read(path)
    notices, options = [], ReadOptions(skip_bad_lines=True, missing=("?",))
    assert checksum(path, notices=notices, options=options) == checksum(pa.table(frame_of(PAIRS)))
    assert notices[0].startswith("Skipped 3 bad lines")
    with pytest.raises(UserError, match="there are no rows"):
        read(write_rows(tmp_path / "b.csv", []))
