"""Turns Ctrl-C and SIGTERM into a request to stop."""

import signal
import threading
from types import FrameType
from typing import Any


class StopRequest:
    """While it is entered, the first signal is noted, and a second has its usual effect."""

    def __init__(self, enabled: bool) -> None:
        self.signal: int | None = None
        self._enabled = enabled and threading.current_thread() is threading.main_thread()
        self._before: dict[signal.Signals, Any] = {}

    def __enter__(self) -> "StopRequest":
        for number in (signal.SIGINT, signal.SIGTERM) if self._enabled else ():
            self._before[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _note(self, number: int, _frame: FrameType | None) -> None:
        self.signal = number
        self.__exit__()


class StoppedError(Exception):
    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.status = 128 + number
