"""Works out a text file's separator, header and decimal mark from its first lines."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from keyrow._core import Decimal, Quoting
from keyrow._errors import UserError
from keyrow.data._logs.decimals import decimals_of
from keyrow.data._logs.names import CRITEO_DENSE, CRITEO_SPARSE, LABELS, plain

MOST_COLUMNS = 10_000
_SAMPLE_LINES = 200
_SEPARATORS = "\t;,|"  # On a tie the first wins: the later ones are common inside cells.
_QUOTED = r'"(?:[^"]|"")*"'
_VALUE = re.compile(r"[-+]?[\d.,]*\d[\d.,]*(e[-+]?\d+)?|true|false|yes|no", re.IGNORECASE)


@dataclass(frozen=True)
class Hints:
    """What the user has said about the files."""

    separator: str | None = None
    decimal: str | None = None
    names: frozenset[str] = frozenset()  # Plain ones, that a header may have.
    keeps_empty_rows: bool = False


@dataclass(frozen=True)
class Dialect:
    separator: str
    quoting: Quoting
    decimals: tuple[Decimal, ...]
    names: tuple[str, ...]
    header: bytes = b""
    skipped_lines: int = 0  # Titles and the header.


@dataclass(frozen=True)
class _Line:
    text: str
    last: int  # The number, from 1, of its last line: quotes may hold line ends.
    cells: list[str]


def sniff(path: Path, start: bytes, hints: Hints) -> Dialect | None:
    """From whole lines of UTF-8. `None` if all are blank."""
    text = start.decode()
    tries = {mark: _lines(text, mark) for mark in hints.separator or _SEPARATORS}
    separator = max(tries, key=lambda mark: _agreement(tries[mark][1]))
    if not hints.separator and _agreement(tries[separator][1]) == 0:
        tries[" "] = _lines(text, " ")
        separator = " " if _agreement(tries[" "][1]) > 0.9 else ","
    quoting, lines = tries[separator]
    if not lines:
        return None
    fields = _usual_width(lines)
    if fields > MOST_COLUMNS:
        raise UserError(f"{path}: has more than {MOST_COLUMNS:,} columns, which is the limit")

    def dialect(names: tuple[str, ...], rows: list[_Line], header: str, skipped: int) -> Dialect:
        cells = [row.cells for row in rows if len(row.cells) == len(names)]
        decimals = decimals_of(cells, len(names), separator, hints.decimal)
        return Dialect(separator, quoting, decimals, names, header.encode(), skipped)

    first = _after_titles(lines, fields, hints)
    line = lines[first]
    if not _is_header(line.cells, hints):
        names = _positional_names(lines[first:], fields)
        return dialect(names, lines[first:], "", lines[first - 1].last if first else 0)
    names = tuple(cell.strip() for cell in line.cells)
    if names == tuple(map(str, range(len(names)))):  # As pandas writes columns that have no names.
        names = _positional_names(lines[first + 1 :], len(names))
    rows = lines[first + 1 :]
    if rows and all(len(row.cells) == len(names) + 1 and not row.cells[-1].strip() for row in rows):
        names += ("",)
    elif rows and not names[-1] and all(len(row.cells) == len(names) - 1 for row in rows):
        names = names[:-1]
    return dialect(names, rows, line.text, line.last)


def _quoting(sample: str, separator: str) -> Quoting:
    """Many programs write TSV without quoting, so there a quote may be just text."""
    if separator != "\t":
        return Quoting.STRICT
    rest, cells = re.subn(rf"(?<![^\t\r\n]){_QUOTED}(?![^\t\r\n])", "q", sample)
    if (stray := re.search(r'(?<![^\t\r\n])"', rest)) is None:
        return Quoting.STRICT if cells else Quoting.UNSURE
    is_cut = cells > 0 and '"' not in rest[stray.end() :].replace('""', "")
    return Quoting.STRICT if is_cut else Quoting.NONE


def _lines(text: str, separator: str) -> tuple[Quoting, list[_Line]]:
    """What quotes mean, and the first lines that are not blank."""
    mark = re.escape(separator)
    bare, gap = rf"[^{mark}\r\n]*", "" if separator in " \t" else " *"
    quoting = _quoting(text[: max(1 << 18, len(text) // _SAMPLE_LINES)], separator)
    quoted = quoting is not Quoting.NONE
    cell = re.compile(rf"(?:{gap}({_QUOTED}) *(?![^{mark}\r\n])|{bare})")
    lines: list[_Line] = []
    at = number = budget = 0
    while at < len(text) and len(lines) < _SAMPLE_LINES and budget < 20 * MOST_COLUMNS:
        ending = _LINE_END.search(text, at)
        begin, end = at, ending.start() if ending else len(text)
        if quoted and '"' in text[begin:end]:
            cells, end = _quoted_cells(text, begin, separator, cell)
        else:
            cells = text[begin:end].split(separator, MOST_COLUMNS)
        at = end + (2 if text.startswith("\r\n", end) else 1)
        number += 1 + len(_LINE_END.findall(text, begin, end))
        budget += len(cells)
        if text[begin:end].strip(f"{separator} \t\x1a"):
            lines.append(_Line(text[begin:end], number, cells))
    return quoting, lines


_LINE_END = re.compile(r"\r\n|\r|\n")


def _quoted_cells(
    text: str, at: int, separator: str, cell: re.Pattern[str]
) -> tuple[list[str], int]:
    cells = []
    while found := cell.match(text, at):
        cells.append(found[0] if found[1] is None else found[1][1:-1].replace('""', '"'))
        at = found.end()
        if not text.startswith(separator, at) or len(cells) > MOST_COLUMNS:
            break
        at += 1
    return cells, at


def _usual_width(lines: list[_Line]) -> int:
    widths = Counter(len(line.cells) for line in lines)
    return max(widths, key=lambda width: (width > 1, widths[width], width))


def _agreement(lines: list[_Line]) -> float:
    """The share of the lines that have the usual number of cells, if that is more than one."""
    if not lines or (width := _usual_width(lines)) == 1:
        return 0
    return sum(len(line.cells) == width for line in lines) / len(lines)


def _after_titles(lines: list[_Line], fields: int, hints: Hints) -> int:
    """The first full line, if it names a known column. Otherwise, a title has hardly any cells."""
    for i, line in enumerate(lines):
        filled = [cell.strip() for cell in line.cells if cell.strip()]
        if len(line.cells) >= fields and len(filled) > fields / 2:
            if any(plain(cell) in LABELS | hints.names for cell in filled) and _is_header(
                line.cells, hints
            ):
                return i
            break
    return next((i for i, line in enumerate(lines) if not _is_title(line, fields, hints)), 0)


def _is_title(line: _Line, fields: int, hints: Hints) -> bool:
    filled = [cell.strip() for cell in line.cells if cell.strip()]
    if any(plain(cell) in LABELS | hints.names for cell in filled) and len(filled) >= min(
        fields, 2
    ):
        return False
    if line.text.startswith(("#", "sep=")) and len(line.cells) != fields:
        return True
    few = len(filled) <= max(fields // 2, 1) and fields > 1
    return (
        few
        and (len(line.cells) != fields or len(filled) == 1)
        and not _VALUE.fullmatch(filled[0] if filled else "")
    )


def _is_header(cells: list[str], hints: Hints) -> bool:
    names = [cell.strip() for cell in cells]
    if len(names) > 2 and names == list(map(str, range(len(names)))):
        return True
    values = sum(bool(_VALUE.fullmatch(name)) for name in names)
    known = any(
        plain(name) in (LABELS | hints.names) - {"y"} and not name.isdigit() for name in names
    )
    return values == 0 or (known and values < len(names) / 2)


def _positional_names(lines: list[_Line], fields: int) -> tuple[str, ...]:
    criteo = ("label", *CRITEO_DENSE, *CRITEO_SPARSE)
    rows = [line.cells for line in lines if len(line.cells) == fields]
    if fields == len(criteo) + 1 and not any(cells[-1].strip() for cells in rows):
        return (*criteo, "")
    if fields in (len(criteo), len(criteo) - 1):
        return criteo[-fields:]
    return tuple(f"column{i}" for i in range(1, fields + 1))
