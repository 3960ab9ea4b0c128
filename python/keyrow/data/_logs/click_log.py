"""Batches from click logs."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

from keyrow._numbers import count
from keyrow.data._batch import Batch
from keyrow.data._epochs import EpochDataset, Turn
from keyrow.data._logs.columns import Columns
from keyrow.data._logs.dialect import Hints
from keyrow.data._logs.files import Paths, expand
from keyrow.data._logs.inference import Wishes, infer_columns
from keyrow.data._logs.names import plain
from keyrow.data._logs.reader import Files, Mark, Reader
from keyrow.data._parts import LogPart

Names = str | Sequence[str]


class ClickLog(EpochDataset):
    """Streams CSV, TSV and Parquet files, or directories of them, in constant memory.

    Args:
        label, dense, sparse, ignore: Columns, by name. The roles of the others are worked out.
        columns: All roles at once, such as another log's `columns`.
        labelled: With `False` no label is needed or read, and a batch's are NaN.
        shuffle_buffer: Each run of this many rows is shuffled, anew in each epoch.
        skip_bad_lines: Count them in `skipped_lines`, and do not raise.
        separator, decimal: For a file that leaves one of them in doubt.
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
        ignore: Names = (),
        columns: Columns | None = None,
        labelled: bool = True,
        shuffle_buffer: int = 0,
        seed: int = 0,
        drop_last_batch: bool = False,
        skip_bad_lines: bool = False,
        separator: str | None = None,
        decimal: str | None = None,
        log_dense: bool = True,
    ) -> None:
        self.batch_size = count("ClickLog", "batch_size", batch_size, least=1)
        self._buffer, self._seed = (
            count("ClickLog", "shuffle_buffer", shuffle_buffer),
            count("ClickLog", "seed", seed),
        )
        self._drops_last = drop_last_batch
        if separator is not None and (
            len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0'
        ):
            raise ValueError(f"[ClickLog] separator = {separator!r} must be one ASCII character")
        if decimal not in (None, ".", ","):
            raise ValueError(f"[ClickLog] decimal = {decimal!r} must be '.' or ','")
        wishes = Wishes(label, _names(dense), _names(sparse), _names(ignore), labelled)
        if columns is not None and wishes.names():
            raise ValueError("[ClickLog] give either columns, or label, dense, sparse and ignore")
        names = wishes.names() if columns is None else columns.used()
        files = Files(
            expand(paths), Hints(separator, decimal, frozenset(map(plain, names)), not labelled)
        )
        opened = (file for _, file in files.starting_at())
        if (first := next(opened, None)) is None:
            raise files.refusal("there are no rows")
        if columns is None:
            columns = infer_columns(chain([first], opened), wishes)
        elif not labelled:
            columns = Columns(None, columns.dense, columns.sparse, columns.bags, columns.ignored)
        self._reader = Reader(files, columns, log_dense, skip_bad_lines)
        self._options: dict[str, Any] = {
            "skip_bad_lines": skip_bad_lines,
            "separator": separator,
            "decimal": decimal,
            "log_dense": log_dense,
        }
        self._position = (0, 0)  # The epoch, and the rows handed out in it.
        self._resumed_rows = 0

    @property
    def columns(self) -> Columns:
        """What was chosen. Printing it gives a summary."""
        return self._reader.columns

    @property
    def skipped_lines(self) -> int:
        """Among those read so far, in this process."""
        return self._reader.judge.skipped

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
            "negative_label": self._reader.judge.negative,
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
        self._reader.note(Mark(*state["mark"]))
        self._reader.judge.negative = state["negative_label"]

    @cached_property
    def _identity(self) -> dict[str, Any]:
        sizes = [path.stat().st_size for path in self._reader.files.paths]
        return {"file_bytes": sizes, "shuffle_buffer": self._buffer, "seed": self._seed}

    def _batches(self, epoch: int, turn: Turn) -> Iterator[Batch]:
        skipped = self._resumed_rows if epoch == self._position[0] else 0
        self._position, self._resumed_rows = (epoch, skipped), 0
        part = LogPart(self._reader, None, self._buffer, self._seed)
        return self._tracked(part.batches(self.batch_size, epoch, skipped, turn), epoch, skipped)

    def _tracked(self, batches: Iterator[Batch], epoch: int, rows: int) -> Iterator[Batch]:
        for batch in batches:
            if len(batch.labels) == self.batch_size or not self._drops_last:
                self._position = (epoch, rows := rows + len(batch.labels))
                yield batch
        self._position = (epoch + 1, 0)


def _names(names: Names) -> list[str]:
    return (
        [name for name in names.split(",") if name.strip()]
        if isinstance(names, str)
        else list(names)
    )
