"""Progress on standard error: a bar in a terminal, a line now and then elsewhere."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from keyrow._base.escaping import escaped

if TYPE_CHECKING:
    from rich.progress import Progress

_SECONDS_BETWEEN_LINES = 10
_SECONDS_BETWEEN_BARS = 0.1
_LOSS_WINDOW_ROWS = 20_000


def is_quiet() -> bool:
    """Whether this process prints nothing. Under torchrun, only rank 0 prints."""
    return os.environ.get("WORLD_SIZE", "1") != "1" and os.environ.get("RANK", "0") != "0"


def notice(text: str) -> None:
    if not is_quiet():
        print(escaped(text), file=sys.stderr, flush=True)


class RowProgress:
    def __init__(self, verb: str, total: int | None, done: int = 0) -> None:
        """`total` is `None` if it is not known beforehand."""
        self._verb, self._total = verb, total
        self._bar = _bar_for(verb) if sys.stderr.isatty() and not is_quiet() else None
        if self._bar is not None:
            self._task = self._bar.add_task("", total=total)
        self._done = self._first = done
        self._loss: float | None = None
        self._started = self._shown = time.monotonic()

    def __enter__(self) -> "RowProgress":
        if self._bar is not None:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def notice(self, text: str) -> None:
        if self._bar is None:
            notice(text)
        else:
            self._bar.console.out(escaped(text), highlight=False)

    def advance(self, rows: int, loss: float | None = None) -> None:
        self._done += rows
        if loss is not None:
            weight = min(rows / min(self._done - self._first, _LOSS_WINDOW_ROWS), 1)
            self._loss = weight * loss + (1 - weight) * (self._loss or 0)
        now = time.monotonic()
        pause = _SECONDS_BETWEEN_LINES if self._bar is None else _SECONDS_BETWEEN_BARS
        if now - self._shown >= pause or self._done == self._total:
            self._shown = now
            self._show((self._done - self._first) / max(now - self._started, 1e-9))

    def _show(self, speed: float) -> None:
        loss = "" if self._loss is None else f"  loss {self._loss:.4f}"
        text = f"{speed:,.0f} rows/s{loss}"
        if self._total is not None:
            eta = timedelta(seconds=round((self._total - self._done) / speed))
            text = f"{self._done / self._total:4.0%}  {text}  ETA {eta}"
        if self._bar is not None:
            self._bar.update(self._task, completed=self._done, description=text, refresh=True)
        else:
            notice(f"{self._verb} {text}")


def _bar_for(verb: str) -> "Progress":
    from rich.console import Console  # Only here, since a short job would feel its import.
    from rich.progress import BarColumn, Progress, TextColumn

    return Progress(
        TextColumn(verb),
        BarColumn(bar_width=20),
        TextColumn("{task.description}"),
        console=Console(stderr=True),
        auto_refresh=False,
        redirect_stdout=False,
    )


@contextmanager
def writing(rows: int) -> Iterator[Callable[[int], None]]:
    with RowProgress("Writing", rows) as progress:
        yield progress.advance
