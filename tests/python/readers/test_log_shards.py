"""Ranks that divide a log among them must get what one process gets. Here they are threads."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import keyrow as kr
from keyrow._base import _core
from keyrow._base.errors import UserError
from keyrow._readers.command_logs import validated
from keyrow._readers.logs import ordering, reader
from keyrow._readers.logs.files import LogFiles
from keyrow._readers.logs.formats import text_stream
from keyrow._readers.logs.hints import Hints
from keyrow._readers.logs.opening import open_log
from keyrow._readers.logs.roles.survey import Survey
from keyrow._readers.options import ReadOptions, Task
from keyrow._readers.ranks import Ranks, packed, reading_together, unpacked
from keyrow._readers.shards import InputShard
from keyrow._readers.splits import split_log
from logs import drawn, write_log

pytestmark = pytest.mark.cpu_engine


class ThreadRank(Ranks):
    def __init__(self, rank, messages, barrier):
        self.rank, self.size, self._messages, self._barrier = rank, len(messages), messages, barrier

    def all_gather_arrays(self, what, arrays):
        self._messages[self.rank] = what, packed(arrays)
        self._barrier.wait()
        calls, messages = zip(*self._messages, strict=True)
        self._barrier.wait()
        assert set(calls) == {what}
        return [unpacked(message.copy()) for message in messages]


def together(size, function):
    """Each rank's result, or the text of its mistake."""
    messages, barrier = [None] * size, threading.Barrier(size, timeout=60)

    def run(rank):
        try:
            with reading_together(ThreadRank(rank, messages, barrier)):
                return function(rank)
        except UserError as error:
            return str(error)

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(run, range(size)))


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(text_stream, "BLOCK_BYTES", 1500)
    monkeypatch.setattr(reader, "ROWS_BETWEEN_SEEK_POINTS", 40)
    monkeypatch.setattr(ordering, "_PART_ROWS", 23)


def mixed_log(folder, order):
    """A file of each format, with bad cells, broken lines and rows without a label."""
    columns = drawn(
        360,
        click=lambda draw: draw.choice("01000101010010?"),
        price=lambda draw: draw.choice(["inf", "", *[str(draw.randrange(99) / 4)] * 30]),
        user=lambda draw: f"u,{draw.randrange(50)}",
        tags=lambda draw: "|".join(draw.sample("abcde", draw.randrange(4))),
        w=lambda draw: str(draw.randrange(3)),
    )
    if order != "plain":
        labels = map(str, range(360)) if order == "rising" else sorted(columns["click"])
        columns["click"] = list(labels)
    parts = [{n: cells[at : at + 90] for n, cells in columns.items()} for at in range(0, 360, 90)]
    for day in range(4):
        (folder / f"day={day}").mkdir()
    for path, delimiter in ((folder / "day=0/a.csv", ","), (folder / "day=1/a.tsv", "\t")):
        lines = write_log(path, parts.pop(0), delimiter=delimiter).read_text().splitlines()
        path.write_text("\r\n".join([*lines[:50], "1", "", *lines[50:]]))
    lines = list(map(json.dumps, pa.table(parts[0]).to_pylist()))
    (folder / "day=2/a.jsonl").write_text("\n".join([*lines[:50], "{", " ", *lines[50:]]))
    parts[1]["tags"] = [cell.split("|") if cell else [] for cell in parts[1]["tags"]]
    parquet.write_table(pa.table(parts[1]), folder / "day=3/a.parquet", row_group_size=44)
    task = Task.REGRESSION if order == "rising" else None
    roles = {"label": "click", "dense": ("price",), "sparse": ("user", "day"), "bags": ("tags",)}
    return ReadOptions(**roles, weight="w", skip_bad_lines=True, task=task)


def listed(batches):
    return [
        [a.tolist() for a in (b.keys, b.lengths, b.labels, b.dense, b.weights)] for b in batches
    ]


