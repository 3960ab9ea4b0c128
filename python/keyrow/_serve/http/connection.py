"""Uvicorn's HTTP/1.1 connection, with the limits that it lacks. It is the only code that uses
the inner names of that class. The tests in tests/python/serve guard each use."""

import asyncio
from http import HTTPStatus
from typing import cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from keyrow._serve.http import limits
from keyrow._serve.http.errors import HttpError
from keyrow._serve.http.write_buffer import WriteBuffer


class Connection(HttpToolsProtocol):
    _head_bytes = 0  # Received since the last byte of a body, or the end of a head.
    _watched: object = NotImplemented  # The latest request, when `expire` last ran.
    _watched_since = 0.0
    _is_stopping = False
    _is_refused = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = cast(asyncio.Transport, WriteBuffer(transport))

    def data_received(self, data: bytes) -> None:
        if self._is_refused:
            return
        self._unset_keepalive_if_required()
        cycle = self.cycle
        buffered = cycle and len(cycle.body)
        try:
            try:
                self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                self._decline_upgrade(data[upgrade.args[0] :])
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._refuse(HttpError(400, "the request is not valid HTTP/1.1"))
            return
        if self.cycle is not cycle or (cycle and len(cycle.body) != buffered):
            self._head_bytes = 0
            if self._is_stopping:
                self.cycle.keep_alive = False
            if len(self.pipeline) > limits.MAX_PIPELINED_REQUESTS:
                self.transport.abort()
        else:
            self._head_bytes += len(data)
            if self._head_bytes > limits.MAX_HEAD_BYTES:
                limit = f"the limit of {limits.MAX_HEAD_BYTES} bytes"
                self._refuse(HttpError(431, f"the headers are longer than {limit}"))

    def _should_upgrade(self) -> bool:
        """Keeps Uvicorn from starting a request whose body the parser will skip."""
        return True

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client and `curl --http2` offer HTTP/2 with a request. It is parsed again without
        the offer."""
        version = self.parser.get_http_version().encode()
        lines = [b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, version)]
        lines += [b"%s: %s" % field for field in self.headers if field[0] != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        self.parser.feed_data(b"\r\n".join([*lines, b"", rest]))

    def _is_in_head(self) -> bool:
        return self.scope is not (self.cycle and self.cycle.scope)

    def _is_in_body(self) -> bool:
        return self.cycle is not None and self.cycle.more_body

    def _refuse(self, error: HttpError) -> None:
        """Reads no more. It replies, unless another reply is due or under way, and closes."""
        self._is_refused, cycle = True, self.cycle
        if self._is_in_body():
            may_reply = not cycle.response_started and not self.pipeline
        elif not (may_reply := cycle is None or cycle.response_complete):
            cycle.keep_alive = False  # The requests before the bad one are answered first.
            return
        if may_reply and not self.transport.is_closing():
            body, status = error.body(), HTTPStatus(error.status)
            self.transport.write(
                b"HTTP/1.1 %d %s\r\ncontent-type: application/json\r\ncontent-length: %d\r\n"
                b"connection: close\r\n\r\n%s" % (status, status.phrase.encode(), len(body), body)
            )
        self.transport.close()

    def shutdown(self) -> None:
        """A request is open from its first byte."""
        self._is_stopping = True
        if not self._is_in_head():
            super().shutdown()

    def expire(self, now: float, is_overdue: bool) -> None:
        """Closes the connection if its client has taken too long, or the server's stop
        `is_overdue`. Calling this now and then spares each request a timer."""
        if self.scope is not self._watched:
            self._watched, self._watched_since = self.scope, now
        age = now - self._watched_since
        is_late = is_overdue or age > limits.REQUEST_SECONDS
        if is_late and (self._is_in_head() or self._is_in_body()):
            self._refuse(HttpError(408, "the request took too long to arrive"))
        has_sent_nothing = self.scope is None and age > limits.KEEP_ALIVE_SECONDS
        if is_overdue or has_sent_nothing or age > limits.EXCHANGE_SECONDS:
            self.transport.abort()
