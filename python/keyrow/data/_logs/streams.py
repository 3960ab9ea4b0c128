"""A text file's bytes, whatever its compression and encoding."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from keyrow._errors import UserError

BLOCK_BYTES = 2 << 20

_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\x50\x2a\x4d\x18": "zstd"}
_WIDE_ENCODINGS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or a spreadsheet",
    b"BZh9": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"PAR1": "a Parquet file that was compressed again",
}


def read_chunks(path: Path, offset: int = 0) -> Iterator[bytes]:
    """The text from `offset` on, counted after decompression and, for UTF-16, after conversion."""
    with reading(path):
        with _opened(path) as stream:
            start = stream.read(512)
        with _opened(path) as stream:
            if (encoding := _encoding_of(path, start)) is not None:
                stream = pa.transcoding_input_stream(stream, encoding, "utf-8")
            elif start.startswith(codecs.BOM_UTF8):
                offset += len(codecs.BOM_UTF8)
            if stream.seekable():
                stream.seek(min(offset, stream.size()))
            else:
                while offset > 0 and (skipped := len(stream.read(min(offset, BLOCK_BYTES)))):
                    offset -= skipped
            while chunk := stream.read(BLOCK_BYTES):
                yield chunk


def as_utf8(text: bytes) -> bytes:
    """Bytes that are not UTF-8 are taken for Latin-1, in Windows' form."""
    return text if text.isascii() else text.decode(errors="keyrow.latin").encode()


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError, pa.ArrowInvalid) as error:
        if reason := getattr(error, "strerror", None):
            raise UserError(f"{path}: cannot be read: {reason}") from None
        raise UserError(f"{path}: is damaged or cut short ({error}); copy it again") from None


@contextmanager
def _opened(path: Path) -> Iterator[pa.NativeFile]:
    with path.open("rb") as file:
        start = file.read(4)
        file.seek(0)
        kinds = (kind for magic, kind in _COMPRESSIONS.items() if start.startswith(magic))
        with pa.input_stream(file, compression=next(kinds, None)) as stream:
            yield stream


def _encoding_of(path: Path, start: bytes) -> str | None:
    for mark, encoding in _WIDE_ENCODINGS.items():
        if start.startswith(mark):
            return encoding
    for encoding, zeros in (("utf-16-le", start[1::2]), ("utf-16-be", start[::2])):
        if len(start) // 2 >= start.count(0) == zeros.count(0) > len(start) // 4:
            return encoding
    kinds = (name for magic, name in _OTHER_FORMATS.items() if start.startswith(magic))
    if kind := next(kinds, "not text" if 0 in start else None):
        raise UserError(
            f"{path}: is {kind}; save it as CSV or TSV, plain, gzip or zstd, or as Parquet"
        )
    return None


def _latin(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeDecodeError):
        raise error
    byte = error.object[error.start : error.start + 1]
    return byte.decode("cp1252", "ignore") or byte.decode("latin-1"), error.start + 1


codecs.register_error("keyrow.latin", _latin)
