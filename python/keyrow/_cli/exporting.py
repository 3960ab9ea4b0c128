"""`keyrow export`: its steps, and what it reports."""

import os
from dataclasses import dataclass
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
from keyrow._serve.export_check import CheckResult, ExportCheck
from keyrow._serve.run_export import LoadedRun, check_destination
from keyrow._serve.vectors import holds_vectors, write_vectors
from keyrow._serve.writing import Written


@dataclass(frozen=True)
class ExportReport:
    out: Path
    model: str
    dtype: str
    written: Written
    check: CheckResult | None

    def to_json(self) -> dict[str, Any]:
        result = {"model": self.model, "dtype": self.dtype, **self.written._asdict()}
        if (check := self.check) is not None:
            qualities = {"run": check.run.figures, "export": check.export.figures}
            result["check"] = vars(check) | qualities
        return result

    def __str__(self) -> str:
        _, size, new = self.written
        change = "it was up to date" if new == 0 else f"{new:,} of them new"
        lines = [f"Exported {self.model} to {self.out} as {self.dtype}: {size:,} bytes, {change}."]
        if (check := self.check) is not None:
            lines += [
                f"Run:    {check.run} on {check.rows:,} rows",
                f"Export: {check.export}; its scores differ by at most {check.max_difference:.2g}",
            ]
        return "\n".join(map(escaped, lines))


def export_with_checks(
    path: Path,
    out: Path,
    dtype: str,
    data: list[Path],
    read_options: ReadOptions,
    vectors: Path | None,
) -> ExportReport:
    """The run, the data and the destinations are all checked before `out` changes."""
    with as_user_error():
        check_destination(out)
        if vectors is not None:
            _check_vectors_file(vectors, path, out, data)
    run, check, result = LoadedRun(path), None, None
    with sharing_cores():
        if data:
            rows = _open_rows(run, data, read_options)
            with RowProgress("Testing the run", len(rows)) as bar:
                check = ExportCheck(run, rows, bar.advance)
        written = run.export(out, dtype)
        if check is not None:
            with RowProgress("Testing the export", len(rows)) as bar:
                result = check.result(out, bar.advance)
    if vectors is not None:
        with as_user_error():
            write_vectors(out, vectors, run.parts.description["ids"])
        notice(f"Wrote the vectors to {vectors}.")
    return ExportReport(out, run.record.settings.model.value, dtype, written, result)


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
