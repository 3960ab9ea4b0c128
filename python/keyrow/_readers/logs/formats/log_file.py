"""The interface that every file format implements, and the limits that they share."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy.typing as npt
import pyarrow as pa

from keyrow._base import _core
from keyrow._base.errors import UserError
from keyrow._base.escaping import shortened

MAX_COLUMNS = 10_000
MAX_LINE_BYTES = 4 << 20


class DeclaredType(Enum):
    """A column's type according to the file's schema or header."""

    ID = "id"
    NUMBER = "number"
    IDS = "ids"  # A space-separated list.
    NUMBERS = "numbers"  # A space-separated list.
    TIME = "time"
    NESTED = "nested"


class ReadCells(Protocol):
    def __call__(self, rows: npt.NDArray[Any] | None = None, /) -> Sequence[pa.Array]:
        """The wanted columns of all of a block's rows, or of those at these ascending indices."""
        ...


@dataclass(frozen=True)
class Block:
    """Consecutive rows of a file. `offset` and `first_line`, passed to `LogFile.blocks`, resume
    reading at this block."""

    offset: int
    first_line: int
    lines: npt.NDArray[Any]  # Each row's line number, from 1.
    broken: list[tuple[int, str]]  # Each malformed line's number, and what is wrong with it.
    cells: ReadCells  # For a reader thread.

    def only(self, rows: npt.NDArray[Any]) -> "Block":
        """The rows at these ascending indices. Its `cells` does not touch the others."""
        return replace(self, lines=self.lines[rows], broken=[], cells=partial(self.cells, rows))


class LogFile(Protocol):
    path: Path
    names: tuple[str, ...]  # Empty for an empty file.
    written_names: tuple[str, ...]  # As the file spells them, such as `user_id:token`.
    declared: Mapping[int, DeclaredType]
    decimals: tuple[_core.Decimal, ...]  # Each column's decimal mark.
    separator: str | None  # None unless the file is delimited text.
    unit: str  # What messages call a row's position: "line" or "row".

    def blocks(self, wanted: Sequence[int], offset: int = 0, line: int = 0) -> Iterator[Block]:
        """Reads the columns at the positions `wanted`, from the start of the file or from an
        earlier block's `offset` and `first_line`."""
        ...


def text_of(cell: pa.Scalar) -> str:
    value = cell.as_py()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "" if value is None else str(value)


def describe_cell(file: LogFile, line: int, position: int, cell: pa.Scalar) -> str:
    """A cell's location and content, as the start of an error message."""
    return (
        f"{file.path}, {file.unit} {line}, column {position + 1} "
        f"({shortened(file.names[position])}): '{shortened(text_of(cell), 40)}'"
    )


def too_many_columns(path: Path) -> UserError:
    return UserError(f"{path}: has more than {MAX_COLUMNS:,} columns, which is the limit")


def changed_while_read(path: Path) -> UserError:
    return UserError(f"{path}: changed while being read; use a finished copy")


def line_too_long(path: Path, line: int) -> UserError:
    return UserError(
        f"{path}, line {line}: is longer than {MAX_LINE_BYTES:,} bytes, which is the limit"
    )
