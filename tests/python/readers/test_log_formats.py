"""Folders, encodings and formats: what is read, what is refused by its name, and the limits."""

import gzip
import json
import os

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from helpers import figures, run_python
from keyrow.data import ClickLog, Columns
from logs import drawn, keys, planted, read, single_keys, write_log

pytestmark = pytest.mark.cpu_engine

CITIES = {"click": [1, 0, 1, 0], "city": ["Bern", "北京", "上海", "北京"]}


def test_text_that_is_not_utf8_needs_its_encoding(tmp_path):
    path = write_log(tmp_path / "log.csv", CITIES, "gbk")
    with pytest.raises(ValueError, match=r"log.csv, line 3: is not utf-8 text.*--encoding"):
        read(path, skip_bad_lines=True)
    assert read(path, encoding="gbk")["city"] == single_keys(CITIES["city"])
    marked = write_log(tmp_path / "marked.csv", CITIES, "utf-16")
    assert read(marked, encoding="gbk") == read(path, encoding="gbk")
    with pytest.raises(ValueError, match="encoding = 'rot13' must name an encoding"):
        read(path, encoding="rot13")


def test_a_late_byte_that_is_not_utf8_is_found(tmp_path):
    (path := tmp_path / "log").write_bytes(b"click,a\n" + b"1,abcdefg\n" * 300_000 + b"0,\xe9\n")
    with pytest.raises(ValueError, match="line 300002: is not utf-8"):
        ClickLog(path, 1, columns=Columns("click", sparse=["a"])).count_rows()


def test_a_folder_is_read_whole_and_says_what_it_skips(keyrow, tmp_path):
    (data := tmp_path / "data").mkdir()
    names = ["a.csv", "_b.csv", "notice.csv", "LICENSE.tsv"]
    for seed, name in enumerate(names):
        write_log(data / name, planted(50, seed))
    (tmp_path / "elsewhere").mkdir()
    write_log(tmp_path / "elsewhere/c.csv", planted(50))
    (data / "linked").symlink_to(tmp_path / "elsewhere")
    (data / "loop").symlink_to(data)
    others = ["schema.pbtxt", "_SUCCESS", "README", ".a.csv.crc", "a.csv~", "info.json"]
    for name in others:
        (data / name).write_text('{"feature": 1}\n')
    assert figures(keyrow("train", data, "--out", data / "run", "--json"))["train_rows"] == 200
    assert figures(keyrow("train", data, "--out", data, "--json"))["train_rows"] == 200
    _, output, errors = keyrow("eval", data / "run", data, "--json")
    assert json.loads(output)["rows"] == 250
    [skipped] = [line for line in errors.splitlines() if line.startswith("Skipped")]
    assert all(name in skipped for name in [*others, "loop/", "run/", "metrics.jsonl"])


def test_the_folders_of_partitions_are_columns(tmp_path):
    for folder in ("site=0", "site=a%2Fb", "site=__HIVE_DEFAULT_PARTITION__"):
        (own := tmp_path / "table=t" / folder).mkdir(parents=True)
        parquet.write_table(pa.table({"click": [1, 0], "user": [5, 6]}), own / "part-0.parquet")
    cells = read(tmp_path)
    assert list(cells) == ["label", "user", "site"]
    assert sorted(cells["site"]) == sorted(single_keys(["0", "a/b", ""] * 2))
    one = tmp_path / "table=t/site=0/part-0.parquet"
    assert read(one, columns=ClickLog(tmp_path, 1).columns)["site"] == [[0], [0]]


@pytest.mark.parametrize(
    ("name", "log"),
    [
        ("Delta", "_delta_log/0.json"),
        ("Hudi", ".hoodie/a"),
        ("Iceberg", "metadata/v1.metadata.json"),
    ],
)
def test_a_table_with_a_log_of_its_files_is_refused_by_name(tmp_path, name, log):
    (tmp_path / "t" / log).parent.mkdir(parents=True)
    (tmp_path / "t" / log).write_text("{}")
    (tmp_path / "t/day=1").mkdir()
    write_log(tmp_path / "t/day=1/part.csv", CITIES)
    for folder in (tmp_path, tmp_path / "t/day=1"):
        with pytest.raises(ValueError, match=f"is a table of {name}"):
            read(folder)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("1 3:1 17:0.5 90:1\n-1 2:1 4:1e-3\n0\n", "libsvm"),
        ("2 qid:1 1:0.5 2:1 # doc\n0 qid:1 1:0.1 2:0 # doc\n", "libsvm"),
        ("1 0:3:1 1:17:0.5\n0 0:2:1 1:4:1\n", "libffm"),
        ("1 |user ann |item a b price:2\n-1 |user bo |item c\n", "Vowpal Wabbit"),
        ("1 2.0 'first| a b:0.5\n0 | c d\n", "Vowpal Wabbit"),
        ('[{"click": 1, "user": "a"},\n {"click": 0, "user": "b"}]\n', "one JSON document"),
        ('{\n "click": [1, 0]\n}\n', "one JSON document"),
        ('{"click":{"0":1,"1":0},"user":{"0":"a","1":"b"}}', "one JSON document"),
    ],
)
def test_other_formats_are_refused_by_name(tmp_path, text, name):
    (tmp_path / "log").write_text(text)
    with pytest.raises(ValueError, match=f"log: is {name}"):
        read(tmp_path / "log")


