"""Nested values with arrays in them, as one safetensors file: the arrays, and a JSON document that
names them."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from keyrow._base import _core
from keyrow._base.escaping import shortened
from keyrow._checkpoint import values
from keyrow._checkpoint.stored_arrays import ArraySource, StoredArray

_DOCUMENT = "__json__"

ReadTensor = Callable[[StoredArray], Any]  # Makes a front end's tensor.


class ValueFile:
    """A value to save. Making this checks all of it, so that a refusal comes before any write."""

    def __init__(self, role: str, value: object, source_of: values.SourceOf | None = None) -> None:
        self.role = role
        self._arrays = {_DOCUMENT: _text_source("")}
        encoded = values.encode(value, role, source_of or (lambda _where, _value: None), self._add)
        self._arrays[_DOCUMENT] = _text_source(json.dumps(encoded, allow_nan=False))

    def write(self, saver: _core.Saver) -> None:
        # The widest come first, so that all are aligned.
        arrays = sorted(self._arrays.items(), key=lambda item: -item[1].item_bytes)
        saver.begin_file(self.role, [(name, array.dtype, array.shape) for name, array in arrays])
        for _, array in arrays:
            for piece in array.pieces():
                saver.append(piece)
        saver.end_file()

    def _add(self, where: str, array: ArraySource) -> str:
        name = where.partition(".")[2].encode(errors="backslashreplace").decode()
        while name in self._arrays or name in ("", "__metadata__"):
            name += "#"
        self._arrays[name] = array
        return name


def read_value(
    loader: _core.Loader, role: str, read_tensor: ReadTensor = StoredArray.to_numpy
) -> Any:
    """The value in the file of this role, or `None` if there is no such file."""
    if (listed := loader.tensors(role)) is None:
        return None
    places = {name: (i, dtype, tuple(shape)) for i, (name, dtype, shape) in enumerate(listed)}

    def find(name: str, is_complex: bool) -> StoredArray:
        return StoredArray(loader, role, *places[name], is_complex)

    try:
        document = json.loads(find(_DOCUMENT, False).to_numpy().tobytes())
        return values.decode(document, find, read_tensor)
    except (ValueError, TypeError, KeyError, AttributeError, RuntimeError, OverflowError) as error:
        cause = shortened(repr(error), 200)
        raise ValueError(f"[load] {loader.path_of(role)} is not valid: {cause}") from None


def _text_source(text: str) -> ArraySource:
    return ArraySource.of(_DOCUMENT, np.frombuffer(text.encode("ascii"), np.uint8))
