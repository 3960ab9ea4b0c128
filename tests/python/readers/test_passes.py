"""The short cuts of reading: the engine's own splitter, the buffer, and the modules it spares."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import run_python
from keyrow._base import _core
from keyrow._base.arrow import array_of, cells_of
from keyrow._readers.command_logs import validated
from keyrow._readers.logs import reader
from keyrow._readers.logs.formats import text_stream
from keyrow._readers.logs.opening import open_log
from keyrow._readers.logs.parsing import Parser
from keyrow._readers.logs.rows import Jagged
from keyrow._readers.options import ReadOptions
from keyrow._readers.splits import LogSplit
from logs import drawn, write_log

pytestmark = pytest.mark.cpu_engine


def split_fields(text, fields, wanted, rows):
    offsets = np.empty((len(wanted), rows + 1), np.int32)
    cells = _core.Fields(np.frombuffer(text, np.uint8), ",", fields, rows).split(wanted, offsets)
    return [[bytes(cells[at[i] : at[i + 1]]) for i in range(rows)] for at in offsets]


@given(st.integers(0, 2**32), st.sampled_from([1, 2, 5, 70]), st.sampled_from([1, 4, 40, 200]))
def test_the_engine_splits_lines_into_the_cells_that_they_were_joined_from(seed, fields, longest):
    random = np.random.default_rng(seed)
    letters = np.frombuffer(b'a0 \t"\0\xff\x8a\xac', np.uint8)
    sizes = random.integers(longest, size=(random.integers(1, 20), fields)) + (fields == 1)
    rows = [[random.choice(letters, size).tobytes() for size in row] for row in sizes]
    text = b"".join(b",".join(row) + [b"\n", b"\r\n", b"\r"][random.integers(3)] for row in rows)
    wanted = random.permutation(fields)[: random.integers(1, fields + 1)].tolist()
    for whole in (text, text.rstrip(b"\r\n")):
        assert split_fields(whole, fields, wanted, len(rows)) == [
            [row[column] for row in rows] for column in wanted
        ]


@pytest.mark.parametrize(
    ("text", "wanted", "rows"),
    [
        (b"a,b\nc", [0], 2),
        (b"a,b,c\n", [0], 1),
        (b"a,b\nc,d\n", [0], 1),
        (b"a,b\n", [0], 9),
        (b"a,b\n", [2], 1),
        (b"a,b\n", [1, 1], 1),
    ],
)
def test_the_engine_refuses_text_of_another_shape(text, wanted, rows):
    with pytest.raises(ValueError, match=r"\[read\]"):
        split_fields(text, 2, wanted, rows)


@pytest.mark.parametrize("missing", [[], ["7", "abcdefgh"]])
@pytest.mark.parametrize("decimal", list(_core.Decimal))
def test_cells_read_where_they_lie_give_what_a_column_of_them_gives(decimal, missing):
    random = np.random.default_rng(0)
    cells = [
        "",
        "0",
        "07",
        "1023",
        "1024",
        "99999999",
        "abcdefgh",
        "abcdefgh ",
        "\\N",
        "4.00000E+11",
    ]
    for letters in ("0123456789", "0123456789abcdef", "0011223344/:.,+-eE é\v"):
        cells += ["".join(random.choice(list(letters), size % 40)) for size in range(400)]
        cells += ["".join(random.choice(list(letters), size % 10)) for size in range(400)]
    cells.append("7")  # Fewer than eight bytes follow its start.
    text = np.frombuffer("\n".join(f"x;{cell}" for cell in cells).encode(), np.uint8)
    fields, column = _core.Fields(text, ";", 2, len(cells)), cells_of(array_of(cells))
    for reads_exponents in (True, False):
        rules = _core.CellRules(missing, decimal, reads_exponents)
        ours, theirs = np.empty((2, 1, len(cells)), np.int64)
        assert fields.read_ids([(1, rules)], ours) == _core.read_ids([(column, rules)], theirs)
        np.testing.assert_array_equal(ours, theirs)
        ours, theirs = np.empty((2, len(cells), 1), np.float32)
        fields.read_numbers([(1, rules)], reads_exponents, -5, ours)
        _core.read_numbers([(column, rules)], reads_exponents, -5, theirs)
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("buffer_bytes", [0, 3000, 2**20])
def test_the_buffer_changes_no_row_and_spares_parsing(tmp_path, monkeypatch, buffer_bytes):
    monkeypatch.setattr(text_stream, "BLOCK_BYTES", 200)
    monkeypatch.setattr(reader, "ROWS_BETWEEN_SEEK_POINTS", 25)
    monkeypatch.setattr(reader, "BUFFER_BYTES", buffer_bytes)
    for day in range(3):
        columns = drawn(
            80,
            day,
            click=lambda draw: draw.choice("0101010101?"),
            price=lambda draw: draw.randrange(99) / 4,
            tags=lambda draw: "|".join(draw.sample("abcde", draw.randrange(4))),
        )
        write_log(tmp_path / f"{day}.csv", columns)
    streamed, buffered = (open_log(tmp_path, ReadOptions(skip_bad_lines=True)) for _ in range(2))
    assert validated(buffered, str).summary.checksum == streamed.summary.checksum
    assert buffered.summary.gaps().tolist() == streamed.summary.gaps().tolist() != []
    assert buffered.validator.skipped == streamed.validator.skipped

    def batches(log, skipped):
        found = []
        for batch in LogSplit(log, None, 30).batches(17, 0, skipped):
            arrays = batch.keys, batch.lengths, batch.labels, batch.dense
            found.append([array.tolist() for array in arrays])
            for array in arrays:
                array[:] = 0  # A consumer owns its batch.
        return found

    for skipped in (0, 0, 65, 190):
        assert batches(buffered, skipped) == batches(streamed, skipped)
    parse, calls = Parser.parse, []
    monkeypatch.setattr(Parser, "parse", lambda *both: calls.append(1) or parse(*both))
    batches(streamed, 0)
    all_blocks = len(calls)
    batches(buffered, 0)
    share = len(calls) / all_blocks - 1
    assert {0: share == 1, 3000: 0 < share < 1, 2**20: share == 0}[buffer_bytes]


@pytest.mark.parametrize("longest", [3, 400])
def test_short_and_long_bags_are_taken_whole(longest):
    random = np.random.default_rng(0)
    bags = [random.integers(99, size=size) for size in random.integers(longest, size=20)]
    rows = random.integers(15, size=30)
    taken = Jagged(np.cumsum([0, *map(len, bags)]), np.concatenate(bags))[5:][rows]
    assert taken.lengths().tolist() == [len(bags[5 + row]) for row in rows]
    assert taken.flat().tolist() == [key for row in rows for key in bags[5 + row]]


def test_a_plain_log_imports_no_module_that_it_does_not_need(tmp_path):
    columns = drawn(300, price=lambda d: d.random(), tags=lambda d: d.choice(["a|b", "b", "c|a|b"]))
    code = """
        import sys
        from pathlib import Path
        from keyrow._readers.logs.opening import open_log
        from keyrow._readers.options import ReadOptions
        from keyrow._readers.scoring_data import open_scoring

        paths, options = [Path(sys.argv[1])], ReadOptions()
        split = open_scoring(paths, open_log(paths, options).columns, True, options, True, str)
        print(sum(len(batch.labels) for batch in split.batches(64)))
        print(*{"pandas", "pyarrow.compute", "pyarrow.parquet", "xopen", "yaml"} & set(sys.modules))
    """
    assert run_python(code, write_log(tmp_path / "log", columns)).split() == ["300"]
