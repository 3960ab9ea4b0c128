"""Reads a text file, plain or gzipped, in blocks of whole lines."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from keyrow._errors import UserError

# Also the limit on a line's length.
BLOCK_BYTES = 2 << 20

_GZIP = b"\x1f\x8b"
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_OTHER_FORMATS = {
    b"\xff\xfe": "UTF-16 text",
    b"\xfe\xff": "UTF-16 text",
    b"PAR1": "a Parquet file",
    b"PK\x03\x04": "a zip archive",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"BZh": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
}


class LineTooLongError(Exception):
    """The line after the last block is longer than a block."""


def read_blocks(path: Path) -> Iterator[bytes]:
    try:
        if not path.is_file():
            raise UserError(f"{path}: {_what_else(path)}")
        with path.open("rb") as file:
            compression = "gzip" if file.read(len(_GZIP)) == _GZIP else None
            file.seek(0)
            with pa.input_stream(file, compression=compression) as stream:
                yield from _whole_lines(path, stream)
    except OSError as error:
        if error.strerror:
            raise UserError(f"{path}: cannot be read: {error.strerror}") from None
        raise UserError(f"{path}: is damaged or cut short ({error}); copy it again") from None


def _whole_lines(path: Path, stream: pa.NativeFile) -> Iterator[bytes]:
    text = stream.read(BLOCK_BYTES).removeprefix(_BYTE_ORDER_MARK)
    for magic, name in _OTHER_FORMATS.items():
        if text.startswith(magic):
            raise UserError(f"{path}: is {name}; save it as UTF-8 text, plain or gzipped")
    while more := stream.read(BLOCK_BYTES):
        end = text.rfind(b"\n") + 1
        if end > 0:
            yield text[:end]
        elif len(text) >= BLOCK_BYTES:
            raise LineTooLongError
        text = text[end:] + more
    if text:
        yield text


def _what_else(path: Path) -> str:
    if path.is_dir():
        return "is a directory; name the files in it"
    if path.exists():
        return "is a pipe or a device, and the log is read more than once; save it to a file"
    return "there is no such file"
