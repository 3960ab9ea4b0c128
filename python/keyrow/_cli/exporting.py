"""`keyrow export`: its steps, and what it reports."""

import os
from pathlib import Path
from typing import Any

from keyrow._base.errors import UserError, as_user_error
from keyrow._base.escaping import escaped
from keyrow._cli.progress import RowProgress, notice
from keyrow._learn.cores import sharing_cores
from keyrow._readers.command_logs import with_label
from keyrow._readers.options import ReadOptions
from keyrow._readers.scoring_data import open_scoring
from keyrow._readers.splits import DataSplit
from keyrow._runs.score_files import PARQUET, check_not_an_input
from keyrow._serve.export_check import ExportCheck
from keyrow._serve.run_export import LoadedRun, check_destination
from keyrow._serve.vectors import holds_vectors, write_vectors
from keyrow._serve.writing import Written


class ExportReport:
    def __init__(self, out: Path, model: str, dtype: str, written: Written) -> None:
        self._figures: dict[str, Any] = {"model": model, "dtype": dtype, **written._asdict()}
        _, size, new = written
        change = "it was up to date" if new == 0 else f"{new:,} of them new"
        self._lines = [f"Exported {model} to {out} as {dtype}: {size:,} bytes, {change}."]

    def add(self, name: str, figures: dict[str, Any], text: str) -> None:
        self._figures[name] = figures
        self._lines += text.splitlines()

    def to_json(self) -> dict[str, Any]:
        return self._figures

    def __str__(self) -> str:
        return "\n".join(map(escaped, self._lines))


def check_destinations(run: Path, out: Path, data: list[Path], vectors: Path | None) -> None:
    with as_user_error():
        check_destination(out)
        if vectors is not None:
            _check_vectors_file(vectors, run, out, data)


def export_with_checks(
    path: Path,
    out: Path,
    dtype: str,
    data: list[Path],
    read_options: ReadOptions,
    vectors: Path | None,
) -> ExportReport:
    """The run, the data and the destinations are all checked before `out` changes."""
    check_destinations(path, out, data, vectors)
    run, check = LoadedRun(path), None
    with sharing_cores():
        if data:
            rows = _open_rows(run, data, read_options)
            with RowProgress("Testing the run", len(rows)) as bar:
                check = ExportCheck(run, rows, bar.advance)
        report = ExportReport(out, run.record.settings.model.value, dtype, run.export(out, dtype))
        if check is not None:
            with RowProgress("Testing the export", len(rows)) as bar:
                result = check.result(out, bar.advance)
            report.add(
                "check",
                vars(result) | {"run": result.run.figures, "export": result.export.figures},
                f"Run:    {result.run} on {result.rows:,} rows\nExport: {result.export}; its "
                f"scores differ by at most {result.max_difference:.2g}",
            )
    if vectors is not None:
        with as_user_error():
            write_vectors(out, vectors, run.parts.description["ids"])
        notice(f"Wrote the vectors to {vectors}.")
    return report


def _open_rows(run: LoadedRun, data: list[Path], read_options: ReadOptions) -> DataSplit:
    with as_user_error():
        columns = with_label(run.record.columns, read_options.label)
    return open_scoring(data, columns, run.record.log_dense, read_options, True, notice)


def _check_vectors_file(file: Path, run: Path, out: Path, data: list[Path]) -> None:
    if file.suffix.lower() not in PARQUET or file.is_dir():
        raise UserError(f"--vectors: {file} must name a Parquet file, such as vectors.parquet")
    target, directory = (Path(os.path.realpath(path)) for path in (file, out))
    if directory.is_relative_to(target):
        raise UserError(f"--vectors: {file} would be a directory of --out; choose another name")
    folder = target.parent
    is_made_by_export = directory.is_relative_to(folder) and not folder.exists()
    if not is_made_by_export and not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UserError(f"--vectors: {folder} is not a directory that can be written to")
    check_not_an_input("--vectors", file, run, data)
    if file.exists() and not (file.is_file() and (not file.stat().st_size or holds_vectors(file))):
        raise UserError(
            f"--vectors: {file} holds something other than vectors, and would be replaced; choose "
            "another name, or remove it"
        )
