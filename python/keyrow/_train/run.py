"""A run's directory: a checkpoint, with the settings, the metrics and a picture beside it."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from keyrow._checkpoint import calls
from keyrow._errors import UserError, as_user_error
from keyrow._files import replacing
from keyrow._train.record import MANIFEST, Record
from keyrow._train.team import launcher

SETTINGS, METRICS, PICTURE = "settings.json", "metrics.jsonl", "report.png"
_LAUNCHER = ".launcher"
_MOST_INCREMENTS = 16


class RunDirectory:
    """Open for writing, by one process at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._increments = _MOST_INCREMENTS
        self._full_bytes = 0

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
            except OSError:
                pass  # The file system has no locks.
            yield RunDirectory(path)

    def has_checkpoint(self) -> bool:
        return (self.path / MANIFEST).exists()

    def is_of_this_job(self) -> bool:
        """Whether this is a restart, by torchrun, of the command that last trained here."""
        with suppress(OSError, ValueError):
            return (self.path / _LAUNCHER).read_text() == launcher()
        return False

    def check_free(self) -> None:
        """Files of these names are replaced only if an earlier run made them."""
        with suppress(OSError, ValueError, TypeError):
            if "keyrow_run" in json.loads((self.path / SETTINGS).read_text()):
                return
        for name in (SETTINGS, METRICS, PICTURE):
            if (self.path / name).exists():
                raise UserError(
                    f"--out: {self.path / name} would be replaced; choose another directory"
                )

    def start(self, record: Record, files: dict[str, list[str]]) -> None:
        """Drops the metrics of the steps that the checkpoint does not have."""
        content = {k: v for k, v in record.to_json().items() if k != "progress"} | files
        with as_user_error():
            with replacing(self.path / SETTINGS) as file:
                file.write(json.dumps(content, indent=1).encode() + b"\n")
            with (self.path / METRICS).open("ab") as file:
                file.truncate(min(file.tell(), record.progress.metrics_bytes))
            (self.path / PICTURE).unlink(missing_ok=True)
            if (name := launcher()) is not None:
                (self.path / _LAUNCHER).write_text(name)

    def log(self, line: dict[str, Any]) -> None:
        with as_user_error(), (self.path / METRICS).open("a") as file:
            file.write(json.dumps(line) + "\n")

    def metrics(self) -> list[dict[str, Any]]:
        lines = []
        for line in (self.path / METRICS).read_bytes().splitlines():
            with suppress(ValueError):  # One that was cut by a crash.
                lines.append(json.loads(line))
        return lines

    def save(
        self, record: Record, model: torch.nn.Module, optimizer: torch.optim.Optimizer, last: bool
    ) -> None:
        """An increment, until the increments are many or take more room than a full save."""
        with as_user_error():
            with (self.path / METRICS).open("ab") as file:
                os.fsync(file.fileno())
                record.progress.metrics_bytes = file.tell()
            small = self._increments < _MOST_INCREMENTS and self._bytes() < 2 * self._full_bytes
            incremental = small and not last
            calls.save(self.path, model, optimizer, extra=record.to_json(), incremental=incremental)
            self._increments = self._increments + 1 if incremental else 0
            self._full_bytes = self._full_bytes if incremental else self._bytes()

    def _bytes(self) -> int:
        return sum(file.stat().st_size for file in self.path.glob("*.safetensors"))


class FollowedDirectory(RunDirectory):
    """That of rank 0, as the other ranks see it. They only take part in its saves."""

    def check_free(self) -> None:
        pass

    def start(self, record: Record, files: dict[str, list[str]]) -> None:
        pass

    def log(self, line: dict[str, Any]) -> None:
        pass

    def save(
        self, record: Record, model: torch.nn.Module, optimizer: torch.optim.Optimizer, last: bool
    ) -> None:
        with as_user_error():  # It is an increment only if all ranks ask for one.
            calls.save(self.path, model, optimizer, incremental=True)
