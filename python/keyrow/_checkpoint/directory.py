"""Opens a checkpoint's directory for one save or load."""

import os
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, TypeVar

from keyrow._base import _core

MANIFEST = "keyrow.json"
EXPORT_MANIFEST = "keyrow-export.json"
Path = str | os.PathLike[str]
_Access = TypeVar("_Access", _core.Saver, _core.Loader)
_open: set[tuple[int, str]] = set()  # Threads, and the directories that they have open.


@contextmanager
def opened(operation: str, path: Path, kind: type[_Access], *more: Any) -> Iterator[_Access]:
    """Holds the directory's lock."""
    claim = threading.get_ident(), os.path.realpath(text := checked_path(operation, path))
    if claim in _open:
        raise RuntimeError(
            f"[{operation}] {text} is in the middle of a save or load on this thread. From a "
            "signal handler, set a flag, and save between two steps"
        )
    try:
        _open.add(claim)
        while True:
            with suppress(InterruptedError):  # Signal handlers run while it waits for the lock.
                access = kind(text, *more)
                break
        with closing(access):
            yield access
    finally:
        _open.discard(claim)


def checked_path(operation: str, path: Path) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(
            f"[{operation}] the first argument is the path, not a {type(path).__name__}"
        )
    if "\0" in (text := os.fsdecode(path)) or not text:
        raise ValueError(f"[{operation}] {text!r} is not a path")
    return text
