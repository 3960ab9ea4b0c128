"""Parses a log on several ranks: each converts a slice of every block, and all get the whole."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from keyrow._base.errors import UserError
from keyrow._base.processes import shard_bounds
from keyrow._base.threads import on_reader_threads
from keyrow._readers.logs.formats.log_file import Block, LogFile
from keyrow._readers.logs.parsing import Parsed, Parser
from keyrow._readers.logs.rows import Array, Jagged, Rows, join
from keyrow._readers.ranks import Arrays, Ranks

NumberedBlock = tuple[int, Parser, Block]  # With the index of its file, and that file's parser.


def local_rows(block: Block, ranks: Ranks) -> range:
    return range(*shard_bounds(len(block.lines), ranks.size)[ranks.rank : ranks.rank + 2])


def local_slice(block: Block, ranks: Ranks) -> Block:
    rows = local_rows(block, ranks)
    return block if ranks.size == 1 else block.only(np.arange(rows.start, rows.stop))


def gather_slices(
    ranks: Ranks, file: LogFile, block: Block, arrays: Sequence[Array]
) -> list[Arrays]:
    """What each rank has made of its slice of the block."""
    place = np.array([block.offset, block.first_line, len(block.lines), len(block.broken)])
    parts = ranks.all_gather_arrays("a block of a log", [place, *arrays])
    if any(not np.array_equal(part[0], place) for part in parts):
        raise UserError(f"{file.path}: differs between the ranks; give them all the same files")
    return [part[1:] for part in parts]


def parse_together(blocks: Iterable[NumberedBlock], ranks: Ranks) -> Iterator[tuple[int, Parsed]]:
    tasks = (partial(_parse_slice, numbered, ranks) for numbered in blocks)
    for (number, parser, block), arrays in on_reader_threads(tasks):
        parts = gather_slices(ranks, parser.file, block, arrays)
        if all(parts):
            rows = join([_rows_of(part[1:], parser) for part in parts])
            yield number, Parsed(parser, block, rows, np.concatenate([part[0] for part in parts]))
        else:  # A rank has met a mistake. This raises on all the error that one process would.
            yield number, parser.parse(block)


def _parse_slice(numbered: NumberedBlock, ranks: Ranks) -> tuple[NumberedBlock, Arrays]:
    _, parser, block = numbered
    try:
        parsed = parser.parse(local_slice(block, ranks))
    except UserError:
        return numbered, []
    return numbered, [parsed.has_other_class, *_arrays_of(parsed.rows)]


def _arrays_of(rows: Rows) -> Arrays:
    weights = np.empty(0) if rows.weights is None else rows.weights
    arrays = [rows.labels, rows.dense, rows.keys, weights, np.array(list(rows.bags), np.int64)]
    return arrays + [array for bags in rows.bags.values() for array in (bags.offsets, bags.values)]


def _rows_of(arrays: Arrays, parser: Parser) -> Rows:
    labels, dense, keys, weights, features, *rest = arrays
    bags = dict(zip(features.tolist(), map(Jagged, rest[::2], rest[1::2]), strict=True))
    return Rows(labels, dense, keys, bags, None if parser.weight_column is None else weights)
