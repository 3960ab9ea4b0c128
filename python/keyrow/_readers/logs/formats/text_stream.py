"""A text file as UTF-8, whatever its compression and encoding."""

import codecs
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from keyrow._base.errors import UserError
from keyrow._readers.logs import conventions_v1
from keyrow._readers.logs.hints import Hints

BLOCK_BYTES = 2 << 20
_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")  # gzip, bzip2, xz and zstd.


@dataclass(frozen=True)
class TextStream:
    path: Path
    encoding: str = "utf-8-sig"
    errors: str = "strict"

    @staticmethod
    def of(path: Path, hints: Hints) -> "TextStream":
        """The encoding is that of a byte-order mark, or else the user's, or else a saved run's."""
        start, given, saved = first_bytes(path), hints.read_options.encoding, hints.saved.encoding
        shown = json.detect_encoding(start)
        if shown in ("utf-8-sig", "utf-16", "utf-32") or (shown != "utf-8" and not given):
            stream = TextStream(path, shown)
        else:
            stream = TextStream(path, given or shown)
        if given or not stream.encoding.startswith("utf-8"):
            return stream
        if saved:
            return stream if stream._first_bad_line() is None else TextStream(path, saved)
        is_old = hints.saved.version == 1
        return replace(stream, errors=conventions_v1.DECODING_ERRORS) if is_old else stream

    def chunks(self, offset: int = 0) -> Iterator[bytes]:
        """The text as UTF-8, from `offset` on, which counts those UTF-8 bytes."""
        decoder = codecs.getincrementaldecoder(self.encoding)(self.errors)
        is_utf8 = self.encoding in ("utf-8", "utf-8-sig")
        try:
            with file_errors(self.path), _decompressed(self.path) as stream:
                if (self.encoding, self.errors) == ("utf-8", "strict") and offset:
                    offset -= stream.seek(offset)
                while raw := stream.read(BLOCK_BYTES):
                    is_done = is_utf8 and decoder.getstate() == (b"", 0) and raw.isascii()
                    chunk = raw if is_done else decoder.decode(raw).encode()
                    if len(chunk) > offset:
                        yield chunk[offset:]
                    offset = max(offset - len(chunk), 0)
                if rest := decoder.decode(b"", True):
                    yield rest.encode()
        except UnicodeError:
            line = self._first_bad_line() if self.errors == "strict" else None
            raise UserError(
                f"{self.path}, line {line or 1}: is not {self.encoding.removesuffix('-sig')} text. "
                "Name its encoding with --encoding, such as cp1252, gbk or shift_jis, or save it "
                "as UTF-8."
            ) from None

    def _first_bad_line(self) -> int | None:
        line = 1
        for chunk in replace(self, errors="keyrow.mark").chunks():
            before, found, _ = chunk.partition(_MARK.encode())
            line += before.count(b"\n")
            if found:
                return line
        return None


_MARK = "\uffff"  # No text has this.
codecs.register_error("keyrow.mark", lambda error: (_MARK, getattr(error, "end", 0)))


def first_bytes(path: Path) -> bytes:
    """The start of the file, after decompression."""
    with file_errors(path), _decompressed(path) as stream:
        return stream.read(512)


@contextmanager
def file_errors(path: Path) -> Iterator[None]:
    """Turns any failure to read or decompress `path` into a `UserError`."""
    try:
        yield
    except (UserError, UnicodeError, MemoryError, ImportError):
        raise
    except Exception as error:  # Each decompressor has its own kinds.
        if reason := getattr(error, "strerror", None):
            raise UserError(f"{path}: cannot be read: {reason}") from None
        raise UserError(
            f"{path}: cannot be read ({error}). If it is damaged or cut short, copy it again."
        ) from None


@contextmanager
def _decompressed(path: Path) -> Iterator[IO[bytes]]:
    with open(os.open(path, os.O_RDONLY), "rb") as file:
        # Given a name, xopen trusts it, but a download may be unpacked and still be called .gz.
        # Only zstd needs its name, since pzstd starts its files with a frame of another kind.
        is_zstd = path.suffix == ".zst"
        if not is_zstd and not file.peek(4).startswith(_COMPRESSED):
            yield file
            return
        from xopen import xopen  # Importing it takes as long as reading 10,000 lines.

        with xopen(file, "rb", threads=0, format="zst" if is_zstd else None) as stream:
            yield stream
