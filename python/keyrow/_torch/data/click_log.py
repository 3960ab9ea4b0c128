"""Batches from click logs."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from keyrow._base.arguments import count
from keyrow._base.public import public
from keyrow._readers.logs.columns import Columns
from keyrow._readers.logs.folders import Paths
from keyrow._readers.logs.opening import open_log, open_with_known_columns
from keyrow._readers.logs.reader import LogReader, SeekPoint
from keyrow._readers.options import ReadOptions, Task, comma_separated
from keyrow._readers.splits import LogSplit, Worker
from keyrow._torch.data.batch import Batch, batch_of
from keyrow._torch.data.epochs import ResumableDataset

Names = str | Sequence[str]


@public("keyrow.data")
class ClickLog(ResumableDataset):
    """Streams CSV, TSV, JSON Lines and Parquet files, or directories of them, in constant memory.

    Args:
        label, dense, sparse, bags, ignore: Columns, by name. The roles of the others are worked out
            from a pass over all rows.
        columns: All roles at once, such as another log's `columns`.
        labelled: With `False` no label is needed or read, and a batch's are NaN.
        threshold: A label of this or more is 1, and any other 0.
        task: With `"regression"`, a label is any finite number.
        positive: In a label of two values, the one that is 1.
        weight: The column that becomes a batch's `weights`.
        missing: Cells that count as empty, such as `NA`.
        shuffle_buffer: Shuffles within windows of this many rows, anew in each epoch.
        skip_bad_lines: Count them in `skipped_lines`, and do not raise.
        separator, decimal, bag_separator: For a file that leaves one of them in doubt.
        encoding: For text that is not UTF-8 and has no byte-order mark.
        log_dense: A number `x` becomes `sign(x) * ln(1 + |x|)`.
    """

    def __init__(
        self,
        paths: Paths,
        batch_size: int,
        *,
        label: str | None = None,
        dense: Names = (),
        sparse: Names = (),
        bags: Names = (),
        ignore: Names = (),
        columns: Columns | None = None,
        labelled: bool = True,
        threshold: float | None = None,
        task: Literal["binary", "regression"] | None = None,
        positive: str | float | None = None,
        weight: str | None = None,
        missing: Names = (),
        shuffle_buffer: int = 0,
        seed: int = 0,
        drop_last_batch: bool = False,
        skip_bad_lines: bool = False,
        separator: str | None = None,
        decimal: str | None = None,
        bag_separator: str | None = None,
        encoding: str | None = None,
        log_dense: bool = True,
    ) -> None:
        self.batch_size = count("ClickLog", "batch_size", batch_size, minimum=1)
        self._buffer, self._seed = (
            count("ClickLog", "shuffle_buffer", shuffle_buffer),
            count("ClickLog", "seed", seed),
        )
        self._drops_last, self._log_dense = drop_last_batch, log_dense
        if task not in (None, Task.BINARY, Task.REGRESSION):
            raise ValueError(f"[ClickLog] task = {task!r} must be 'binary' or 'regression'")
        self._read_options = ReadOptions(
            label=label,
            dense=_names(dense),
            sparse=_names(sparse),
            bags=_names(bags),
            ignore=_names(ignore),
            skip_bad_lines=skip_bad_lines,
            separator=separator,
            decimal=decimal,
            encoding=encoding,
            bag_separator=bag_separator,
            missing=_names(missing),
            threshold=None if threshold is None else float(threshold),
            task=None if task is None else Task(task),
            weight=weight,
            positive=None if positive is None else str(positive),
        )
        if fault := self._read_options.find_error():
            raise ValueError(f"[ClickLog] {' = '.join(fault)}")
        if columns is not None and task is not None and not columns.is_regression:
            columns = replace(columns, conventions=columns.conventions.updated(self._read_options))
        if columns is None:
            self._reader = open_log(paths, self._read_options, None, labelled, log_dense)
        elif replace(self._read_options, weight=None).named_columns():
            raise ValueError("[ClickLog] give either columns, or the roles of single columns")
        else:
            conventions = replace(columns.conventions, missing_is_nan=False)  # Only countnet's.
            columns = replace(columns, conventions=conventions)
            self._reader = open_with_known_columns(
                paths, self._read_options, columns, labelled, log_dense
            )
        for leak in self._reader.leaks:
            warnings.warn(leak, stacklevel=2)

    @property
    def columns(self) -> Columns:
        """The columns' roles. Printing them gives a summary."""
        return self._reader.columns

    @property
    def skipped_lines(self) -> int:
        """The number of bad lines that this process has skipped so far."""
        return self._reader.validator.skipped

    @property
    def skipped_files(self) -> list[Path]:
        """The directories' entries that are not data files."""
        return list(self._reader.files.skipped)

    def count_rows(self) -> int:
        """The number of samples. The first call reads and validates all files."""
        return self._reader.summary.rows

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was handed out."""
        epoch, rows = self._tell()
        point = self._reader.seek_point_before(rows - rows % max(self._buffer, 1))
        return {
            "epoch": epoch,
            "rows": rows,
            "mark": list(point),
            "encoding": self._read_options.encoding,
            "negative_label": self._reader.validator.negative,
            **self._identity,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration resume at this position."""
        for name, value in self._identity.items():
            if state.get(name) != value:
                raise ValueError(
                    f"[ClickLog] the state has {name} = {state.get(name)}, and this log {value}"
                )
        self._seek(state["epoch"], state["rows"])
        if state.get("encoding") == self._read_options.encoding:  # Its offset counts decoded bytes.
            self._reader.add_seek_point(SeekPoint(*state["mark"]))
        self._reader.validator.negative = state["negative_label"]

    def _reader_of(self, paths: Paths) -> LogReader:
        """Opens other files with this log's columns and options."""
        options = replace(self._read_options, weight=None)  # Test rows need no weights.
        return open_with_known_columns(paths, options, self.columns, logarithm=self._log_dense)

    @cached_property
    def _identity(self) -> dict[str, Any]:
        sizes = [path.stat().st_size for path in self._reader.files.paths]
        return {"file_bytes": sizes, "shuffle_buffer": self._buffer, "seed": self._seed}

    def _batches_from(self, epoch: int, offset: int, worker: Worker) -> Iterator[tuple[int, Batch]]:
        """The offset counts rows."""
        split = LogSplit(self._reader, None, self._buffer, self._seed)
        for arrays in split.batches(self.batch_size, epoch, offset, worker):
            if len(arrays.labels) == self.batch_size or not self._drops_last:
                offset += len(arrays.labels)
                yield offset, batch_of(arrays)


def _names(names: Names) -> tuple[str, ...]:
    return comma_separated([names]) if isinstance(names, str) else tuple(map(str, names))
