"""Writes a generated click log."""

import contextlib
import gzip
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from keyrow._base import _core
from keyrow._base.auc import StreamingAuc
from keyrow._base.errors import UserError
from keyrow._base.files import replacing

_CHUNK_ROWS = 32_768


@dataclass(frozen=True)
class Generated:
    rows: int
    click_rate: float
    best_auc: float | None  # That of the true probabilities, from which the labels were drawn.


def generate_criteo(path: Path, rows: int, seed: int, advance: Callable[[int], None]) -> Generated:
    """Writes raw Criteo lines, gzipped if the name ends in `.gz`. All or nothing."""
    auc, clicks = StreamingAuc(), 0
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file, _compressing(file, path.suffix == ".gz") as stream:
            for first in range(0, rows, _CHUNK_ROWS):
                logits = np.empty(min(_CHUNK_ROWS, rows - first), np.float32)
                labels = np.empty(len(logits), np.uint8)
                stream.write(_core.generate_criteo(seed, first, logits, labels))
                auc.add(logits, labels)
                clicks += int(labels.sum())
                advance(len(labels))
    except OSError as error:
        raise UserError(f"{path}: cannot be written: {error.strerror}") from None
    return Generated(rows, clicks / rows, auc.value())


def _compressing(
    file: IO[bytes], wanted: bool
) -> contextlib.AbstractContextManager[IO[bytes] | gzip.GzipFile]:
    if not wanted:
        return contextlib.nullcontext(file)
    # With no name and no time in its header, the same seed gives the same bytes.
    return gzip.GzipFile(filename="", mode="wb", compresslevel=1, fileobj=file, mtime=0)
