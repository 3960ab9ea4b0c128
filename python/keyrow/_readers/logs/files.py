"""A log's files, each opened when it is first needed."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from keyrow._base.errors import UserError
from keyrow._base.escaping import shortened
from keyrow._readers.logs.columns import positions_by_name, positions_in
from keyrow._readers.logs.folders import Paths, expand
from keyrow._readers.logs.formats.detection import open_file
from keyrow._readers.logs.formats.frame import FrameFile
from keyrow._readers.logs.formats.json_lines import JsonFile
from keyrow._readers.logs.formats.log_file import LogFile
from keyrow._readers.logs.hints import Hints
from keyrow._readers.logs.names import normalized
from keyrow._readers.logs.partitions import PartitionedFile, partitions_of
from keyrow._readers.options import FRAME

_SMALL_FRAME_ROWS = 1000


class LogFiles:
    def __init__(self, source: Paths | pa.Table, hints: Hints) -> None:
        self._opened: dict[int, LogFile] = {}
        if isinstance(source, pa.Table):
            self._opened[0] = FrameFile(source)
            self.paths, self.skipped, self._partitions = [FRAME], list[Path](), [dict[str, str]()]
        else:
            self.paths, self.skipped = expand(source)
            self._partitions = partitions_of(self.paths, hints)
        self.hints = hints
        self.is_small_frame = isinstance(source, pa.Table) and len(source) <= _SMALL_FRAME_ROWS
        self._has_shared_fields = False
        if (first := next(self.starting_at(), None)) is None:
            raise self.user_error("there are no rows")
        self.first = first[1]

    def starting_at(self, first: int = 0) -> Iterator[tuple[int, LogFile]]:
        """The non-empty files from index `first` on, each with its index."""
        for number in range(first, len(self.paths)):
            file, partition = self.file(number), self._partitions[number]
            if isinstance(file, JsonFile) and not self._has_shared_fields:
                self._share_fields()
            if file.names:
                yield number, PartitionedFile(file, partition) if partition else file

    def __iter__(self) -> Iterator[LogFile]:
        return (file for _, file in self.starting_at())

    def file(self, number: int) -> LogFile:
        """Without its partition columns."""
        if number not in self._opened:
            self._opened[number] = open_file(self.paths[number], self.hints)
        return self._opened[number]

    def _share_fields(self) -> None:
        """Gives all JSON files the same fields. Writers omit null fields, so a file may lack
        one."""
        parts = [
            file for file in map(self.file, range(len(self.paths))) if isinstance(file, JsonFile)
        ]
        fields = list(dict.fromkeys(field for part in parts for field in part.fields))
        for part in parts:
            part.set_fields(fields)
        self._has_shared_fields = True

    def weight_position(self) -> int | None:
        """In the first file: that of the user's weights, or else of an earlier run's if it has
        them."""
        name, saved = self.hints.read_options.weight, self.hints.saved.weight
        if (
            name is None
            and saved is not None
            and normalized(saved) in positions_by_name(self.first)
        ):
            name = saved
        return None if name is None else positions_in(self.first, [name])[0]

    def describe_column(self, position: int) -> str:
        """Names a column of the first file, as the start of an error message."""
        return f"{self.first.path}: column {position + 1} ({shortened(self.first.names[position])})"

    def user_error(self, message: str) -> UserError:
        others = len(self.paths) - 1
        return UserError(f"{self.paths[0]}{f' and {others} more' * (others > 0)}: {message}")
