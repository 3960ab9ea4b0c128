"""One process that answers requests."""

import asyncio
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import uvicorn

from keyrow._base import _core
from keyrow._serve.http import limits
from keyrow._serve.http.app import App
from keyrow._serve.http.connection import Connection
from keyrow._serve.http.following import Follower

_WATCH_SECONDS = 0.1

SERVER_OPTIONS: dict[str, Any] = {
    "interface": "asgi3",
    "loop": "uvloop",
    "http": Connection,
    "ws": "none",
    "lifespan": "off",
    "workers": 1,  # Otherwise it would read WEB_CONCURRENCY.
    "proxy_headers": False,
    "server_header": False,
    "access_log": False,
    "log_config": None,
    "log_level": "error",
    "timeout_keep_alive": limits.KEEP_ALIVE_SECONDS,
}


class _Server(uvicorn.Server):
    def __init__(self, app: App, should_stop: Callable[[], bool]) -> None:
        super().__init__(uvicorn.Config(app, **SERVER_OPTIONS))
        self._should_stop = should_stop

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Surrounds the server's run. Uvicorn's own would end it by raising the signal again."""
        watching = asyncio.create_task(self._watch())
        try:
            yield
        finally:
            watching.cancel()

    async def _watch(self) -> None:
        deadline = float("inf")
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            now = time.monotonic()
            if not self.should_exit and self._should_stop():
                self.should_exit, deadline = True, now + limits.STOP_SECONDS
            for connection in list(self.server_state.connections):
                cast(Connection, connection).expire(now, now > deadline)


def run_worker(
    app: App, follower: Follower, listener: socket.socket, should_stop: Callable[[], bool]
) -> None:
    """Returns once `should_stop` is true and the open requests have been answered."""
    stopped = threading.Event()

    def follow() -> None:
        _core.set_num_threads(1)  # The other cores are for requests.
        while not stopped.wait(limits.POLL_SECONDS):
            follower.poll()
            app.catch_up()

    _core.set_num_threads(1)
    following = threading.Thread(target=follow, name="keyrow-follower")
    following.start()
    try:
        _Server(app, should_stop).run([listener])
    finally:
        stopped.set()
        following.join()
