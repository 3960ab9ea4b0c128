"""Remembers which logs a model has counted. If one of them comes again, its rows must first leave
the counts, or each would see its own label there.

A log is known by checksums of its first rows, column by column. So it is recognized with columns
added or left out, with other weights, and with more rows at its end.
"""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from keyrow._learn.training_data import TrainingData
from keyrow._readers.batch import ArrayBatch
from keyrow._readers.binary.files import BinarySplit
from keyrow._readers.splits import DataSplit, LogSplit
from keyrow._runs.record import Record
from keyrow._runs.table_configs import table_names

_LENGTHS = (32, 1024)  # Of the leading rows that have checksums. Fewer could recur by chance.
_MAX_COLUMNS, _MAX_LOGS = 8, 256
_LABELS = ""  # No column has this name.

Checksums = dict[str, list[int]]


def history_of(data: TrainingData, parent: Record | None) -> dict[str, Any]:
    """The entries of a new run's recipe:

    - `log`, its own, and `earlier_logs`: each one's `checksums`, and how many `rows` are counted.
    - `repeated_rows`: how many of its log's first rows the parent has counted.
    - `has_earlier_rows`: whether the counts hold rows of any other log.
    """
    checksums, held_out = _checksums_of(data), len(data.test) * data.is_held_out
    history = {
        "log": {"checksums": checksums, "rows": len(data.train), "held_out": held_out},
        "earlier_logs": [],
        "repeated_rows": 0,
        "has_earlier_rows": False,
    }
    if parent is None:
        return history
    last, progress = parent.recipe["log"], parent.progress
    # A run that was stopped has counted only a part of its log.
    counted = progress.row or (last["rows"] if progress.epoch else parent.recipe["repeated_rows"])
    if progress.has_learnt_held_out:
        counted = last["rows"] + last["held_out"]
    logs = [*parent.recipe["earlier_logs"], {"checksums": last["checksums"], "rows": counted}]
    same = [log for log in logs if _match(log["checksums"], checksums)]
    return history | {
        "earlier_logs": [log for log in logs if log["checksums"] and log not in same][-_MAX_LOGS:],
        "repeated_rows": max((log["rows"] for log in same), default=0),
        "has_earlier_rows": parent.recipe["has_earlier_rows"] or logs[-1] not in same,
    }


def has_learnt_test_rows(parent: Record, data: TrainingData) -> bool:
    return data.is_held_out and history_of(data, parent)["repeated_rows"] > len(data.train)


def first_rows(data: TrainingData, rows: int, block_rows: int) -> Iterator[ArrayBatch]:
    """In the log's own order, and on into the held-out rows."""
    for split in (data.train, data.test)[: 1 + data.is_held_out]:
        for block in _unshuffled(split).batches(block_rows):
            if rows <= 0:
                return
            yield block if len(block.labels) <= rows else block.with_samples(slice(0, rows))
            rows -= len(block.labels)


def _checksums_of(data: TrainingData) -> Checksums:
    head, checksums = next(first_rows(data, _LENGTHS[-1], _LENGTHS[-1])), Checksums()
    names = [*table_names(data.columns.sparse), *table_names(data.columns.dense)]
    for rows in (head.with_samples(slice(0, n)) for n in _LENGTHS if n <= len(head.labels)):
        cells = [*rows.keys_by_feature().values(), *(() if rows.dense is None else rows.dense.T)]
        columns = islice(zip(names, cells, strict=True), _MAX_COLUMNS)
        for name, values in ((_LABELS, rows.labels), *columns):
            checksums.setdefault(name, []).append(zlib.crc32(np.ascontiguousarray(values).data))
    return checksums


def _match(first: Checksums, second: Checksums) -> bool:
    shared = first.keys() & second.keys()
    return len(shared) > 1 and all(
        a == b for name in shared for a, b in zip(first[name], second[name], strict=False)
    )


def _unshuffled(split: DataSplit) -> DataSplit:
    if isinstance(split, LogSplit):
        return replace(split, shuffle_buffer=0)
    return replace(split, shuffle=False) if isinstance(split, BinarySplit) else split
