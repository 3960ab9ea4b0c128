"""Parses a log on several ranks: each converts a slice of every block, and all get the whole."""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from keyrow._base.errors import UserError
from keyrow._base.threads import on_reader_threads
from keyrow._readers.logs.formats.log_file import Block
from keyrow._readers.logs.parsing import Parsed, Parser
from keyrow._readers.logs.rows import Jagged, Rows, join
from keyrow._readers.logs.slices import gather_slices, local_slice
from keyrow._readers.ranks import Arrays, Ranks

NumberedBlock = tuple[int, Parser, Block]  # With the index of its file, and that file's parser.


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
