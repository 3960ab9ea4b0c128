"""Batches from click logs."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from keyrow._base.arguments import count
from keyrow._base.public import public
from keyrow._readers.logs.columns import Columns
from keyrow._readers.logs.folders import Paths
from keyrow._readers.logs.opening import open_like, open_log
from keyrow._readers.logs.reader import Mark, Reader
from keyrow._readers.options import Reading, comma_separated
from keyrow._readers.parts import LogPart, Worker
from keyrow._torch.data.batch import Batch, batch_of
from keyrow._torch.data.epochs import EpochDataset

Names = str | Sequence[str]


@public("keyrow.data")
class ClickLog(EpochDataset):
    """Streams CSV, TSV, JSON Lines and Parquet files, or directories of them, in constant memory.

    Args:
        label, dense, sparse, bags, ignore: Columns, by name. The roles of the others are worked out
            from a pass over all rows.
        columns: All roles at once, such as another log's `columns`.
        labelled: With `False` no label is needed or read, and a batch's are NaN.
        threshold: A label of this or more is 1, and any other 0.
        missing: Cells that count as empty, such as `NA`.
        shuffle_buffer: Each run of this many rows is shuffled, anew in each epoch.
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
        self.batch_size = count("ClickLog", "batch_size", batch_size, least=1)
        self._buffer, self._seed = (
            count("ClickLog", "shuffle_buffer", shuffle_buffer),
            count("ClickLog", "seed", seed),
        )
        self._drops_last, self._log_dense = drop_last_batch, log_dense
        self._reading = Reading(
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
        )
        if fault := self._reading.fault():
            raise ValueError(f"[ClickLog] {' = '.join(fault)}")
        if columns is None:
            self._reader = open_log(paths, self._reading, None, labelled, log_dense)
        elif self._reading.named_columns():
            raise ValueError("[ClickLog] give either columns, or the roles of single columns")
        else:
            self._reader = open_like(paths, self._reading, columns, labelled, log_dense)
        for leak in self._reader.leaks:
            warnings.warn(leak, stacklevel=2)
        self._position = (0, 0)  # The epoch, and the rows handed out in it.
        self._resumed_rows = 0

    @property
    def columns(self) -> Columns:
        """What was chosen. Printing it gives a summary."""
        return self._reader.columns

    @property
    def skipped_lines(self) -> int:
        """Among those read so far, in this process."""
        return self._reader.checker.skipped

    @property
    def skipped_files(self) -> list[Path]:
        """What the directories hold besides data."""
        return list(self._reader.files.skipped)

    def count_rows(self) -> int:
        """The first call reads, and so checks, all files."""
        return self._reader.summary.rows

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        if epoch != self._position[0]:
            self._position, self._resumed_rows = (epoch, 0), 0

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was handed out."""
        self._check_position_is_known()
        epoch, rows = self._position
        mark = self._reader.mark_before(rows - rows % max(self._buffer, 1))
        return {
            "epoch": epoch,
            "rows": rows,
            "mark": list(mark),
            "encoding": self._reading.encoding,
            "negative_label": self._reader.checker.negative,
            **self._identity,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next iteration goes on from there."""
        for name, value in self._identity.items():
            if state.get(name) != value:
                raise ValueError(
                    f"[ClickLog] the state has {name} = {state.get(name)}, and this log {value}"
                )
        self.set_epoch(state["epoch"])
        self._position, self._resumed_rows = (state["epoch"], state["rows"]), state["rows"]
        if state.get("encoding") == self._reading.encoding:  # A mark counts decoded bytes.
            self._reader.note(Mark(*state["mark"]))
        self._reader.checker.negative = state["negative_label"]

    def _reader_of(self, paths: Paths) -> Reader:
        """For other files, read like these."""
        return open_like(paths, self._reading, self.columns, logarithm=self._log_dense)

    @cached_property
    def _identity(self) -> dict[str, Any]:
        sizes = [path.stat().st_size for path in self._reader.files.paths]
        return {"file_bytes": sizes, "shuffle_buffer": self._buffer, "seed": self._seed}

    def _batches(self, epoch: int, worker: Worker) -> Iterator[Batch]:
        skipped = self._resumed_rows if epoch == self._position[0] else 0
        self._position, self._resumed_rows = (epoch, skipped), 0
        part = LogPart(self._reader, None, self._buffer, self._seed)
        batches = map(batch_of, part.batches(self.batch_size, epoch, skipped, worker))
        return self._tracked(batches, epoch, skipped)

    def _tracked(self, batches: Iterator[Batch], epoch: int, rows: int) -> Iterator[Batch]:
        for batch in batches:
            if len(batch.labels) == self.batch_size or not self._drops_last:
                self._position = (epoch, rows := rows + len(batch.labels))
                yield batch
        self._position = (epoch + 1, 0)


def _names(names: Names) -> tuple[str, ...]:
    return comma_separated([names]) if isinstance(names, str) else tuple(map(str, names))
