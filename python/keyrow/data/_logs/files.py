"""From the paths that a user names to a log's files."""

import os
from collections.abc import Iterable
from pathlib import Path

from keyrow._errors import UserError
from keyrow.data._logs.block import LogFile
from keyrow.data._logs.dialect import Hints
from keyrow.data._logs.names import natural_order
from keyrow.data._logs.parquet_file import ParquetFile
from keyrow.data._logs.streams import reading
from keyrow.data._logs.text_file import TextFile

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_NOTES = ("readme", "license", "licence", "notice")
_NOT_DATA = (".md", ".json", ".yaml", ".yml", ".crc", ".md5", ".sha256", ".py", ".pdf", ".png")


def expand(paths: Paths) -> list[Path]:
    """A directory stands for all data files under it, with day_2 before day_10."""
    given = [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(p) for p in paths]
    if not given:
        raise UserError("no file is named")
    files = []
    for path in given:
        with reading(path):
            if path.is_dir():
                found = [
                    p for p in path.rglob("*") if p.is_file() and _is_data(p.relative_to(path))
                ]
                if not found:
                    raise UserError(f"{path}: is a directory without data files")
                files += sorted(found, key=lambda p: (natural_order(str(p)), p))
            elif path.is_file():
                files.append(path)
            elif path.exists():
                raise UserError(
                    f"{path}: is a pipe or a device, and a log is read more than once; save "
                    "it to a file"
                )
            else:
                raise UserError(f"{path}: there is no such file")
    return files


def open_file(path: Path, hints: Hints) -> LogFile:
    with reading(path), path.open("rb") as file:
        start = file.read(64)
    return ParquetFile(path) if start.startswith(b"PAR1") and 0 in start else TextFile(path, hints)


def _is_data(path: Path) -> bool:
    hidden = any(part.startswith((".", "_")) for part in path.parts)
    return not (hidden or path.stem.lower() in _NOTES or path.suffix.lower() in _NOT_DATA)
