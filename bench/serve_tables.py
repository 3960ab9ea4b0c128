from collections.abc import Callable, Iterator

from bench.results import Result

ROWS: dict[str, Callable[[], Iterator[Result]]] = {}
