"""Puts a survey together from the ranks' slices of each block."""

from collections.abc import Mapping

import numpy as np

from keyrow._base import _core
from keyrow._readers.logs.formats.log_file import Block, LogFile
from keyrow._readers.logs.roles.column_survey import ColumnSurvey
from keyrow._readers.logs.rows import Array
from keyrow._readers.logs.slices import gather_slices
from keyrow._readers.ranks import Arrays, Ranks


class SharedSurvey:
    """The labels and the ranges of numbers depend on the rows' order, so the ranks exchange them
    block by block. All else adds up in any order, and is exchanged once."""

    def __init__(self, ranks: Ranks, columns: Mapping[int, ColumnSurvey]) -> None:
        self._ranks, self._columns = ranks, columns
        self._ranges = {p: (_core.NumberRange(), _core.NumberRange()) for p in columns}

    def add(
        self, file: LogFile, block: Block, local: Mapping[int, ColumnSurvey], labels: Array | None
    ) -> Array | None:
        """Takes this rank's slice, and returns the labels of the whole block."""
        profiles = (profile for c in local.values() for profile in (c.profile, c.items))
        packed = np.array([profile.numbers.packed() for profile in profiles])
        sent = [packed] if labels is None else [packed, labels]
        parts = gather_slices(self._ranks, file, block, sent)
        ranges = [numbers for position in local for numbers in self._ranges[position]]
        for part in parts:
            for numbers, later in zip(ranges, part[0].tolist(), strict=True):
                numbers.append_packed(later)
        return None if labels is None else np.concatenate([part[1] for part in parts])

    def finish(self) -> None:
        """Adds the other ranks' rows to the columns."""
        for position, column in self._columns.items():  # One at a time, which bounds the memory.
            for rank, arrays in enumerate(
                self._ranks.all_gather_arrays("a column's survey", _arrays_of(column))
            ):
                if rank != self._ranks.rank:
                    column.merge(_survey_of(column, arrays))
            column.profile.numbers, column.items.numbers = self._ranges[position]


def _arrays_of(column: ColumnSurvey) -> Arrays:
    packed = [np.frombuffer(p.packed(), np.uint8) for p in (column.profile, column.items)]
    return [*packed, np.array(list(column.lengths), np.int64), np.array([column.has_floats])]


def _survey_of(like: ColumnSurvey, arrays: Arrays) -> ColumnSurvey:
    profile, items = (_core.Profile.unpacked(packed.tobytes()) for packed in arrays[:2])
    lengths, has_floats = set(arrays[2].tolist()), bool(arrays[3][0])
    return ColumnSurvey(like.name, like.declared, profile, items, lengths, has_floats)
