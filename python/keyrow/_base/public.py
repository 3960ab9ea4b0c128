"""Gives a class its public path."""

from collections.abc import Callable
from typing import TypeVar

_Class = TypeVar("_Class", bound=type)


def public(module: str) -> Callable[[_Class], _Class]:
    """Marks a class as one that `module` lists. Pickles then name it there, and not by the private
    file that defines it, so they still open after that file has moved."""

    def mark(cls: _Class) -> _Class:
        cls.__module__ = module
        return cls

    return mark
