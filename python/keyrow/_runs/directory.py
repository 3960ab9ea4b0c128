"""A run's directory: a checkpoint, with the settings, the metrics and a picture beside it."""

import fcntl
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from keyrow._base.errors import UserError, as_user_error
from keyrow._base.files import replacing
from keyrow._checkpoint.directory import EXPORT_MANIFEST, MANIFEST
from keyrow._runs.record import Record, read_record

SETTINGS, METRICS, PICTURE = "settings.json", "metrics.jsonl", "report.png"
TESTED = "tested"  # A folder with the model as it was before it learnt the held-out rows.
_LAUNCHER = ".launcher"
_UNSAVED = ".unsaved"  # Exists from a run's start until its first save is complete.
_CHECKPOINT_FILE = re.compile(r"[0-9a-f]{24}-[a-z0-9-]+\.safetensors")

WriteCheckpoint = Callable[[Path, Any, bool], None]  # Takes `extra`, and `incremental`.


class RunDirectory:
    """A run's directory, locked for writing by one process."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @staticmethod
    @contextmanager
    def claimed(path: Path) -> Iterator["RunDirectory"]:
        with as_user_error():
            if path.exists() and not path.is_dir():
                raise UserError(f"--out: {path} is a file, and must be a directory")
            path.mkdir(parents=True, exist_ok=True)
            lock = (path / ".lock").open("a")
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UserError(f"--out: another `keyrow train` is writing to {path}") from None
            except OSError as error:
                raise UserError(
                    f"--out: cannot lock {lock.name}: {error.strerror}. Choose a directory on a "
                    "file system with locks"
                ) from None
            yield RunDirectory(path)

    def is_of_this_job(self) -> bool:
        """Whether this is a restart, by torchrun, of the command that last trained here."""
        with suppress(OSError, ValueError):
            return (self.path / _LAUNCHER).read_text() == _launcher()
        return False

    def checkpoint_to_resume(self, may_resume: bool) -> Path | None:
        """Raises unless it is free, or holds a run that may be resumed."""
        if (checkpoint := resume_point(self.path)) is None:
            self.check_free()
        elif not may_resume:
            raise UserError(
                f"--out: {self.path} holds a run; add --resume, or choose another directory"
            )
        return checkpoint

    def check_free(self) -> None:
        """Raises unless a new run may write here. Without a checkpoint, only the files of a run
        that never finished a save are replaced."""
        if (self.path / _UNSAVED).exists():
            return
        with as_user_error():
            names = sorted(os.listdir(self.path))
        if any(map(_CHECKPOINT_FILE.fullmatch, names)):
            raise UserError(
                f"--out: {self.path} holds a checkpoint's files without their {MANIFEST}, and they "
                "would be deleted; put that file back, or choose another directory"
            )
        if EXPORT_MANIFEST in names:
            raise UserError(f"--out: {self.path} holds an export; choose another directory")
        for name in (SETTINGS, METRICS, PICTURE, TESTED):
            if name in names:
                raise UserError(
                    f"--out: {self.path / name} would be replaced; choose another directory"
                )

    def start(self, record: Record, train: list[Path], test: list[Path]) -> None:
        """Drops the metrics of the steps that the checkpoint does not have."""
        content = {k: v for k, v in record.to_json().items() if k != "progress"}
        content |= {"train_files": list(map(str, train)), "test_files": list(map(str, test))}
        with as_user_error():
            if (self.path / MANIFEST).exists():
                (self.path / _UNSAVED).unlink(missing_ok=True)
            else:
                (self.path / _UNSAVED).touch()
            with replacing(self.path / SETTINGS) as file:
                file.write(json.dumps(content, indent=1).encode() + b"\n")
            with (self.path / METRICS).open("ab") as file:
                file.truncate(min(file.tell(), record.progress.metrics_bytes))
            (self.path / PICTURE).unlink(missing_ok=True)
            if (name := _launcher()) is not None:
                (self.path / _LAUNCHER).write_text(name)

    def log(self, line: dict[str, Any]) -> None:
        with as_user_error(), (self.path / METRICS).open("a") as file:
            file.write(json.dumps(line) + "\n")

    def metrics(self) -> list[dict[str, Any]]:
        """The lines of the metrics file, except those that are truncated or corrupt."""
        lines = []
        for line in (self.path / METRICS).read_bytes().splitlines():
            with suppress(ValueError, RecursionError):
                lines.append(json.loads(line))
        return list(filter(_is_metrics_line, lines))

    def save(self, record: Record, write: WriteCheckpoint, last: bool) -> None:
        """The last save is a full one, so that a finished run holds each row once."""
        with as_user_error():
            self._write(self.path, record, write, incremental=not last)
            (self.path / _UNSAVED).unlink(missing_ok=True)
            if not record.progress.has_learnt_held_out:
                self._remove_tested()  # Training has gone on from it.

    def store(self, record: Record, write: WriteCheckpoint) -> None:
        """Saves a model that was trained elsewhere, and so has no metrics. A run that is here stays
        whole until the new checkpoint has taken the place of its own."""
        record = replace(record, progress=replace(record.progress, metrics_bytes=0))
        if (self.path / MANIFEST).exists():
            read_record(self.path)  # It refuses a checkpoint that is not a run's.
        else:
            self.check_free()
            self.start(record, [], [])
        with as_user_error():
            write(self.path, record.to_json(), False)
            self._remove_tested()
        self.start(record, [], [])

    def save_tested(self, record: Record, write: WriteCheckpoint) -> None:
        with as_user_error():
            self._write(self.path / TESTED, record, write, incremental=False)

    def _remove_tested(self) -> None:
        if (manifest := self.path / TESTED / MANIFEST).exists():
            manifest.unlink()
            shutil.rmtree(manifest.parent)

    def _write(self, path: Path, record: Record, write: WriteCheckpoint, incremental: bool) -> None:
        with (self.path / METRICS).open("ab") as file:
            os.fsync(file.fileno())
            record.progress.metrics_bytes = file.tell()
        write(path, record.to_json(), incremental)


class FollowerDirectory(RunDirectory):
    """Rank 0's directory, as the other ranks see it. They only take part in its saves."""

    def check_free(self) -> None:
        pass

    def start(self, record: Record, train: list[Path], test: list[Path]) -> None:
        pass

    def log(self, line: dict[str, Any]) -> None:
        pass

    def save(self, record: Record, write: WriteCheckpoint, last: bool) -> None:
        with as_user_error():  # It is an increment only if all ranks ask for one.
            write(self.path, None, True)


def resume_point(run: Path) -> Path | None:
    """The checkpoint that a run's training goes on from, if it has one."""
    return next((path for path in (run / TESTED, run) if (path / MANIFEST).exists()), None)


def _launcher() -> str | None:
    """Identifies the torchrun that started this process, identically across its restarts."""
    if "TORCHELASTIC_RESTART_COUNT" not in os.environ:
        return None
    with suppress(OSError):
        status = Path(f"/proc/{os.getppid()}/stat").read_bytes()
        return f"{os.getppid()} {int(status.rpartition(b')')[2].split()[19])}"  # Its start time.
    return None


def _is_metrics_line(line: object) -> bool:
    if not isinstance(line, dict) or not isinstance(keys := line.get("keys", {}), dict):
        return False
    numbers = [line.get("rows"), *keys.values()]
    numbers += [line.get(name, 0) for name in ("loss", "log_loss", "rmse")]
    return all(isinstance(number, int | float) and abs(number) < 1e300 for number in numbers)
