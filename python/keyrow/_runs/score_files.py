"""Where `keyrow predict` may write, and the formats that it writes."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
from pyarrow import compute, parquet

from keyrow._base.errors import UserError
from keyrow._base.files import replacing
from keyrow._checkpoint.directory import MANIFEST
from keyrow._readers.binary.spec import SPEC_NAME, find_feature_spec
from keyrow._readers.logs.folders import expand
from keyrow._runs.directory import METRICS, PICTURE, SETTINGS

_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
_PARQUET, _JSON_LINES = (".parquet", ".pq"), (".jsonl", ".ndjson")
_NOT_WRITTEN = frozenset(
    ".json .xlsx .xls .ods .zip .7z .tar .tgz .lz4 .br .snappy .zstd .gzip .npy .npz .pkl .pickle "  # noqa: SIM905
    ".pt .h5 .hdf5 .feather .arrow .orc .avro .db .sqlite .xml .html .safetensors".split()
)
_SCHEMA = pa.schema({"probability": pa.float64()})
_GROUP_ROWS = 1 << 20


def check_output(output: Path, run: Path, data: list[Path]) -> None:
    suffix, compression = _format_of(output)
    if suffix in _NOT_WRITTEN or (compression and suffix in _PARQUET):
        raise UserError(
            f"-o: {output} names a format that is not written; use .csv, .tsv or .jsonl, each "
            "also with .gz, .bz2, .xz or .zst, or .parquet"
        )
    if not output.is_file():
        return
    run_files = [run / name for name in (MANIFEST, SETTINGS, METRICS, PICTURE)]
    inputs = [*run_files, *run.glob("*.safetensors"), *data]
    if (spec := find_feature_spec(data)) is None:
        inputs += expand(data)[0]
    else:
        chunks = (chunk for mapping in spec.source_spec.values() for chunk in mapping)
        inputs += [spec.base_directory / name for chunk in chunks for name in chunk["files"]]
        inputs.append(spec.base_directory / SPEC_NAME)
    inputs += [file for folder in data if folder.is_dir() for file in folder.rglob("*")]
    if any(path.exists() and output.samefile(path) for path in inputs):
        raise UserError(f"-o: {output} is one of the inputs, and would be replaced")


def check_finite(run: Path, logits: npt.NDArray[Any], rows_before: int) -> None:
    for row in np.flatnonzero(~np.isfinite(logits))[:1]:
        raise UserError(
            f"{run}: the model gives {logits[row]} for row {rows_before + row + 1:,}, so some of "
            "its weights have diverged. Use an earlier run, or train again."
        )


@contextmanager
def writing_scores(
    output: Path, gaps: npt.ArrayLike
) -> Iterator[Callable[[npt.NDArray[Any]], None]]:
    """Opens the output. `gaps` has, for each skipped line, the number of scores before its empty
    one. A file is written atomically."""
    places, done = np.asarray(gaps, np.int64), 0
    suffix, compression = _format_of(output)
    with ExitStack() as stack:
        file = _opened(output, stack)
        if compression:
            from xopen import xopen

            file = stack.enter_context(xopen(file, "wb", threads=0, format=compression[1:]))
        sink = _ParquetSink(file, stack) if suffix in _PARQUET else _TextSink(file, suffix)

        def write(scores: npt.NDArray[Any]) -> None:
            nonlocal done
            first, last = np.searchsorted(places, [done + (done > 0), done + len(scores) + 1])
            sink.write(
                pa.array(np.insert(scores, places[first:last] - done, np.nan), from_pandas=True)
            )
            done += len(scores)

        yield write
        sink.finish()


def _format_of(output: Path) -> tuple[str, str | None]:
    name = Path(output.name.lower())
    is_compressed = name.suffix in _COMPRESSED
    return (Path(name.stem).suffix, name.suffix) if is_compressed else (name.suffix, None)


def _opened(output: Path, stack: ExitStack) -> IO[bytes]:
    if str(output) == "-":
        return sys.stdout.buffer
    is_special = output.exists() and not output.is_file()
    return stack.enter_context(output.open("wb") if is_special else replacing(output))


class _TextSink:
    def __init__(self, file: IO[bytes], suffix: str) -> None:
        self._file = file
        if suffix in _JSON_LINES:
            self._before, self._empty, self._after = '{"probability": ', "null", "}\n"
        else:  # In quotes, since pandas and others skip a blank line.
            self._before, self._empty, self._after = "", '""', "\n"
            file.write(b"probability\n")

    def write(self, scores: pa.Array) -> None:
        texts = scores.cast(pa.string()).fill_null(self._empty)
        lines = compute.binary_join_element_wise(self._before, texts, self._after, "")
        self._file.write(lines.buffers()[2][: compute.sum(compute.binary_length(lines)).as_py()])

    def finish(self) -> None:
        self._file.flush()


class _ParquetSink:
    def __init__(self, file: IO[bytes], stack: ExitStack) -> None:
        self._writer = stack.enter_context(
            parquet.ParquetWriter(file, _SCHEMA, use_dictionary=False)
        )
        self._waiting: list[pa.Array] = []
        self._rows = 0

    def write(self, scores: pa.Array) -> None:
        self._waiting.append(scores)
        self._rows += len(scores)
        if self._rows >= _GROUP_ROWS:
            self.finish()

    def finish(self) -> None:
        if self._waiting:
            self._writer.write_table(pa.table([pa.chunked_array(self._waiting)], schema=_SCHEMA))
        self._waiting, self._rows = [], 0
