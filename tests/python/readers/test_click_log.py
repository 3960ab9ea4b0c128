import bz2
import csv
import gzip
import io
import json
import lzma
import math
import pickle
import random
import uuid
from itertools import islice

import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet
from torch.testing import assert_close

import keyrow as kr
from helpers import figures, run_python
from keyrow._readers.criteo_generator import generate_criteo
from keyrow._readers.logs import reader
from keyrow._readers.logs.formats import log_file, text_stream
from keyrow.data import ClickLog, Columns

pytestmark = pytest.mark.cpu_engine

IDS = [
    "",
    "12345e10",
    "00012345",
    "12345",
    "Zoë €",
    'a "b", c;',
    "x\ny",
    str(2**63),
    str(2**63 + 1),
]
NAMES = ["click", "price", "user", "tags"]
COLUMNS = Columns("click", ["price"], ["user", "tags"], ["tags"])


@pytest.fixture
def cells():
    choose = random.Random(0).choice
    numbers, bags = ["", "0", "-2", "7.25", "5.0", "1234.5", "1e3"], ["", "a", "a|b|7", "7|7"]
    return [[choose("01"), choose(numbers), choose(IDS), choose(bags)] for _ in range(100)]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(text_stream, "BLOCK_BYTES", 200)
    monkeypatch.setattr(reader, "ROWS_BETWEEN_SEEK_POINTS", 10)


def text_of(rows, names=NAMES, **dialect):
    csv.writer(text := io.StringIO(), **{"lineterminator": "\n", **dialect}).writerows(
        [names, *rows] if names else rows
    )
    return text.getvalue()


def as_parquet(rows, **options):
    click, price, user, tags = zip(*rows, strict=True)
    columns = [
        [cell == "1" for cell in click],
        [float(cell) if cell else None for cell in price],
        pa.array([cell or None for cell in user]).dictionary_encode(),
        [cell.split("|") if cell else None for cell in tags],
    ]
    parquet.write_table(pa.table(columns, NAMES), file := io.BytesIO(), **options)
    return file.getvalue()


def as_json_lines(rows):
    records = (
        {"click": click == "1", "price": float(price) if price else None, "user": user}
        | ({"tags": tags.split("|")} if tags else {})
        for click, price, user, tags in rows
    )
    return "".join(json.dumps(record) + "\r\n" for record in records).encode()


def rows_in(batches):
    rows = []
    for batch in batches:
        bags = [
            [bag.tolist() for bag in own.to_dense()]
            for own in batch.sparse_features.to_dict().values()
        ]
        numbers = [[round(x, 4) for x in row] for row in batch.dense_features.tolist()]
        rows += zip(batch.labels.tolist(), numbers, *bags, strict=True)
    return rows


def expected(rows):
    def scaled(cell):
        return round(math.copysign(math.log1p(abs(x := float(cell or 0))), x), 4)

    return [
        (
            int(click),
            [scaled(price)],
            kr.hash_keys([user]).tolist(),
            kr.hash_keys(tags.split("|") if tags else []).tolist(),
        )
        for click, price, user, tags in rows
    ]


def changed(rows, column, change):
    return [[change(cell) if i == column else cell for i, cell in enumerate(row)] for row in rows]


def german(cell):
    return cell.replace(".", ",").replace("1234", "1.234")


