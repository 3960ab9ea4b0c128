"""What a pass over a log leaves behind, so that a later one can find a row without converting the
others: which lines are bad, and which rows are clicks."""

from collections import defaultdict

import numpy as np

from keyrow._readers.logs.formats.log_file import Block
from keyrow._readers.logs.rows import Array


class RowIndex:
    """It takes a bit for each row, and 8 bytes for each bad line."""

    def __init__(self) -> None:
        self._bad_lines: defaultdict[int, list[Array]] = defaultdict(list)  # By file.
        self._clicks = bytearray()
        self._last_clicks = np.empty(0, np.bool_)  # Too few to fill a byte.

    def add(self, file: int, bad_lines: Array, labels: Array) -> None:
        """The next block's skipped lines, and the labels of its valid rows."""
        if len(bad_lines):
            self._bad_lines[file].append(bad_lines)
        waiting = np.append(self._last_clicks, labels == 1)
        whole = len(waiting) - len(waiting) % 8
        self._clicks += np.packbits(waiting[:whole]).tobytes()
        self._last_clicks = waiting[whole:]

    def finish(self, keeps_clicks: bool) -> None:
        for parts in self._bad_lines.values():
            parts[:] = [np.concatenate(parts)]
        self._clicks += np.packbits(self._last_clicks).tobytes()
        if not keeps_clicks:
            self._clicks = bytearray()

    def valid_rows(self, file: int, block: Block) -> Array:
        """Indices among the block's rows."""
        if file not in self._bad_lines:
            return np.arange(len(block.lines))
        [bad] = self._bad_lines[file]
        return np.flatnonzero(bad.take(bad.searchsorted(block.lines), mode="clip") != block.lines)

    def are_clicks(self, first: int, count: int) -> Array:
        packed = np.frombuffer(self._clicks, np.uint8)[first // 8 : (first + count) // 8 + 1]
        return np.unpackbits(packed)[first % 8 :][:count].view(np.bool_)
