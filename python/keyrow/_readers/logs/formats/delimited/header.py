"""Finds the header among a file's first lines, and the columns' names in it."""

import re
from collections.abc import Sequence

from keyrow._readers.logs.formats.delimited.first_lines import Line, Sample
from keyrow._readers.logs.formats.log_file import DeclaredType
from keyrow._readers.logs.hints import Hints
from keyrow._readers.logs.names import normalized

_VALUE = re.compile(r"[-+]?[.,]*\d[\d.,]*(e[-+]?\d+)?|true|false|yes|no", re.IGNORECASE)
_RULE = re.compile(r"[-+=:|,;\s]*")
_MAX_TITLE_LINES = 10
_RECBOLE_TYPES = {
    "token": DeclaredType.ID,
    "float": DeclaredType.NUMBER,
    "token_seq": DeclaredType.IDS,
    "float_seq": DeclaredType.NUMBERS,
}


def after_titles(sample: Sample, hints: Hints) -> int:
    """The index of the first line after any titles. That is the first full line, if it names a
    known column. Otherwise, titles are recognized by having hardly any cells."""
    lines, width = sample.lines, sample.width
    if (only := _header_of_one_column(lines, hints)) is not None:
        return only
    for i, line in enumerate(lines):
        if len(line.cells) >= width and len(_filled(line)) > width / 2:
            if known_names(line, hints) and is_header(lines[i:], hints):
                return i
            break
    return next((i for i, line in enumerate(lines) if not _is_title(line, width, hints)), 0)


def names_in_header(sample: Sample, hints: Hints) -> int:
    """Counts the known names in the first full line, which may be one cell short, as R's is."""
    for line in sample.lines if sample.agreement >= 0.5 else ():
        if 0 <= sample.width - len(line.cells) <= 1 and len(_filled(line)) > max(
            sample.width / 2, 1
        ):
            return known_names(line, hints)
    return 0


def known_names(line: Line, hints: Hints) -> int:
    return sum(
        hints.is_known(bare) or (bare != written and hints.is_wanted(written))
        for bare, written in zip(bare_names(line.cells), line.cells, strict=True)
        if bare and not bare.isdigit()
    )


def is_header(lines: Sequence[Line], hints: Hints) -> bool:
    """Whether the first of these lines is a header."""
    names = bare_names(lines[0].cells)
    values = sum(map(_is_value, names))
    if values == 0 or (len(names) > 2 and is_numbering(names)):
        return True
    rows = [line.cells for line in lines[1:] if len(line.cells) == len(names)]
    return any(
        (values < len(names) / 2 and normalized(name) != "y")
        or sum(_is_value(row[i].strip()) for row in rows) > len(rows) / 2
        for i, name in enumerate(names)
        if hints.is_known(name) and not name.isdigit()
    )


def is_numbering(names: Sequence[str]) -> bool:
    """Whether the names are 0, 1, 2 and so on, which pandas writes for unnamed columns."""
    return list(names) == list(map(str, range(len(names))))


def is_rule(line: Line) -> bool:
    """Whether this is a line of dashes, such as databases draw under a header."""
    return "---" in line.text and bool(_RULE.fullmatch(line.text))


def written_names(header: Line, rows: Sequence[Line]) -> tuple[str, ...]:
    """The header's names, adjusted so that there is one for each cell of a row."""
    names = tuple(cell.strip() for cell in header.cells)
    longer = [row.cells for row in rows if len(row.cells) == len(names) + 1]
    if longer and len(longer) == len(rows) and not any(cells[-1].strip() for cells in longer):
        return (*names, "")
    # R puts each row's own name first, and leaves that column out of the header.
    if len({cells[0] for cells in longer}) == len(longer) > max(0.9 * len(rows), 0):
        is_counted = all(cells[0].isdigit() for cells in longer) and len(longer) > 2
        if is_counted or all(row.text.startswith('"') for row in rows):
            return ("", *names)
    if rows and not names[-1] and all(len(row.cells) == len(names) - 1 for row in rows):
        return names[:-1]
    return names


def bare_names(written: Sequence[str]) -> tuple[str, ...]:
    """The names without a comment sign, SQL's quotes, RecBole's types and Hive's table name."""
    names = [name.strip() for name in written]
    if names and (first := names[0].lstrip("#").strip()):
        names[0] = first
    for quotes in ("``", "''", "[]"):
        if all(name[:1] + name[-1:] == quotes and len(name) > 2 for name in filter(None, names)):
            names = [name[1:-1] for name in names]
    names = [name.rpartition(":")[0] if declared_by(name) else name for name in names]
    tables = {name.partition(".")[0] if "." in name else "" for name in names}
    if len(names) > 1 and len(tables) == 1 and tables.pop().isidentifier():
        names = [name.partition(".")[2] for name in names]
    return tuple(names)


def declared_by(written: str) -> DeclaredType | None:
    name, _, kind = written.rpartition(":")
    return _RECBOLE_TYPES.get(kind.lower()) if name else None


def _header_of_one_column(lines: Sequence[Line], hints: Hints) -> int | None:
    """Above one column, a title has as many cells as a row. So it must be a comment, or have an
    empty line between it and the header."""
    for i, line in enumerate(lines[:_MAX_TITLE_LINES]):
        if len(cells := _filled(line)) == 1 and hints.is_wanted(cells[0]):
            are_comments = all(title.text.startswith(("#", "sep=")) for title in lines[:i])
            above = lines[i - 1]
            is_apart = are_comments or line.last > above.last + 1 or not _filled(above)
            return i if is_apart and all(len(_filled(row)) <= 1 for row in lines[i:]) else None
    return None


def _filled(line: Line) -> list[str]:
    return [cell.strip() for cell in line.cells if cell.strip()]


def _is_value(cell: str) -> bool:
    return bool(_VALUE.fullmatch(cell))


def _is_title(line: Line, width: int, hints: Hints) -> bool:
    filled = _filled(line)
    if known_names(line, hints) and len(filled) >= min(width, 2):
        return False
    if is_rule(line) or (line.text.startswith(("#", "sep=")) and len(line.cells) != width):
        return True
    few = len(filled) <= max(width // 2, 1) and width > 1
    return (
        few
        and (len(line.cells) != width or len(filled) == 1)
        and not _is_value(filled[0] if filled else "")
    )
