"""Replaces a file atomically."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path`, or of what that links to, if the block succeeds.
    It keeps the old file's mode and, where that is allowed, its owner and group."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".keyrow-{os.urandom(6).hex()}.part")
    try:
        old = target.stat() if target.exists() else None
        # A private file's successor must not be open to others even while it is written.
        opener = partial(os.open, mode=0o666 if old is None else 0o600)
        with open(draft, "xb", opener=opener) as file:
            if old is not None:
                copy_access(old, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.filename in (None, str(draft), draft, str(target)):
            error.filename = str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def copy_access(old: os.stat_result, path: Path) -> None:
    for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
        with suppress(OSError):  # Only a group's members may give it a file, and only root a user.
            os.chown(path, owner, group)
    # Some file systems give all files one mode, and refuse to set it.
    if stat.S_IMODE(path.stat().st_mode) != stat.S_IMODE(old.st_mode):
        path.chmod(stat.S_IMODE(old.st_mode))
