"""Checks the types of scalar arguments. Their ranges are the engine's to check."""

import numbers
import operator
from typing import Any


def integer(operation: str, name: str, value: Any, *, unsigned_too: bool = False) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"[{operation}] {name} must be an integer, not {value!r}")
    result = operator.index(value)
    if not -(2**63) <= result < 2 ** (64 if unsigned_too else 63):
        raise ValueError(f"[{operation}] {name} = {result} does not fit in int64")
    return result


def real(operation: str, name: str, value: Any) -> float:
    if type(value) is float:
        return value
    number = value.item() if getattr(value, "shape", None) in ((), (1,)) else value
    if isinstance(number, bool) or not isinstance(number, numbers.Real):
        raise TypeError(f"[{operation}] {name} must be a number, not {value!r}")
    return float(number)


def count(operation: str, name: str, value: object, minimum: int = 0) -> int:
    if (number := integer(operation, name, value)) < minimum:
        raise ValueError(f"[{operation}] {name} = {number} must be at least {minimum}")
    return number


def index_among(operation: str, value: object, batches: int) -> int:
    if not -batches <= (number := integer(operation, "the index", value)) < batches:
        raise IndexError(f"[{operation}] there is no batch {number} among {batches}")
    return number % batches