def test_sparks_quotes_are_read_when_every_line_has_them(tmp_path):
    (tmp_path / "log").write_text('click,title\n1,"tv 32\\" black"\n0,"a \\"b\\", c"\n1,"\\""\n')
    assert read(tmp_path / "log")["title"] == single_keys(['tv 32" black', 'a "b", c', '"'])


@pytest.mark.parametrize("separator", ["::", "\1", "||", "þ"])
def test_ratings_without_a_header(tmp_path, separator):
    rows = [[7, 21, 5, 978300760], [8, "021", 2, 978302109], [7, 3, 4, 978301968]]
    text = "".join(separator.join(map(str, row)) + "\n" for row in rows)
    (tmp_path / "log.dat").write_bytes(gzip.compress(text.encode()))
    options = {} if separator in "::\1" else {"separator": separator}
    cells = read(tmp_path / "log.dat", label="column3", threshold=4, ignore="column4", **options)
    assert cells == {
        "label": [1, 0, 1],
        "column1": [[7], [8], [7]],
        "column2": keys([21], ["021"], [3]),
    }


def test_movietweetings_ratings_train_with_a_threshold(keyrow, real_data):
    path = real_data / "movietweetings/ratings.dat.gz"
    result = keyrow("train", path, "--label", "column3", "--threshold", 8, "--json")
    assert "Ids: column1, column2\nLeft out: column4 (timestamp)" in result[2]
    assert figures(result)["auc"] > 0.6


@pytest.mark.parametrize(
    "header",
    [
        "click,0,1",
        "`click`,`a`,`b`",
        "[click],[a],[b]",
        "#click,a,b",
        "isClick,a,b",
        " Click , a , b",
    ],
)
def test_headers_as_tools_write_them(tmp_path, header):
    (tmp_path / "log").write_text(f"{header}\n1,x,0.5\n0,y,1.5\n")
    assert list(read(tmp_path / "log").values()) == [[1, 0], [0.5, 1.5], single_keys("xy")]


def test_a_header_that_lacks_a_name_is_not_taken_for_rs(tmp_path):
    (tmp_path / "log").write_text("click,a\n" + "1,0,x\n0,1,y\n" * 5)
    with pytest.raises(ValueError, match="line 2, column 3: expected 2 columns"):
        read(tmp_path / "log")


JSON_IDS = st.one_of(st.none(), st.integers(-(2**70), 2**70), st.text(max_size=6))


@given(st.lists(st.tuples(JSON_IDS, JSON_IDS), min_size=1, max_size=9), st.booleans())
def test_any_ids_that_the_json_module_writes_are_read_back(tmp_path_factory, ids, is_ascii):
    records = ({"u": {"id": a, "x": [{"y": "]"}]}, "click": 1, "item": b} for a, b in ids)
    path = tmp_path_factory.getbasetemp() / "any.jsonl"
    path.write_text("\n".join(json.dumps(record, ensure_ascii=is_ascii) for record in records))
    cells = read(path, columns=Columns("click", sparse=["u.id", "item"]))
    for name, own in zip(("u.id", "item"), zip(*ids, strict=True), strict=True):
        assert cells[name] == single_keys("" if cell is None else cell for cell in own)


def test_a_broken_json_line_is_named_or_skipped(tmp_path):
    (tmp_path / "log").write_text(
        '{"click": 1, "a": "x"}\n\n{"click": 0, "a\n{"click": 0, "b": 0.5}\n'
    )
    with pytest.raises(ValueError, match="line 3, column 1: expected one JSON object"):
        read(tmp_path / "log")
    cells = read(tmp_path / "log", skip_bad_lines=True)
    assert cells == {"label": [1, 0], "b": [0, 0.5], "a": single_keys(["x", ""])}


@pytest.mark.parametrize(
    "make",
    [lambda draw: f"u{draw.randrange(9)}", lambda draw: round(draw.random(), 3)],
    ids=["ids where Criteo has numbers", "fractions where it has ids"],
)
def test_forty_columns_are_criteos_only_if_their_cells_fit(tmp_path, make):
    columns = drawn(30, **{f"f{i}": make for i in range(39)})
    path = write_log(tmp_path / "log", columns, header=False)
    with pytest.raises(ValueError, match=r"name one with --label\. It has column1"):
        read(path)
    chosen = ClickLog(path, 1, label="column1").columns
    assert sorted(map(len, (chosen.dense, chosen.sparse))) == [0, 39]


