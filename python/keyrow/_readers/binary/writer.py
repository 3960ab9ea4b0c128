"""Writes a split-binary data set atomically."""

import ctypes
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from keyrow._base.errors import UserError, as_user_error
from keyrow._base.files import copy_access
from keyrow._readers.binary.spec import SPEC_NAME, FeatureSpec
from keyrow._readers.logs.columns import Columns
from keyrow._readers.logs.rows import Array, Rows

_SIGNATURE = {"written_by": "keyrow"}
_SKETCH_SIZE = 4096


class _KeyStats:
    """Tracks one feature's largest key, and estimates how many distinct keys it has."""

    def __init__(self) -> None:
        self._largest = 0  # As unsigned, so that a negative key is large.
        self._sketch = np.empty(0, np.uint64)  # K minimum hashes, for the distinct count.

    def add(self, keys: Array) -> None:
        self._largest = max(self._largest, int(keys.view(np.uint64).max(initial=0)))
        hashes = keys.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        hashes = (hashes ^ hashes >> np.uint64(32)) * np.uint64(0xBF58476D1CE4E5B9)
        if len(self._sketch) == _SKETCH_SIZE:
            hashes = hashes[hashes < self._sketch[-1]]
        self._sketch = np.union1d(self._sketch, hashes)[:_SKETCH_SIZE]

    @property
    def are_indices(self) -> bool:
        return self._largest < 2**31 - 2

    def cardinality(self) -> int:
        """The largest index plus one. For raw keys, an estimate of the distinct count."""
        if self.are_indices:
            return self._largest + 1
        if len(self._sketch) < _SKETCH_SIZE:
            return len(self._sketch)
        return (_SKETCH_SIZE - 1) * 2**64 // int(self._sketch[-1])


def write_dataset(
    out: Path,
    columns: Columns,
    mappings: Mapping[str, Iterable[Rows]],
    advance: Callable[[int], None],
    metadata: Mapping[str, Any],
    sizes: Mapping[str, int] | None = None,
) -> tuple[FeatureSpec, dict[str, int]]:
    """Returns the spec and each mapping's row count. `sizes` has the known cardinalities."""
    out = Path(os.path.realpath(out))
    with as_user_error():
        check_replaceable(out)
        out.parent.mkdir(parents=True, exist_ok=True)
        draft = out.with_name(f".keyrow-{secrets.token_hex(6)}.part")
        draft.mkdir()
        try:
            rows = _fill(draft, columns, mappings, advance, metadata, sizes or {})
            check_replaceable(out)
            if out.exists():
                copy_access(out.stat(), draft)
            _swap(draft, out)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return FeatureSpec.from_yaml(out), rows


def check_replaceable(out: Path) -> None:
    """Raises unless `out` is absent, empty, or only holds what an earlier conversion wrote."""
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    with suppress(UserError):
        spec = FeatureSpec.from_yaml(out / SPEC_NAME)
        spec_files = {
            out / SPEC_NAME,
            *(
                out / c["files"][0]
                for chunks in spec.source_spec.values()
                for c in chunks
                if c["files"]
            ),
        }
        is_ours = isinstance(spec.metadata, dict) and _SIGNATURE.items() <= spec.metadata.items()
        if is_ours and {path for path in out.rglob("*") if not path.is_dir()} <= spec_files:
            return
    raise UserError(
        f"--out: {out} has files that `keyrow convert` did not write; choose another directory"
    )


def _fill(
    folder: Path,
    columns: Columns,
    mappings: Mapping[str, Iterable[Rows]],
    advance: Callable[[int], None],
    metadata: Mapping[str, Any],
    sizes: Mapping[str, int],
) -> dict[str, int]:
    def layout(cardinalities: dict[str, int]) -> FeatureSpec:
        return FeatureSpec.default(
            columns.dense, cardinalities, columns.label or "label", list(mappings), folder
        )

    seen = {name: _KeyStats() for name in columns.sparse}
    paths = {
        m: [folder / chunk["files"][0] for chunk in chunks]
        for m, chunks in layout(dict.fromkeys(seen, 1)).source_spec.items()
    }
    counts = {
        m: _write_mapping(paths[m], columns, stream, seen, advance)
        for m, stream in mappings.items()
    }

    spec = layout({name: sizes.get(name) or ids.cardinality() for name, ids in seen.items()})
    raw = [name for name, ids in seen.items() if not ids.are_indices]
    for name in raw:
        spec.feature_spec[name]["dtype"] = "int64"
    for files in paths.values():
        for path, name in zip(files[len(files) - len(seen) :], seen, strict=True):
            _narrow(path, spec.feature_spec[name]["dtype"])
        for path in (*files, files[0].parent):
            _sync(path)
    spec.metadata = {**metadata, **_SIGNATURE, "raw_keys": raw}
    spec.to_yaml()
    _sync(folder)
    return counts


def _write_mapping(
    paths: list[Path],
    columns: Columns,
    stream: Iterable[Rows],
    seen: dict[str, _KeyStats],
    advance: Callable[[int], None],
) -> int:
    paths[0].parent.mkdir()
    total = 0
    with ExitStack() as stack:
        files = [stack.enter_context(path.open("wb")) for path in paths]
        for rows in stream:
            for feature in rows.bags:
                raise UserError(
                    f"column {columns.sparse[feature]!r} has bags of ids, and a split-binary file "
                    "holds one id a row; leave it out with --ignore"
                )
            for _, column in np.argwhere(np.abs(rows.dense) >= 65520)[:1]:
                raise UserError(
                    f"column {columns.dense[column]!r} has a number too large for float16; "
                    "scale it down"
                )
            arrays = [rows.dense.astype("<f2", order="C")] if columns.dense else []
            for file, array in zip(
                files, [*arrays, rows.labels.astype(np.uint8), *rows.keys], strict=True
            ):
                file.write(np.ascontiguousarray(array).data)
            for ids, keys in zip(seen.values(), rows.keys, strict=True):
                ids.add(keys)
            total += len(rows)
            advance(len(rows))
    return total


def _narrow(path: Path, dtype: str) -> None:
    """Converts an int64 file to `dtype` in place. The writer never overtakes the reader."""
    if dtype == "int64":
        return
    with path.open("rb") as source, path.open("r+b") as target:
        while piece := source.read(8 << 20):
            target.write(np.frombuffer(piece, np.int64).astype(dtype).data)
        target.truncate()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _swap(draft: Path, out: Path) -> None:
    """Moves `draft` to `out`, and whatever was at `out` to `draft`."""
    here, exchange = -100, 2  # AT_FDCWD and RENAME_EXCHANGE.
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", lambda *_: -1)
    if not out.exists():
        draft.rename(out)
    elif renameat2(here, os.fsencode(draft), here, os.fsencode(out), exchange) != 0:
        old = out.rename(draft.with_suffix(".old"))  # This file system cannot do it in one move.
        draft.rename(out)
        old.rename(draft)
    _sync(out.parent)
