"""Detects a text file's separator, header and decimal marks from its first lines."""

from dataclasses import dataclass
from pathlib import Path

from keyrow._base import _core
from keyrow._readers.logs.decimals import decimals_of
from keyrow._readers.logs.formats.delimited import header
from keyrow._readers.logs.formats.delimited.first_lines import Line, Sample, sample_of
from keyrow._readers.logs.formats.delimited.headerless import expects_no_header, layout_of
from keyrow._readers.logs.formats.log_file import MAX_COLUMNS, too_many_columns
from keyrow._readers.logs.hints import Hints

# On a tie the first wins: the later ones are common inside cells.
_SEPARATORS = ("\t", "\x01", ";", ",", "::", "|", " ")


@dataclass(frozen=True)
class Dialect:
    separator: str
    quoting: _core.Quoting
    decimals: tuple[_core.Decimal, ...]
    written_names: tuple[str, ...]  # Empty if all lines are blank.
    header: str = ""
    skipped_lines: int = 0  # Titles and the header.


def sniff(path: Path, text: str, hints: Hints) -> Dialect:
    """`text` is the start of the file, and ends with a complete line."""
    sample = _best_sample(text, hints)
    separator, lines = sample.separator, sample.lines
    if not lines:
        return Dialect(separator, sample.quoting, (), ())
    if sample.width > MAX_COLUMNS:
        raise too_many_columns(path)

    def layout(rows: list[Line], width: int) -> tuple[str, ...]:
        return layout_of(path, [row.cells for row in rows if len(row.cells) == width], width, hints)

    first = header.after_titles(sample, hints)
    if _has_header(lines[first:], hints):
        top = lines[first].text
        start = first + 1 + (len(lines) > first + 1 and header.is_rule(lines[first + 1]))
        names = header.written_names(lines[first], lines[start:])
        if header.is_numbering(names):
            names = layout(lines[start:], len(names))
    else:
        # Without a label, nothing tells a row of few cells from a title of the same width.
        whole = (i for i, line in enumerate(lines) if len(line.cells) == sample.width)
        top, start = "", first if hints.labelled else min(first, next(whole))
        names = layout(lines[start:], sample.width)
    if len(names) > MAX_COLUMNS:
        raise too_many_columns(path)

    saved = hints.saved
    decimal = hints.read_options.decimal or (
        saved.decimal if saved.separator == separator else None
    )
    rows = [row.cells for row in lines[start:] if len(row.cells) == len(names)]
    decimals = decimals_of(rows, len(names), separator, decimal)
    skipped = lines[start - 1].last if start else 0
    return Dialect(separator, sample.quoting, decimals, names, top, skipped)


def _has_header(lines: list[Line], hints: Hints) -> bool:
    if expects_no_header(hints) and not header.is_numbering(lines[0].cells):
        return any(map(hints.is_wanted, header.bare_names(lines[0].cells)))
    return header.is_header(lines, hints)


def _best_sample(text: str, hints: Hints) -> Sample:
    if hints.read_options.separator is not None:
        return sample_of(text, hints.read_options.separator)

    def merit(sample: Sample) -> tuple[int, bool, bool, float]:
        """Known names in the header count most, then the separator that a run was trained with."""
        known = header.names_in_header(sample, hints)
        is_saved = sample.separator == hints.saved.separator and sample.agreement > 0.9
        if sample.separator == " ":
            agreement = sample.agreement if sample.agreement > 0.9 else -1
            return known, is_saved, False, agreement
        return known, is_saved, sample.agreement > 0, sample.agreement

    marks = dict.fromkeys([*_SEPARATORS, *filter(None, [hints.saved.separator])])
    samples = [sample_of(text, mark) for mark in marks if mark in text or mark == ","]
    return max(samples, key=merit)
