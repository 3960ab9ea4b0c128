"""Finds a model's columns among the fields of a record or the columns of a frame."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from keyrow._base.errors import InputError
from keyrow._base.escaping import shortened
from keyrow._readers.logs.names import normalized

_MAX_DEPTH = 16  # Of records within records, as in a file of JSON Lines.
_MAX_CACHED_NAMES = 20_000
_MAX_CACHED_LENGTH = 200


class Positions(dict[Any, int]):
    """Maps a field's name to its column's index, or to the number of columns if it is none. Names
    are compared as in files, and remembered."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._normal = {normalized(name): position for position, name in enumerate(names)}
        self._children: dict[str, list[int]] = {}  # The columns `a.b` and `a.c` of a field `a`.
        for name, position in self._normal.items():
            for dot in (at for at, character in enumerate(name) if character == "."):
                self._children.setdefault(name[:dot], []).append(position)

    def __missing__(self, name: Any) -> int:
        text = str(name)
        is_short = len(text) <= _MAX_CACHED_LENGTH
        normalize = normalized if is_short else normalized.__wrapped__
        position = self._normal.get(normalize(text), len(self.names))
        if type(name) is str and is_short and len(self) < _MAX_CACHED_NAMES:
            self[name] = position
        return position

    def in_order(self, fields: Iterable[tuple[Any, Any]], record: int | None = None) -> list[Any]:
        """The values of the model's columns. Raises unless each is there, once."""
        values: dict[int, Any] = {}
        in_null: set[int] = set()
        for position, value in self._found(fields, "", 0, in_null):
            if position in values:
                raise self._error(position, record, "is given twice")
            values[position] = value
        values = dict.fromkeys(in_null) | values
        for position in range(len(self.names)):
            if position not in values:
                raise self._error(position, record, "is absent; give None for a missing value")
        return [values[position] for position in range(len(self.names))]

    def _found(
        self, fields: Iterable[tuple[Any, Any]], prefix: str, depth: int, in_null: set[int]
    ) -> Iterator[tuple[int, Any]]:
        """Yields columns and their values, and adds to `in_null` those whose parent is None."""
        for key, value in fields:
            # MongoDB wraps a value in its type, as in {"$numberLong": "7"}.
            name = prefix[:-1] if prefix and str(key).startswith("$") else f"{prefix}{key}"
            position = self[name]
            is_column = position < len(self.names)
            children = self._children.get(normalized(name), ()) if self._children else ()
            is_nested = isinstance(value, Mapping) and (children or _is_wrapper(value))
            if is_nested and (is_column or children) and depth < _MAX_DEPTH:
                yield from self._found(value.items(), f"{name}.", depth + 1, in_null)
            elif is_column:
                yield position, value
            elif value is None:
                in_null.update(children)

    def _error(self, position: int, record: int | None, problem: str) -> InputError:
        name = self.names[position]
        place = "" if record is None else f" of the record at index {record}"
        return InputError(f"field '{shortened(name, 80)}'{place}: {problem}", name, record)


def _is_wrapper(value: Mapping[Any, Any]) -> bool:
    return len(value) == 1 and str(next(iter(value))).startswith("$")
