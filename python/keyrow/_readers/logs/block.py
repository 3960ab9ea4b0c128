"""What a log's files have in common, whatever their format."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any, Protocol

import numpy.typing as npt
import pyarrow as pa

from keyrow._base import _core
from keyrow._base.errors import UserError
from keyrow._base.escaping import shortened

MOST_COLUMNS = 10_000
MOST_LINE_BYTES = 4 << 20


class Declared(Enum):
    """What a schema or a header says that a column holds."""

    ID = "id"
    NUMBER = "number"
    IDS = "ids"  # Between spaces, as are
    NUMBERS = "numbers"
    TIME = "time"
    NESTED = "nested"


@dataclass(frozen=True)
class Block:
    """Some rows of a file, and where they start in it."""

    offset: int
    first_line: int
    lines: npt.NDArray[Any]  # Each row's, from 1.
    broken: list[tuple[int, str]]  # Lines that are no rows, and the rest of a message about each.
    cells: Callable[[], list[pa.Array]]  # Of the wanted columns: text, numbers, or lists of them.


class LogFile(Protocol):
    path: Path
    names: tuple[str, ...]  # None if it is empty.
    written_names: tuple[str, ...]  # With what tools add to them, such as `user_id:token`.
    declared: Mapping[int, Declared]
    decimals: tuple[_core.Decimal, ...]  # One for each name.
    separator: str | None  # Of delimited text.
    unit: str  # What `Block.lines` counts.

    def blocks(self, wanted: Sequence[int], offset: int = 0, line: int = 0) -> Iterator[Block]:
        """From the start, or from that of an earlier block."""
        ...


def describe_cell(file: LogFile, line: int, position: int, cell: pa.Scalar) -> str:
    """Its place and its content, as the start of a message."""
    value = cell.as_py()
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return (
        f"{file.path}, {file.unit} {line}, column {position + 1} "
        f"({shortened(file.names[position])}): '{'' if value is None else shortened(text, 40)}'"
    )


def too_many_columns(path: Path) -> UserError:
    return UserError(f"{path}: has more than {MOST_COLUMNS:,} columns, which is the limit")


def line_too_long(path: Path, line: int) -> UserError:
    return UserError(
        f"{path}, line {line}: is longer than {MOST_LINE_BYTES:,} bytes, which is the limit"
    )
