"""Sends a reply's head and body in one packet."""

import asyncio


class WriteBuffer:
    """Stands for a transport, and joins the writes of one turn of the event loop. Uvicorn writes a
    head and a body apart, and each write costs about as much as scoring a record."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._call_soon = transport, asyncio.get_running_loop().call_soon
        self._pieces: list[bytes] = []
        self.is_closing, self.abort = transport.is_closing, transport.abort

    def write(self, data: bytes) -> None:
        if not self._pieces:
            self._call_soon(self._flush)
        self._pieces.append(data)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        if self._pieces and not self.is_closing():
            self._transport.write(b"".join(self._pieces))
        self._pieces.clear()
