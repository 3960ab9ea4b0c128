"""Splits the first lines of delimited text at a candidate separator."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from keyrow._base import _core
from keyrow._readers.logs.formats.log_file import MAX_COLUMNS

_SAMPLE_LINES = 200
_LINE_END = re.compile(r"\r\n|\r|\n")
# A quote inside has a backslash before it, or is doubled.
_QUOTED = r'(?:"[^"\\\r\n]*(?:\\.[^"\\\r\n]*)+"|"[^"]*(?:""[^"]*)*")'


@dataclass(frozen=True)
class Line:
    text: str
    last: int  # The number, from 1, of its last line: quotes may hold line ends.
    cells: list[str]


@dataclass(frozen=True)
class Sample:
    separator: str
    quoting: _core.Quoting
    lines: list[Line]  # Without the blank ones.

    @cached_property
    def width(self) -> int:
        """The most common number of cells in a line."""
        widths = Counter(len(line.cells) for line in self.lines)
        return max(widths, key=lambda width: (width > 1, widths[width], width), default=0)

    @cached_property
    def agreement(self) -> float:
        """The fraction of lines that have `width` cells, or 0 for a single column."""
        if self.width <= 1:
            return 0
        return sum(len(line.cells) == self.width for line in self.lines) / len(self.lines)


def sample_of(text: str, separator: str) -> Sample:
    quoting = _quoting(text[: max(1 << 18, len(text) // _SAMPLE_LINES)], separator)
    mark, gap = re.escape(separator), "" if separator in " \t" else " *"
    cell = re.compile(rf"(?:{gap}({_QUOTED}){gap}(?![^{mark}\r\n])|[^{mark}\r\n]*)")
    lines: list[Line] = []
    at = number = budget = 0
    while at < len(text) and len(lines) < _SAMPLE_LINES and budget < 20 * MAX_COLUMNS:
        ending = _LINE_END.search(text, at)
        begin, end = at, ending.start() if ending else len(text)
        if quoting is not _core.Quoting.NONE and '"' in text[begin:end]:
            cells, end = _quoted_cells(text, begin, separator, cell)
        else:
            cells = text[begin:end].split(separator, MAX_COLUMNS)
        if separator == " " and cells[0] == "#" and not lines:  # NumPy's header.
            del cells[0]
        at = end + (2 if text.startswith("\r\n", end) else 1)
        number += 1 + len(_LINE_END.findall(text, begin, end))
        budget += len(cells)
        if text[begin:end].strip(f"{separator} \t\x1a"):
            lines.append(Line(text[begin:end], number, cells))
    return Sample(separator, quoting, lines)


def _quoting(sample: str, separator: str) -> _core.Quoting:
    """Many programs write TSV without quoting, so there a quote may be just text."""
    if len(separator.encode()) > 1:
        return _core.Quoting.NONE
    if separator not in "\t\x01":
        return _core.Quoting.STRICT
    if '"' not in sample:  # The searches below would take longer than training on a small log.
        return _core.Quoting.UNSURE
    inner = rf"[^{separator}\r\n]"
    rest, cells = re.subn(rf"(?<!{inner}){_QUOTED}(?!{inner})", "q", sample)
    if (stray := re.search(rf'(?<!{inner})"', rest)) is None:
        return _core.Quoting.STRICT if cells else _core.Quoting.UNSURE
    is_cut = cells > 0 and '"' not in rest[stray.end() :].replace('""', "")
    return _core.Quoting.STRICT if is_cut else _core.Quoting.NONE


def _quoted_cells(
    text: str, at: int, separator: str, cell: re.Pattern[str]
) -> tuple[list[str], int]:
    cells = []
    while found := cell.match(text, at):
        cells.append(found[0] if found[1] is None else found[1][1:-1].replace('""', '"'))
        at = found.end()
        if not text.startswith(separator, at) or len(cells) > MAX_COLUMNS:
            break
        at += 1
    return cells, at
