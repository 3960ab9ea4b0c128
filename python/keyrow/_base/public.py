"""Gives a class or function its public path."""

from collections.abc import Callable
from typing import TypeVar

_Definition = TypeVar("_Definition", bound=Callable[..., object])


def public(module: str) -> Callable[[_Definition], _Definition]:
    """Marks a class or function that `module` lists. Pickles then name it there, and not by the
    private file that defines it, so they still open after that file has moved."""

    def mark(definition: _Definition) -> _Definition:
        definition.__module__ = module
        return definition

    return mark