@pytest.mark.parametrize(
    ("order", "shuffle", "buffer_bytes"),
    [
        ("plain", 0, 0),
        ("plain", 50, 6000),
        ("sorted", 0, 6000),
        ("sorted", 50, 0),
        ("rising", 50, 2**20),
    ],
)
def test_a_rank_gets_its_slice_of_each_batch(tmp_path, monkeypatch, order, shuffle, buffer_bytes):
    monkeypatch.setattr(reader, "BUFFER_BYTES", buffer_bytes)
    options = mixed_log(tmp_path, order)

    def opened(_rank):
        notices = []
        log = validated(open_log(tmp_path, options), notices.append)
        facts = notices, log.summary.checksum, log.summary.gaps().tolist(), log.columns
        return facts, split_log(log, None, (shuffle, 7))

    facts, whole = opened(0)
    assert len(facts[2]) > 5
    assert whole[0].is_interleaved == (order != "plain")
    for rank, (own_facts, splits) in enumerate(together(3, opened)):
        assert own_facts == facts
        shard = InputShard(rank, 3)
        for part, arguments in [(0, (16,)), (0, (17, 1, 68)), (0, (20, 2, 20, (1, 2))), (1, (2,))]:
            assert listed(shard.of(splits[part]).batches(*arguments)) == listed(
                batch.with_samples(shard.samples(len(batch.labels)))
                for batch in whole[part].batches(*arguments)
            )


@pytest.mark.parametrize("order", ["plain", "sorted"])
def test_an_epoch_of_a_loader_converts_only_the_ranks_cells(tmp_path, order):
    mixed_log(tmp_path, order)
    options = {"dense": "price", "bags": "tags", "ignore": "w", "skip_bad_lines": True}
    options |= {"sparse": "user,day", "shuffle": True, "rank": 1}
    mapping = {"bottom_mlp": 0, "embedding": [[0, 2], [1]]}
    for layout, columns in (({"world_size": 4}, 5), ({"device_mapping": mapping}, 2)):
        train, _ = kr.data.make_loaders(tmp_path, 20, **options, **layout)
        before = _core.converted_cells()
        rows = sum(len(batch.labels) for batch in train)
        assert _core.converted_cells() - before == rows * columns > 0


def test_ranks_survey_a_log_as_one_process_does(tmp_path):
    columns = drawn(
        3000,
        many=lambda draw: draw.randrange(10**5),
        spelled=lambda draw: f"{draw.randrange(300)}{draw.choice(['', '.0', '.00'])}",
        word=lambda draw: draw.choice(["NA", "007", "x", "", "1.5"]),
    )
    columns |= {"line": range(3000), "turning": [*range(1500), *range(1500)]}
    path = write_log(tmp_path / "log", columns)

    def surveyed(_rank):
        files = LogFiles(path, hints := Hints(ReadOptions()))
        survey = Survey(files, hints.saved, range(1, 6), 0, range(1, 6), False)
        return [
            (
                (p.cells, p.marks, p.words, p.fractions, p.padded, p.median, p.examples()),
                (p.numbers.packed(), survey.sample.aucs(position)),
            )
            for position, column in survey.columns.items()
            for p in [column.profile]
        ]

    assert together(3, surveyed) == [surveyed(0)] * 3


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [("price", "x", "neither a finite"), ("user", "4.00000E+11", "lost digits"), ("y", "c", "'a'")],
)
def test_a_bad_cell_in_one_slice_gives_all_ranks_one_error(tmp_path, column, cell, message):
    columns = drawn(90, y=lambda d: d.choice("ab"), price=lambda d: 1.5, user=lambda d: "ann")
    options = ReadOptions(label="y", positive="a")
    known = open_log(write_log(tmp_path / "log", columns), options).columns
    columns[column][85] = cell
    write_log(tmp_path / "log", columns)

    def checked(_rank):
        validated(open_log(tmp_path / "log", options, known), str)

    [alone] = together(1, checked)
    assert "line 87" in alone
    assert message in alone
    assert together(3, checked) == [alone] * 3


def test_ranks_with_different_files_are_refused(tmp_path):
    paths = [write_log(tmp_path / str(n), drawn(n, user=lambda d: "ann")) for n in (30, 31)]
    for error in together(2, lambda rank: open_log(paths[rank], ReadOptions())):
        assert "differs between the ranks" in error


def test_a_cell_that_goes_bad_after_the_checks_is_not_learnt(tmp_path):
    columns = drawn(40, price=lambda draw: 1.5)
    log = open_log(write_log(tmp_path / "log", columns), ReadOptions())
    log.prepare_selections()
    write_log(tmp_path / "log", columns | {"price": ["bad"] * 40})
    train = replace(split_log(log, None, (0, 0))[0], is_interleaved=False)
    with pytest.raises(UserError, match="changed while being read"):
        list(InputShard(0, 2).of(train).batches(8))


def test_arrays_survive_packing():
    arrays = [np.arange(3, dtype=np.uint8), np.empty((0, 4), np.float32), np.eye(3)[:, :2].T]
    for ours, theirs in zip(unpacked(packed(arrays)), arrays, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
