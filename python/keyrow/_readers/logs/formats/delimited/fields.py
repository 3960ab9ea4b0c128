"""Columns of text without quotes, which the engine can read where they lie."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from keyrow._base import _core
from keyrow._base.arrow import text_array


class FieldColumns(Sequence[pa.Array]):
    """The fields at `positions`. A column is copied into an array only when it is asked for."""

    def __init__(self, fields: _core.Fields, positions: Sequence[int]) -> None:
        self.fields, self.positions = fields, positions

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self._split(self.positions[index])
        return self._split([self.positions[index]])[0]

    def __iter__(self) -> Iterator[pa.Array]:
        return iter(self._split(self.positions))

    def _split(self, positions: Sequence[int]) -> list[pa.Array]:
        offsets = np.empty((len(positions), self.fields.rows + 1), np.int32)
        cells = self.fields.split(positions, offsets)
        return [text_array(column, cells) for column in offsets]
