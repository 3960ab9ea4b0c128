"""Receives and decompresses the bodies of requests, within the limits."""

import asyncio
import zlib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from keyrow._serve.http import limits
from keyrow._serve.http.errors import HttpError

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]

SMALL_BYTES = 16 << 10  # Such a body takes less time to score than to hand to another thread.
CLOSE = (b"connection", b"close")

_LINGER_SECONDS = 1
_ZLIB_OR_GZIP = zlib.MAX_WBITS | 32


class ClientGoneError(Exception):
    """Nobody is left to read a reply."""


def too_large(*headers: tuple[bytes, bytes]) -> HttpError:
    limit = f"the limit of {limits.MAX_BODY_BYTES} bytes"
    return HttpError(413, f"body: is larger than {limit}; send smaller requests", *headers)


class Buffers:
    """Counts the bytes of the large bodies that are arriving or being scored."""

    def __init__(self) -> None:
        self._bytes = 0

    async def receive(self, message: Message, receive: Receive) -> bytes:
        """The body that starts with `message`. Pass it to `release` when it has been answered."""
        body, counted = bytearray(), 0
        try:
            while True:
                if message["type"] == "http.disconnect":
                    raise ClientGoneError
                body += message["body"]
                more = message["more_body"]
                if len(body) > limits.MAX_BODY_BYTES:
                    raise too_large(*[CLOSE] * more)
                if len(body) > SMALL_BYTES:
                    self._bytes += len(body) - counted
                    counted = len(body)
                    if self._bytes > limits.MAX_BUFFERED_BYTES:
                        problem = "body: too many large requests are open at once; try again"
                        raise HttpError(429, problem, (b"retry-after", b"1"), *[CLOSE] * more)
                if not more:
                    whole, counted = bytes(body), 0
                    return whole
                message = await receive()
        finally:
            self._bytes -= counted

    def release(self, body: bytes) -> None:
        if len(body) > SMALL_BYTES:
            self._bytes -= len(body)


async def discard_rest(receive: Receive) -> None:
    """Many clients send a whole body before they read. Closing on them would lose the reply."""
    with suppress(asyncio.TimeoutError):
        while (await asyncio.wait_for(receive(), _LINGER_SECONDS)).get("more_body"):
            pass


def decompressed(body: bytes, encoding: bytes) -> bytes:
    if encoding.lower() in (b"", b"identity"):
        return body
    if encoding.lower() not in (b"gzip", b"x-gzip", b"deflate"):
        raise HttpError(415, "Content-Encoding: must be gzip or deflate")
    stream = zlib.decompressobj(_ZLIB_OR_GZIP)
    with suppress(zlib.error):
        text = stream.decompress(body, limits.MAX_BODY_BYTES + 1)
        if len(text) > limits.MAX_BODY_BYTES:
            raise too_large()
        if stream.eof and not stream.unused_data:
            return text
    raise HttpError(400, "body: is not one whole stream of its Content-Encoding")
