"""Where a command may write its scores, and the rows that `keyrow predict` writes there."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from keyrow._base.arrow import nullable_floats
from keyrow._base.errors import UserError
from keyrow._base.files import replacing
from keyrow._checkpoint.directory import MANIFEST
from keyrow._readers.binary.spec import SPEC_NAME, find_feature_spec
from keyrow._readers.logs.folders import expand
from keyrow._readers.logs.names import normalized
from keyrow._readers.logs.raw_columns import RawColumns
from keyrow._runs.directory import METRICS, PICTURE, SETTINGS
from keyrow._runs.score_formats import CsvSink, JsonSink, ParquetSink, Sink

_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
PARQUET, _JSON_LINES, _TABS = (".parquet", ".pq"), (".jsonl", ".ndjson"), (".tsv", ".tab")
_NOT_WRITTEN = frozenset(
    ".json .xlsx .xls .ods .zip .7z .tar .tgz .lz4 .br .snappy .zstd .gzip .npy .npz .pkl .pickle "  # noqa: SIM905
    ".pt .h5 .hdf5 .feather .arrow .orc .avro .db .sqlite .xml .html .safetensors".split()
)


def check_output(output: Path, run: Path, data: list[Path]) -> None:
    suffix, compression = _format_of(output)
    if suffix in _NOT_WRITTEN or (compression and suffix in PARQUET):
        raise UserError(
            f"-o: {output} names a format that is not written; use .csv, .tsv or .jsonl, each "
            "also with .gz, .bz2, .xz or .zst, or .parquet"
        )
    check_not_an_input("-o", output, run, data)


def check_not_an_input(flag: str, output: Path, run: Path, data: list[Path]) -> None:
    if not output.is_file():
        return
    run_files = [run / name for name in (MANIFEST, SETTINGS, METRICS, PICTURE)]
    inputs = [*run_files, *run.glob("*.safetensors"), *data]
    if (spec := find_feature_spec(data)) is None:
        inputs += expand(data)[0] if data else []
    else:
        chunks = (chunk for mapping in spec.source_spec.values() for chunk in mapping)
        inputs += [spec.base_directory / name for chunk in chunks for name in chunk["files"]]
        inputs.append(spec.base_directory / SPEC_NAME)
    inputs += [file for folder in data if folder.is_dir() for file in folder.rglob("*")]
    if any(path.exists() and output.samefile(path) for path in inputs):
        raise UserError(f"{flag}: {output} is one of the inputs, and would be replaced")


def check_finite(run: Path, logits: npt.NDArray[Any], rows_before: int) -> None:
    for row in np.flatnonzero(~np.isfinite(logits))[:1]:
        raise UserError(
            f"{run}: the model gives {logits[row]} for row {rows_before + row + 1:,}, so some of "
            "its weights have diverged. Use an earlier run, or train again."
        )


class ScoreWriter:
    """Writes each score after its sample's `kept` cells. `gaps` has, for each skipped line, the
    number of scores before its empty one."""

    def __init__(self, name: str, gaps: npt.NDArray[np.int64], kept: RawColumns | None) -> None:
        self._gaps, self._kept, self._field = gaps, kept, pa.field(name, pa.float64())
        self._schema = pa.schema([*([] if kept is None else kept.schema), self._field])
        self._sink, self.scores = Sink(), 0
        if name in map(normalized, self._schema.names[:-1]):
            raise UserError(
                f"--keep: the scores' column is named {name} too; rename yours, or leave it out"
            )

    @property
    def formulas(self) -> int:
        """The cells that were given a leading apostrophe."""
        return self._sink.formulas

    @contextmanager
    def opened(self, output: Path) -> Iterator[None]:
        with opened_sink(output, self._schema) as self._sink:
            yield

    def write(self, scores: npt.NDArray[np.float64]) -> None:
        done, self.scores = self.scores, self.scores + len(scores)
        first, last = np.searchsorted(self._gaps, [done + (done > 0), self.scores + 1])
        column = nullable_floats(np.insert(scores, self._gaps[first:last] - done, np.nan))
        kept = [] if self._kept is None else self._kept.take(len(column)).columns
        self._sink.write(pa.Table.from_arrays([*kept, column], schema=self._schema))


@contextmanager
def opened_sink(output: Path, schema: pa.Schema) -> Iterator[Sink]:
    """A file is written atomically."""
    suffix, compression = _format_of(output)
    with ExitStack() as stack:
        file = _opened(output, stack)
        if compression:
            from xopen import xopen

            file = stack.enter_context(xopen(file, "wb", threads=0, format=compression[1:]))
        sink: Sink
        if suffix in PARQUET:
            sink = ParquetSink(file, schema, stack)
        elif suffix in _JSON_LINES:
            sink = JsonSink(file)
        else:
            sink = CsvSink(file, schema, "\t" if suffix in _TABS else ",")
        yield sink
        sink.finish()
        file.flush()


def formula_notice(count: int) -> str:
    return (
        f"Put an apostrophe before {count:,} cell{'s' * (count > 1)} that a spreadsheet could "
        "run as a formula. Parquet and JSON Lines keep such cells as they are."
    )


def _format_of(output: Path) -> tuple[str, str | None]:
    name = Path(output.name.lower())
    is_compressed = name.suffix in _COMPRESSED
    return (Path(name.stem).suffix, name.suffix) if is_compressed else (name.suffix, None)


def _opened(output: Path, stack: ExitStack) -> IO[bytes]:
    if str(output) == "-":
        return sys.stdout.buffer
    is_special = output.exists() and not output.is_file()
    return stack.enter_context(output.open("wb") if is_special else replacing(output))
