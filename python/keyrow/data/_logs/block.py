"""What a log's files have in common, whatever their format."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy.typing as npt
import pyarrow as pa

from keyrow._core import Decimal


@dataclass(frozen=True)
class Block:
    """Some rows of a file, and where they start in it."""

    offset: int
    first_line: int
    lines: npt.NDArray[Any]  # Each row's, from 1.
    broken: list[tuple[int, str]]  # Lines that are no rows, and the rest of a message about each.
    cells: Callable[[], list[pa.Array]]  # Of the wanted columns, as text.


class LogFile(Protocol):
    path: Path
    names: tuple[str, ...]  # None if it is empty.
    decimals: tuple[Decimal, ...]  # One for each name.
    unit: str  # What `Block.lines` counts.

    def blocks(self, wanted: Sequence[int], offset: int = 0, line: int = 0) -> Iterator[Block]:
        """From the start, or from that of an earlier block."""
        ...
