"""Expands the paths that a user names into a log's data files."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

from keyrow._base.errors import UserError
from keyrow._readers.logs.formats.detection import count_json_lines
from keyrow._readers.logs.formats.text_stream import TextStream, file_errors
from keyrow._readers.logs.names import format_names, natural_order

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
_DATA = (".csv", ".tsv", ".parquet", ".pq", ".jsonl", ".ndjson", ".dat", ".inter")
_NOTES = (
    "readme",
    "license",
    "licence",
    "notice",
    "changelog",
    "copying",
    "manifest",
    "description",
    "md5sums",
    "sha256sums",
)
_NOT_DATA = frozenset(
    ".md .rst .html .pdf .png .jpg .svg .yaml .yml .toml .ini .xml .pbtxt .avsc .crc .md5 .sha256 "  # noqa: SIM905
    ".py .ipynb .sh .sql .safetensors .keyrow .pt .db .dvc .lock .bak .tmp .part .crdownload "
    ".inprogress ._copying_".split()
)
_WRITTEN_BY_KEYROW = ("keyrow.json", "settings.json", "feature_spec.yaml")
# Such a table keeps files that it has replaced, and only its own log says which are live.
_TABLE_FORMATS = {"Delta": "_delta_log", "Hudi": ".hoodie", "Iceberg": "metadata/*.metadata.json"}


def expand(paths: Paths) -> tuple[list[Path], list[Path]]:
    """The data files, and the skipped entries. A directory stands for all data files under it, with
    day_2 before day_10."""
    given = [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(p) for p in paths]
    if not given:
        raise UserError("no file is named")
    files: list[Path] = []
    skipped: list[Path] = []
    for path in given:
        with file_errors(path):
            if path.is_dir():
                inner = path.resolve()
                while "=" in inner.name or inner.name == "data":  # It may be a part of a table.
                    _refuse_table(inner := inner.parent)
                entries = sorted(_walk(path, set()), key=lambda e: (natural_order(str(e[0])), e[0]))
                files += (found := [entry for entry, is_data in entries if is_data])
                skipped += (others := [entry for entry, is_data in entries if not is_data])
                if not found:
                    only = f"; it has {format_names([other.name for other in others])}" * bool(
                        others
                    )
                    raise UserError(f"{path}: is a directory without data files{only}")
            elif path.is_file():
                files.append(path)
            elif path.exists():
                raise UserError(
                    f"{path}: is a pipe or a device, and a log is read more than once; save "
                    "it to a file"
                )
            else:
                raise UserError(f"{path}: there is no such file")
    return files, skipped


def _walk(folder: Path, seen: set[Path]) -> Iterator[tuple[Path, bool]]:
    """Each entry, and whether it is a data file. A target of several links counts once."""
    _refuse_table(folder)
    seen.add(folder.resolve())
    for entry in sorted(folder.iterdir(), key=lambda entry: (entry.is_symlink(), entry)):
        if entry.resolve() in seen:
            yield entry, False
        elif entry.is_dir() and _may_hold_data(entry):
            yield from _walk(entry, seen)
        else:
            if is_data := entry.is_file() and _is_data(entry):
                seen.add(entry.resolve())
            yield entry, is_data


def _refuse_table(folder: Path) -> None:
    for name, pattern in _TABLE_FORMATS.items():
        if any(folder.glob(pattern)):
            raise UserError(
                f"{folder}: is a table of {name}, whose folder may hold removed files, so that "
                "rows would count twice. Export it as Parquet, or name its live files."
            )


def _may_hold_data(folder: Path) -> bool:
    is_hidden = folder.name.startswith((".", "_")) and "=" not in folder.name
    return not is_hidden and not any((folder / name).exists() for name in _WRITTEN_BY_KEYROW[::2])


def _is_data(path: Path) -> bool:
    name = path.name.lower()
    inner = Path(Path(name).stem if name.endswith(_COMPRESSED) else name)
    if name.startswith((".", "~$")) or name.endswith("~") or inner.suffix in _NOT_DATA:
        return False
    if name == "keyrow-export.json":
        return False
    if name == "metrics.jsonl":
        return not any(path.with_name(marker).exists() for marker in _WRITTEN_BY_KEYROW)
    if inner.suffix == ".json":  # Metadata is one document, and Spark's parts may have one line.
        with closing(TextStream(path, errors="replace").chunks()) as chunks:  # type: ignore[type-var]
            return count_json_lines(next(chunks, b"")) > (not name.startswith("part"))
    is_marker = name.startswith("_") and not Path(name).suffix
    return inner.suffix in _DATA or not (is_marker or inner.stem in _NOTES)
