"""An estimator is pickled as the files of its checkpoint, which later releases open as a run."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


def files_of(save: Callable[[Path], None]) -> dict[str, bytes]:
    with opened_files({}) as folder:
        save(folder)
        return {path.name: path.read_bytes() for path in sorted(folder.glob("[!.]*"))}


@contextmanager
def opened_files(files: dict[str, bytes]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="keyrow-") as folder:
        for name, content in files.items():
            Path(folder, Path(name).name).write_bytes(content)
        yield Path(folder)
