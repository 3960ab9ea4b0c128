"""Python values as JSON, without pickle. What JSON lacks is an object with one `$` name."""

import base64
import math
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from keyrow._checkpoint.stored_arrays import ArraySource, StoredArray

_MAX_DEPTH = 50

# How to save a front end's tensor, given its place in the value; `None` for anything else.
SourceOf = Callable[[str, object], ArraySource | None]
AddArray = Callable[[str, ArraySource], str]  # Returns the name under which it is stored.
FindArray = Callable[[str, bool], StoredArray]  # Takes that name, and whether it is complex.


def encode(value: object, where: str, source_of: SourceOf, add: AddArray, depth: int = 0) -> Any:
    def inner(item: object, name: object) -> Any:
        return encode(item, f"{where}.{name}", source_of, add, depth + 1)

    def reference(place: str, array: ArraySource) -> dict[str, str]:
        return {"$complex" if array.is_complex else "$tensor": add(place, array)}

    if depth > _MAX_DEPTH:
        raise ValueError(f"[save] {where[:60]}... contains itself, or is nested too deeply")
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(float(value))}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if (tensor := source_of(where, value)) is not None:
        return reference(where, tensor)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        return {"$array": reference(f"{where}.array", ArraySource.of(where, value))}
    if isinstance(value, list):
        return [inner(item, i) for i, item in enumerate(value)]
    for kind in (tuple, set, frozenset):
        if isinstance(value, kind):
            return {f"${kind.__name__}": inner(list(value), kind.__name__)}
    if isinstance(value, Mapping):
        plain = all(isinstance(key, str) and not key.startswith("$") for key in value)
        if plain and not isinstance(value, Counter):
            return {key: inner(item, key) for key, item in value.items()}
        pairs = [[inner(key, "key"), inner(item, key)] for key, item in value.items()]
        return {"$counter" if isinstance(value, Counter) else "$dict": pairs}
    if isinstance(value, bytes):
        return {"$bytes": base64.b64encode(value).decode()}
    if isinstance(value, PurePath):
        return {"$path": str(value)}
    raise TypeError(
        f"[save] {where} is a {type(value).__name__}, and a checkpoint holds no pickle. Use "
        "numbers, text, bytes, paths, tensors and arrays, in lists, tuples, sets and dicts"
    )


def decode(value: Any, find: FindArray, read: Callable[[StoredArray], Any], depth: int = 0) -> Any:
    def inner(item: Any) -> Any:
        return decode(item, find, read, depth + 1)

    def pairs(items: list[Any]) -> dict[Any, Any]:
        return {inner(key): inner(item) for key, item in items}

    if depth > _MAX_DEPTH:
        raise ValueError("it is nested too deeply")
    if isinstance(value, list):
        return list(map(inner, value))
    if not isinstance(value, dict):
        return value
    makers: dict[str, Callable[[Any], Any]] = {
        "$float": float,
        "$tensor": lambda name: read(find(name, False)),
        "$complex": lambda name: read(find(name, True)),
        "$array": lambda item: np.asarray(decode(item, find, StoredArray.to_numpy, depth + 1)),
        "$tuple": lambda items: tuple(map(inner, items)),
        "$set": lambda items: set(map(inner, items)),
        "$frozenset": lambda items: frozenset(map(inner, items)),
        "$dict": pairs,
        "$counter": lambda items: Counter(pairs(items)),
        "$bytes": base64.b64decode,
        "$path": Path,
    }
    if len(value) == 1 and (tag := next(iter(value))) in makers:
        return makers[tag](value[tag])
    return {key: inner(item) for key, item in value.items()}
