"""Where a log's rows come from, files or a table in memory, and how messages speak of each."""

import dataclasses
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import pyarrow as pa

from keyrow._base.errors import UserError
from keyrow._readers.options import FRAME, ReadOptions

Source: TypeAlias = "list[Path] | pa.Table"

_FLAGS = "|".join(field.name.replace("_", "-") for field in dataclasses.fields(ReadOptions))
_FLAG = re.compile(rf"(?<![\w'-])--({_FLAGS})(?![\w-])( regression\b| X\b| (?='))?")


def paths_of(source: Source) -> list[Path]:
    """The first of them names the source in messages."""
    return [FRAME] if isinstance(source, pa.Table) else source


@contextmanager
def worded_for(source: object) -> Iterator[None]:
    """Errors about a frame name arguments, such as `sparse=`, instead of flags."""
    try:
        yield
    except UserError as error:
        if not isinstance(source, pa.Table):
            raise
        raise UserError(_FLAG.sub(_as_argument, str(error))) from None


def _as_argument(flag: re.Match[str]) -> str:
    value = (flag[2] or "").strip().replace("regression", "'regression'")
    return f"{flag[1].replace('-', '_')}={value}"