WAYS = {
    "plain": lambda rows: text_of(rows).encode(),
    "gzip": lambda rows: (
        gzip.compress(text_of(rows).encode()[:999]) + gzip.compress(text_of(rows).encode()[999:])
    ),
    "zstd": lambda rows: pa.compress(text_of(rows).encode(), "zstd", asbytes=True),
    "parquet": lambda rows: as_parquet(rows, row_group_size=30),
    "tabs": lambda rows: text_of(rows, delimiter="\t").encode(),
    "bars": lambda rows: text_of(rows, delimiter="|").encode(),
    "decimal commas": lambda rows: text_of(changed(rows, 1, german), delimiter=";").encode(),
    "quoted decimal commas": lambda rows: text_of(changed(rows, 1, german)).encode(),
    "thousands": lambda rows: text_of(
        changed(rows, 1, lambda c: c.replace("1234", "1,234"))
    ).encode(),
    "all quoted": lambda rows: text_of(rows, quoting=csv.QUOTE_ALL).encode(),
    "crlf": lambda rows: text_of(rows, lineterminator="\r\n").encode(),
    "cr": lambda rows: text_of(rows, lineterminator="\r", quoting=csv.QUOTE_ALL).encode(),
    "byte-order mark": lambda rows: text_of(rows).encode("utf-8-sig"),
    "utf-16": lambda rows: text_of(rows).encode("utf-16"),
    "utf-16 unmarked": lambda rows: text_of(rows).encode("utf-16-be"),
    "utf-32": lambda rows: text_of(rows).encode("utf-32"),
    "bzip2": lambda rows: bz2.compress(text_of(rows).encode("utf-16"), 1),
    "xz": lambda rows: lzma.compress(text_of(rows).encode("utf-8-sig")),
    "hive": lambda rows: text_of(rows, [f"t.{name}" for name in NAMES], delimiter="\1").encode(),
    "spark": lambda rows: text_of(rows).replace('""b""', r"\"b\"").encode(),
    "r": lambda rows: (
        text_of([], delimiter=" ", quoting=csv.QUOTE_ALL)
        + text_of(
            [[i, *r] for i, r in enumerate(rows, 1)], None, delimiter=" ", quoting=csv.QUOTE_ALL
        )
    ).encode(),
    "recbole": lambda rows: text_of(
        rows, ["click:float", "price:float", "user:token", "tags"], delimiter="\t"
    ).encode(),
    "comment": lambda rows: ("# " + text_of(rows)).encode(),
    "rule": lambda rows: text_of([["-----", "---", "---", "---"], *rows]).encode(),
    "json lines": as_json_lines,
    "blank lines": lambda rows: (
        ("\n\n" + text_of(rows[:9]) + " \n,,,\n" + text_of(rows[9:], None)).rstrip().encode()
    ),
    "titles": lambda rows: ("sep=,\nClicks, März\nExported,,,\n\n" + text_of(rows)).encode(),
    "wide title": lambda rows: (
        "Clicks, January, 2024\n2024\nReport:,All,,\n" + text_of(rows)
    ).encode(),
    "spaces before quotes": lambda rows: (
        text_of(rows, quoting=csv.QUOTE_ALL)
        .replace('","', '", "')
        .replace(', "x\ny"', ',"x\ny"')
        .encode()
    ),
    "joined files": lambda rows: (text_of(rows[:50]) + text_of(rows[50:])).encode(),
    "letter case": lambda rows: text_of(rows, [f" {name.upper()}" for name in NAMES]).encode(),
    "last separator": lambda rows: (
        text_of([]) + text_of([[*row, ""] for row in rows], None)
    ).encode(),
    "nulls": lambda rows: text_of(
        [
            [label, price or "NULL", user or "\\N", tags or "\\N"]
            for label, price, user, tags in rows
        ]
    ).encode(),
    "true": lambda rows: text_of(changed(rows, 0, {"0": "false", "1": "TRUE"}.get)).encode(),
    "yes": lambda rows: text_of(changed(rows, 0, {"0": "No", "1": "yes"}.get)).encode(),
    "minus one": lambda rows: text_of(changed(rows, 0, {"0": "-1", "1": "+1.0"}.get)).encode(),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_log_reads_the_same_however_it_was_saved(tmp_path, cells, small_blocks, way):
    (tmp_path / "log").write_bytes(WAYS[way](cells))
    log = ClickLog(tmp_path / "log", 7)
    assert str(log.columns).lower().startswith(str(COLUMNS).lower())
    batches = list(log)
    assert [len(batch.labels) for batch in batches] == [7] * 14 + [2]
    assert (rows_in(batches), log.count_rows()) == (expected(cells), 100)


@settings(max_examples=150)
@given(
    st.lists(
        st.lists(st.text('ab1,"\n\r \té', max_size=5), min_size=2, max_size=2),
        min_size=1,
        max_size=30,
    ),
    st.sampled_from(",\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(1, 60),
)
def test_any_cells_that_the_csv_module_writes_are_read_back(
    tmp_path_factory, cells, separator, ending, size
):
    rows = [["1", "2", *row] for row in cells]
    quoting = csv.QUOTE_ALL if ending == "\n" else csv.QUOTE_MINIMAL
    path = tmp_path_factory.getbasetemp() / "any"
    path.write_bytes(
        text_of(rows, delimiter=separator, lineterminator=ending, quoting=quoting).encode()
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_stream, "BLOCK_BYTES", size)
        [batch] = ClickLog(path, 99, columns=Columns("click", ["price"], ["user", "tags"]))
    assert torch.equal(
        batch.sparse_features.values(), kr.hash_keys([row[c] for c in (0, 1) for row in cells])
    )


def test_a_directory_of_mixed_files_is_matched_by_name(tmp_path, cells):
    (tmp_path / "day_2.csv").write_text(text_of(cells[:30]))
    (tmp_path / "day_3.csv").touch()
    (tmp_path / "day_10.tsv").write_text(
        text_of([[*r[::-1], "x"] for r in cells[30:60]], [*NAMES[::-1], "more"], delimiter="\t")
    )
    (tmp_path / "later").mkdir()
    (tmp_path / "later/part.parquet").write_bytes(as_parquet(cells[60:]))
    for name in ("_SUCCESS", ".hidden", "README.txt"):
        (tmp_path / name).write_text("no data")
    assert rows_in(ClickLog(tmp_path, 8)) == expected(cells)
    assert rows_in(ClickLog(tmp_path, 8, drop_last_batch=True)) == expected(cells[:96])


@pytest.mark.parametrize("buffer", [0, 23])
@pytest.mark.parametrize(
    "way", ["titles", "gzip", "utf-16", "xz", "parquet", "json lines", "minus one"]
)
def test_any_position_can_be_resumed(tmp_path, cells, small_blocks, way, buffer):
    paths = [tmp_path / "a", tmp_path / "b"]
    for path, part in zip(paths, (cells[:61], cells[61:]), strict=True):
        path.write_bytes(WAYS[way](part))

    def make():
        return ClickLog(paths, 6, columns=COLUMNS, shuffle_buffer=buffer, seed=3)

    log = make()
    epochs = [rows_in(log) for _ in range(3)]
    assert sorted(epochs[1]) == sorted(expected(cells))
    assert (epochs[0] != epochs[1] != expected(cells)) == (buffer > 0)
    for taken in (0, 1, 9, 16, 17):
        (first := make()).set_epoch(1)
        before = rows_in(islice(first, taken))
        (second := pickle.loads(pickle.dumps(make()))).load_state_dict(
            state := json.loads(json.dumps(first.state_dict()))
        )
        assert before + rows_in(second) + rows_in(second) == epochs[1] + epochs[2]
        assert taken < 16 or state["mark"][0] > 40
    with pytest.raises(ValueError, match="the state has seed = 3"):
        ClickLog(paths, 6, shuffle_buffer=buffer).load_state_dict(state)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,2,x", "column 4: expected 4 columns separated by ',', and found 3"),
        ("1,2,x,y,z", "column 5: expected 4 .* found 5"),
        ('1,2,"x,y', "column 3: a quote is not closed"),
        ("2,2,x,y", r"column 1 \(click\): '2' is not a label"),
        (",2,x,y", r"column 1 \(click\): '' is not a label"),
        ("-1,2,x,y", r"column 1 \(click\): '-1' is a third label after 0 and 1"),
        ("1,abc,x,y", r"column 2 \(price\): 'abc' is neither"),
        ("1,inf,x,y", r"column 2 \(price\): 'inf'"),
    ],
)
def test_a_broken_line_is_named_or_skipped(tmp_path, cells, small_blocks, line, message):
    before = "A title\n" + text_of(cells[:60]) + "\n"
    (path := tmp_path / "log.csv").write_text(f"{before}{line}\n{text_of(cells[60:], None)}{line}")
    number = before.count("\n") + 1
    for read in (list, ClickLog.count_rows):
        with pytest.raises(
            ValueError, match=f"log.csv, line {number}, {message}.*--skip-bad-lines"
        ):
            read(ClickLog(path, 7, dense="price"))
    log = ClickLog(path, 7, dense="price", skip_bad_lines=True)
    assert (rows_in(log), log.count_rows(), log.skipped_lines) == (expected(cells), 100, 2)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"", {}, "there are no rows"),
        (b"label,a\n", {}, "there are no rows"),
        (gzip.compress(b"label,a\n" + b"1,a\n" * 999)[:-9], {}, "damaged or cut short"),
        (b"PAR1\0\0junk", {}, "damaged or cut short"),
        (b"PK\x03\x04\0", {}, "a zip archive or a spreadsheet"),
        (b"\x89PNG\r\n\0\0\0", {}, "is not text"),
        (b"a,b\n1,2\n", {}, "name one with --label. It has a, b"),
        (b"click,conversion\n1,0\n", {}, "any of click, conversion could be the label"),
        (b"label,a\n1,2\n", {"sparse": "b"}, "has no column 'b'. It has label, a"),
        (b"label,a\n1,2\n", {"sparse": "a", "dense": "A"}, "two roles"),
        (b"label,a,A\n1,x,y\n", {}, "columns 2 and 3 are both named"),
        (b"label\tn\n1\t1,234\n", {}, r"line 2, column 2 \(n\): '1,234' is ambiguous.*--decimal"),
        (b"label;n\n1;1.234\n", {}, "is ambiguous"),
        (b"\t".join([b"5"] * 39) + b"\n", {}, "39 columns, which has no labels"),
        (b"label" + b",a" * 10_000 + b"\n", {}, "more than 10,000 columns"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_explained(tmp_path, content, options, message):
    (tmp_path / "log").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        ClickLog(tmp_path / "log", 1, **options).count_rows()


@pytest.mark.parametrize("start", [0, 100_000])
def test_an_endless_line_is_refused_without_reading_it(tmp_path, start):
    endless = gzip.compress(b"x" * (1 << 24)) * 500
    (tmp_path / "log").write_bytes(gzip.compress(b"label,a\n" + b"1,a\n" * start) + endless[:-5])
    with pytest.raises(
        ValueError, match=f"line {start + 2}: is longer than {log_file.MAX_LINE_BYTES:,} bytes"
    ):
        ClickLog(tmp_path / "log", 1, skip_bad_lines=True).count_rows()


def test_numbers_by_the_mark_that_is_named(tmp_path):
    (tmp_path / "log").write_text("label;n;id\n1;1.234;5,0\n0;\u22121 234,5;5.0\n")
    [batch] = ClickLog(tmp_path / "log", 9, decimal=",", log_dense=False)
    assert batch.dense_features.flatten().tolist() == [1234, -1234.5]
    assert batch.sparse_features.values().tolist() == [5, 5]


@pytest.mark.parametrize(
    ("separator", "price", "other"),
    [
        (",", "1.125", "192.168.100.200"),
        (",", "1.125", "1.234.567"),
        (";", "1,125", "1,5"),
        ("\t", "1,125", "10,2"),
    ],
)
def test_no_other_column_makes_thousands_of_a_fraction(tmp_path, separator, price, other):
    (path := tmp_path / "log").write_text(
        text_of([[1, price, other]] * 5, ["click", "price", "other"], delimiter=separator)
    )
    log = ClickLog(path, 9, ignore="other", log_dense=False)
    if separator == "\t" or other == "1.234.567":
        with pytest.raises(ValueError, match="is ambiguous"):
            list(log)
    else:
        assert next(iter(log)).dense_features.unique().tolist() == [1.125]


def test_roles_come_from_all_the_first_files(tmp_path):
    (tmp_path / "a").write_text("click,bid,userid\n")
    (tmp_path / "b").write_text(
        "click,bid,userid\n" + "".join(f"1,{i}.5,{1000 // i}\n" for i in range(1, 999))
    )
    assert ClickLog(tmp_path, 1).columns == Columns("click", ["bid"], ["userid"])


def test_a_late_quote_in_a_tsv_file_swallows_no_rows(tmp_path):
    names = ["a"] * 70_000 + ['"Weird', "b", "c", 'vinyl 12"', '"Al" live', "two\nlines", '"last']
    cells = [f'"{name}"' if "\n" in name else name for name in names]
    (tmp_path / "log").write_text("click\tname\n" + "".join(f"1\t{cell}\n" for cell in cells))
    [batch] = ClickLog(tmp_path / "log", 10**6)
    assert torch.equal(batch.sparse_features.values(), kr.hash_keys(names))


def test_a_row_of_empty_cells_is_kept_where_there_are_no_labels(tmp_path):
    (tmp_path / "log").write_text("user,price\n1,1\n,\n\n4,2\n")
    [batch] = ClickLog(tmp_path / "log", 9, labelled=False, log_dense=False)
    assert batch.dense_features.flatten().tolist() == [1, 0, 2]


def test_parquets_types_give_the_keys_of_their_text(tmp_path):
    some = uuid.UUID(bytes=b"|" * 16)
    columns = {
        "a": ([True, False, None], ["True", "False", ""]),
        "b": ([12345678901.0, 1.5, math.nan], ["12345678901", "1.5", ""]),
        "c": (pa.array([0, 5, None], pa.decimal128(20, 10)), ["0", "5", ""]),
        "d": (pa.array([some.bytes, None, some.bytes], pa.uuid()), [str(some), "", str(some)]),
        "e": (pa.array([b"|a", b"\xff\0", None], pa.binary(2)), ["7c61", "ff00", ""]),
    }
    parquet.write_table(
        pa.table({name: own for name, (own, _) in columns.items()}), tmp_path / "log"
    )
    [batch] = ClickLog(tmp_path / "log", 9, labelled=False, sparse=list(columns))
    texts = [text for _, own in columns.values() for text in own]
    assert torch.equal(batch.sparse_features.values(), kr.hash_keys(texts))


def test_each_kind_of_column_is_recognised(tmp_path):
    draw = random.Random(0)
    makers = {
        "": str,
        "id": lambda i: f"{draw.getrandbits(64)}",
        "n0": lambda i: str(i + 5),
        "Clicked": lambda i: draw.choice("01"),
        "created": lambda i: f"2024-03-{i % 28 + 1:02} 10:00:00",
        "event_time": lambda i: str(1_700_000_000 + draw.randrange(10**6)),
        "nothing": lambda i: "",
        "userId": lambda i: str(i * 7919),
        "zip": lambda i: f"{draw.randrange(9999):05}",
        "year": lambda i: str(draw.randrange(1950, 2020)),
        "colour": lambda i: draw.choice(["red", "blue"]),
        "seen": lambda i: "|".join(map(str, range(i % 4))),
        "x": lambda i: str(draw.random()),
        "visits": lambda i: str(int(draw.expovariate(1) ** 3 * 9)),
        "age": lambda i: str(draw.randrange(18, 80)),
    }
    (path := tmp_path / "log").write_text(
        text_of([[make(i) for make in makers.values()] for i in range(500)], list(makers))
    )
    columns = ClickLog(path, 1).columns
    assert columns == Columns(
        "Clicked", ["x", "visits", "age"], ["userId", "zip", "year", "colour", "seen"], ["seen"]
    )
    assert list(columns.ignored) == ["column 1", "id", "n0", "created", "event_time", "nothing"]
    columns = ClickLog(path, 1, dense="year", sparse=["AGE", "id"], ignore="zip,x").columns
    assert (columns.dense, columns.sparse) == (
        ("year", "visits"),
        ("id", "userId", "colour", "seen", "age"),
    )


def test_raw_criteo_with_stray_quotes_and_without_labels(tmp_path):
    rows = [["1", *["", "3"] * 6, "5.0", '"open', *["12345e10"] * 25]] * 3
    for name, start in (("train", 0), ("test", 1)):
        (tmp_path / name).write_text("".join("\t".join(row[start:]) + "\n" for row in rows))
        [batch] = ClickLog(tmp_path / name, 3, labelled=not start)
        assert batch.sparse_features["C1"].values().tolist() == kr.hash_keys(['"open'] * 3).tolist()
        assert_close(batch.dense_features[0, -3:], torch.tensor([0.0, 3, 5]).log1p())
        assert batch.labels.isnan().all() == bool(start)


def test_the_click_rate_knows_nothing_of_later_rows(tmp_path):
    (tmp_path / "log").write_text("label,a\n" + "0,x\n" * 800 + "1,x\n" * 200)
    assert ClickLog(tmp_path / "log", 1)._reader.summary.click_rate(800) < 1 / 1500


@pytest.mark.slow
def test_memory_does_not_follow_the_size_of_the_log(tmp_path):
    generate_criteo(tmp_path / "part", 20_000, 0, lambda _: None)
    for name, copies in (("small", 10), ("large", 60)):
        (tmp_path / name).write_bytes(gzip.compress((tmp_path / "part").read_bytes(), 1) * copies)
    code = """
        import re, sys
        import keyrow as kr
        for name in sys.argv[1:]:
            rows = sum(len(b.labels) for b in kr.data.ClickLog(name, 4096, shuffle_buffer=30_000))
            print(rows, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
    """
    few, small, many, large = map(
        int, run_python(code, tmp_path / "small", tmp_path / "large").split()
    )
    assert (few, many) == (200_000, 1_200_000)
    assert large - small < 80 * 1024  # In kB. The log is 270 MB longer.


def test_the_three_forms_of_the_criteo_sample_train_alike(keyrow, real_data):
    first, *others = (
        figures(keyrow("train", path, "--json"))
        for path in (real_data / "criteo").glob("kaggle_merged*")
    )
    assert others == [first, first]


@pytest.mark.parametrize(
    ("name", "label", "auc", "chosen"),
    [
        (
            "avazu/train_head10k.csv.gz",
            "click",
            0.69,
            "Left out: id (names the row), hour (timestamp)",
        ),
        (
            "movietweetings/liked_100k.csv.gz",
            "liked",
            0.755,
            "Bags of ids: genres\nLeft out: timestamp",
        ),
    ],
)
def test_real_logs_need_only_their_label(keyrow, real_data, name, label, auc, chosen):
    result = keyrow("train", real_data / name, "--label", label, "--json")
    assert chosen in result[2]
    assert figures(result)["auc"] >= auc


def test_unlabelled_rows_marked_minus_one_are_an_error(keyrow, real_data):
    path = real_data / "criteo/pandas_index_2k.csv"
    status, _, errors = keyrow("train", path)
    assert status == 2
    assert "line 1601, column 2 (Label): '-1' is a third label after 0 and 1" in errors
    assert "Skipped 400 bad lines" in keyrow("train", path, "--skip-bad-lines")[2]


def test_a_run_finds_its_columns_by_name_in_another_format(keyrow, tmp_path, cells):
    (tmp_path / "a").write_text(text_of(cells))
    (tmp_path / "b").write_bytes(as_parquet(cells))
    (tmp_path / "c").write_text(
        text_of([row[:0:-1] for row in cells], ["TAGS", "User", "Price"], delimiter=";")
    )
    trained = figures(
        keyrow(
            "train",
            tmp_path / "a",
            "--test",
            tmp_path / "b",
            "--out",
            run := tmp_path / "run",
            "--json",
        )
    )
    assert figures(keyrow("eval", run, tmp_path / "a", "--json"))["log_loss"] == trained["log_loss"]
    first, *others = (keyrow("predict", run, tmp_path / name, "-o", "-")[1] for name in "abc")
    assert (others, len(first.split())) == ([first, first], 101)
