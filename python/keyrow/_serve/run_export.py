"""Exports a run of any model, without its framework."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from keyrow._base.errors import UserError, as_user_error
from keyrow._checkpoint.array_calls import load
from keyrow._checkpoint.directory import MANIFEST
from keyrow._runs.record import read_record, record_of
from keyrow._serve.input_metadata import input_metadata
from keyrow._serve.model_parts import model_parts
from keyrow._serve.writing import Written, write_export


class LoadedRun:
    """What scoring needs of a run, in memory. All of it is from one save, also while the run is
    still training."""

    def __init__(self, path: Path) -> None:
        read_record(path)  # It refuses what is not a run before any table is read.
        with as_user_error():
            checkpoint = load(path)
        self.path, self.record = path, record_of(checkpoint.extra, path)
        try:
            self.parts = model_parts(self.record, checkpoint)
        except (KeyError, ValueError) as error:
            raise UserError(f"{path}: its weights do not fit its settings ({error})") from None
        for name, tensor in self.parts.tensors.items():
            if not np.isfinite(tensor).all():
                raise UserError(
                    f"{path}: {name} has a value that is not finite, so the model has diverged. "
                    "Use an earlier run, or train again."
                )

    def export(self, out: Path, dtype: str) -> Written:
        tables = [replace(table, dtype=dtype) for table in self.parts.tables]
        metadata = {"model": self.parts.description, "inputs": input_metadata(self.record)}
        with as_user_error():
            return write_export(out, tables, self.parts.tensors, json.dumps(metadata))


def check_destination(out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise UserError(f"--out: {out} is a file, and must be a directory")
    if (out / MANIFEST).exists():
        raise UserError(f"--out: {out} holds a run or a checkpoint; choose another directory")


def export_run(run: Path, out: Path, dtype: str = "float32") -> Written:
    return LoadedRun(run).export(out, dtype)