def test_criteo_rows_that_lack_another_column_than_the_label_are_refused(keyrow, log, tmp_path):
    keyrow("train", log, "--out", tmp_path / "run")
    lines = log.read_text().splitlines()
    (tmp_path / "cut").write_text("".join(line.rpartition("\t")[0] + "\n" for line in lines))
    status, _, errors = keyrow("predict", tmp_path / "run", tmp_path / "cut", "-o", "-")
    assert (status, "is no Criteo log: column 1 holds labels" in errors) == (2, True)


def test_a_parquet_file_that_repeats_a_long_cell_is_read_in_small_blocks(tmp_path):
    rows, cell = 6000, pa.array(["x" * 100_000])
    repeated = pa.DictionaryArray.from_arrays(pa.array([None] * 300 + [0] * (rows - 300)), cell)
    lists = pa.ListArray.from_arrays(range(rows + 1), repeated)
    table = pa.table({"click": [0, 1] * (rows // 2), "user": [7] * rows, "a": repeated, "b": lists})
    parquet.write_table(table, tmp_path / "log", store_schema=False)
    assert os.path.getsize(tmp_path / "log") < 50_000
    code = """
        import re, sys
        import keyrow as kr
        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024
        kr.data.ClickLog
        before = peak()
        for ignored in ("a,b", "a", "b"):
            rows = sum(len(b.labels) for b in kr.data.ClickLog(sys.argv[1], 99, ignore=ignored))
            print(rows, peak() - before)
    """
    lines = run_python(code, tmp_path / "log", OMP_NUM_THREADS="1").splitlines()
    (_, ignoring), _, (counted, reading) = (map(int, line.split()) for line in lines)
    assert (counted, ignoring < 100, reading < 400) == (rows, True, True)  # It decodes to 570 MB.


@pytest.mark.parametrize("first", ["{0},{0}\n", "1,{0}\n", "click,{0}\n1,{0}\n"])
def test_a_long_cell_takes_linear_time(tmp_path, first):
    """In quadratic time, this would take hours."""
    (tmp_path / "log").write_text(first.format("1" * 10**6 + "x") + "0,a\n")
    try:
        assert len(read(tmp_path / "log")["label"]) == 2
    except ValueError as error:
        refusal = str(error)
    else:
        refusal = None
    assert (refusal is None) == first.startswith("click")
    assert refusal is None or (len(refusal) < 400 and "--label" in refusal)


@pytest.mark.parametrize("size", [10**6, 5 << 20])
@pytest.mark.parametrize("label", ["click", "other"])
def test_a_huge_header_gets_one_short_message(keyrow, tmp_path, size, label):
    (tmp_path / "log").write_text(f"{label},{'n' * size}\n" + "1,a\n0,b\n" * 5)
    status, _, errors = keyrow("train", tmp_path / "log")
    assert (status, len(errors) < 600, errors.count("error: ")) == (2, True, 1)


def test_control_characters_in_names_are_escaped(keyrow, tmp_path):
    evil = "a\x1b[2J\x07\u202e"
    (folder := tmp_path / f"{evil} folder").mkdir()
    (folder / f"{evil}.md").touch()
    columns = {"click": [1, 0] * 5, evil: "ab" * 5, f"{evil} price": [1.5] * 9 + [evil]}
    write_log(folder / f"{evil}.csv", columns)
    run = ["--out", folder / ".run", "--dense", f"{evil} price"]
    results = [
        keyrow("train", folder, *run),
        keyrow("train", folder, *run, "--skip-bad-lines"),
        keyrow("eval", folder / ".run", folder, "--skip-bad-lines"),
        keyrow("train", folder, "--label", f"no {evil}"),
    ]
    assert [status for status, _, _ in results] == [2, 0, 0, 2]
    for _, output, errors in results:
        assert (output + errors).replace("\n", "").isprintable()
        assert r"a\x1b[2J\x07\u202e" in errors


@pytest.mark.parametrize("lacking", [0, 1])
def test_a_part_of_json_lines_may_lack_a_field(tmp_path, lacking):
    for part in (0, 1):
        record = {"click": part, "user": {"$numberLong": "7"}}
        record |= {} if part == lacking else {"coupon": "c"}
        (tmp_path / f"part-{part}.json").write_text(json.dumps(record))
    coupons = single_keys("" if part == lacking else "c" for part in (0, 1))
    assert read(tmp_path) == {"label": [0, 1], "user": [[7], [7]], "coupon": coupons}


def test_numpys_header_and_a_rating_as_the_label(tmp_path):
    (tmp_path / "log").write_text("# user rating\n7 5\n8 2\n9 4\n")
    assert read(tmp_path / "log", threshold=4) == {"label": [1, 0, 1], "user": [[7], [8], [9]]}
