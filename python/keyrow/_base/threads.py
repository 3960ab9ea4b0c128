"""Work that runs ahead of its consumer, on other threads."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from keyrow._base import _core

_Item = TypeVar("_Item")

_MAX_READER_THREADS = 8
_JOIN_TIMEOUT_SECONDS = 5  # How long to wait for an abandoned source that is stuck in its own code.


def on_reader_threads(tasks: Iterable[Callable[[], _Item]]) -> Iterator[_Item]:
    """The tasks' results in order, computed on as many threads as the engine may use."""
    threads = min(_core.num_threads(), _MAX_READER_THREADS)
    return in_order(tasks, threads, threads + 1)


def in_order(tasks: Iterable[Callable[[], _Item]], threads: int, ahead: int) -> Iterator[_Item]:
    """The tasks' results in order. An error, also one from iterating `tasks`, is raised where that
    result would have come."""
    pool = ThreadPoolExecutor(threads, "keyrow-reader")
    running: deque[Future[_Item]] = deque()
    try:
        source = iter(tasks)
        while True:
            try:
                running.append(pool.submit(next(source)))
            except StopIteration:
                break
            except Exception as error:
                running.append(Future())
                running[-1].set_exception(error)
                break
            if len(running) > ahead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        # The garbage collector may close this on one of the pool's own threads.
        pool.shutdown(
            not threading.current_thread().name.startswith("keyrow-reader"), cancel_futures=True
        )


def in_background(source: Iterator[_Item], depth: int) -> Iterator[_Item]:
    """Iterates `source` on another thread, up to `depth` items ahead, and passes its errors on.
    Closing the result stops and closes the source."""
    ready: queue.Queue[tuple[bool, Any]] = queue.Queue(depth)
    stopped, threads = threading.Event(), _core.num_threads()

    def work() -> None:
        _core.set_num_threads(threads)  # A new thread does not inherit OpenMP's setting.
        try:
            for item in source:
                if stopped.is_set():
                    return
                ready.put((True, item))
                if stopped.is_set():
                    return
            ending = None
        except BaseException as error:
            ending = error
        finally:
            getattr(source, "close", lambda: None)()
        if not stopped.is_set():
            ready.put((False, ending))

    thread = threading.Thread(target=work, name="keyrow-prefetch", daemon=True)
    thread.start()
    try:
        while (entry := ready.get())[0]:
            yield entry[1]
        if entry[1] is not None:
            raise entry[1]
    finally:
        stopped.set()
        with suppress(queue.Empty):
            ready.get_nowait()
        if thread is not threading.current_thread():
            thread.join(_JOIN_TIMEOUT_SECONDS)
