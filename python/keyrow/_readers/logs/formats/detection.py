"""Detects a file's format from its content and opens it, or names the unsupported format."""

import re
from contextlib import closing
from pathlib import Path

from keyrow._base import _core
from keyrow._base.errors import UserError
from keyrow._readers.logs.formats.delimited.dialect import sniff
from keyrow._readers.logs.formats.delimited.text_file import TextFile
from keyrow._readers.logs.formats.json_lines import JsonFile
from keyrow._readers.logs.formats.log_file import MAX_LINE_BYTES, LogFile, line_too_long
from keyrow._readers.logs.formats.text_stream import TextStream, file_errors, first_bytes
from keyrow._readers.logs.hints import Hints

_SAMPLE_BYTES = 1 << 18
_BINARY_FORMATS = {
    b"PK\x03\x04": "a zip archive or a spreadsheet",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"PAR1\x15": "a Parquet file that was compressed again",
    b"Obj\x01": "an Avro file",
    b"ARROW1\0": "an Arrow file",
}
_DATA_FRAME = re.compile(r'\s*\{\s*"[^"]*"\s*:\s*\{\s*"\d+"|\{"columns":|\{"schema":')  # Of pandas.
_NUMBER = r"[-+]?[\d.]+(?:e[-+]?\d+)?"
_PAIR = re.compile(rf"(?:\d+|qid):{_NUMBER}", re.IGNORECASE)
_TRIPLE = re.compile(rf"\d+:\d+:{_NUMBER}", re.IGNORECASE)


def open_file(path: Path, hints: Hints) -> LogFile:
    with file_errors(path), path.open("rb") as file:
        magic = file.read(64)
    if magic.startswith(b"PAR1") and 0 in magic:
        from keyrow._readers.logs.formats.parquet import ParquetFile

        return ParquetFile(path)
    magic = first_bytes(path)
    for signature, name in _BINARY_FORMATS.items():
        if magic.startswith(signature):
            raise _unsupported(path, name)
    stream = TextStream.of(path, hints)
    if 0 in magic and stream.encoding.startswith("utf-8"):
        raise _unsupported(path, "not text, since it has NUL bytes")
    start = _first_lines(stream)
    text = start.decode()
    if found := re.match(rb'(?:(?:#|//|```).*\n)*(\s*(?:\[\s*)?\{\s*")', start):
        lines = count_json_lines(start[found.start(1) :])
        if lines == 0 or (lines == 1 and _DATA_FRAME.match(text)):
            raise _unsupported(path, "one JSON document")
        return JsonFile(stream)
    if hints.read_options.separator is None and (sparse := _sparse_format(text)):
        raise _unsupported(path, f"{sparse} text, which has no columns")
    return TextFile(stream, sniff(path, text, hints), start, not hints.labelled)


def count_json_lines(text: bytes) -> int:
    """The number of lines that are one JSON object each, or 0 if the first line is not."""
    rows, broken, _ = _core.read_json_lines(text, [], False)
    return 0 if broken and (len(rows) == 0 or broken[0] < rows[0]) else len(rows)


def _unsupported(path: Path, kind: str) -> UserError:
    return UserError(f"{path}: is {kind}; save it as CSV, TSV, JSON Lines or Parquet")


def _first_lines(stream: TextStream) -> bytes:
    """Enough complete lines to detect the dialect."""
    text = b""
    with closing(stream.chunks()) as chunks:  # type: ignore[type-var]
        for chunk in chunks:
            text += chunk
            is_enough = text.count(b"\n", 0, _SAMPLE_BYTES) > 200 and text[:_SAMPLE_BYTES].strip()
            sample = text[:_SAMPLE_BYTES] if is_enough else text
            end = max(sample.rfind(b"\n"), sample.rfind(b"\r", 0, -1)) + 1
            if not is_enough:
                for number, line in enumerate(text.splitlines()[:200], 1):
                    if len(line) > MAX_LINE_BYTES:
                        raise line_too_long(stream.path, number)
            if len(text) > _SAMPLE_BYTES and text[:end].strip():
                return text[:end]
            if len(text) > 4 * MAX_LINE_BYTES:
                raise UserError(f"{stream.path}: starts with megabytes of blank lines")
    return text


def _sparse_format(text: str) -> str | None:
    """The name of the format, if the text is libsvm, libffm or Vowpal Wabbit."""
    lines = [line[:2000].partition("#")[0].split() for line in text.lstrip().split("\n", 20)[:20]]
    lines = [words[:40] for words in lines if words]
    if not lines:
        return None
    has_labels = all(re.fullmatch(r"[-+\d.,:]+", words[0]) for words in lines)
    inner = [word for words in lines for word in words[1:-1]]  # The last may have been cut.
    if has_labels and inner and all(":" in words[-1] or len(words) == 1 for words in lines):
        for name, feature in (("libsvm", _PAIR), ("libffm", _TRIPLE)):
            if all(map(feature.fullmatch, inner)):
                return name
    return "Vowpal Wabbit" if all(map(_is_vowpal_wabbit, lines)) else None


def _is_vowpal_wabbit(words: list[str]) -> bool:
    """Numbers and a tag come before the first bar. A table has spaces on both sides of its bars,
    or on neither, but a namespace's name follows its bar at once."""
    bars = [i for i, word in enumerate(words) if "|" in word]
    if not bars or bars[0] == len(words) - 1:
        return False
    if not all(re.fullmatch(r"[-+\d.:]+|'\S*", word) for word in words[: bars[0]]):
        return False
    has_namespace = any(re.match(r"\|\w", words[i]) and i + 1 < len(words) for i in bars)
    has_tag = bars[0] > 0 and words[bars[0]].count("|") == 1 and words[bars[0]].startswith("'")
    is_plain = len(bars) == 1 and words[bars[0]] == "|" and len(words) > bars[0] + 2
    return has_namespace or has_tag or is_plain
