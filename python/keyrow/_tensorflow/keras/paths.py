"""The names under which a checkpoint knows a Keras model's tables and weights.

As in PyTorch, a layer's path is made of the attributes that lead to it. In a functional or
sequential model, which has no such attributes, the layer's name takes their place.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import TypeAlias

import keras

from keyrow._checkpoint.named_tables import NamedTable
from keyrow._tensorflow.internals.keras_anchor import Anchor
from keyrow._tensorflow.internals.keras_models import attributes_of
from keyrow._tensorflow.keras.columns import ColumnEmbeddings
from keyrow._tensorflow.keras.layer_choice import stem
from keyrow._tensorflow.keras.layers import TableLayer

Layers: TypeAlias = keras.Layer | Mapping[str, keras.Layer]


@dataclass
class Paths:
    layers: list[tuple[str, TableLayer]] = field(default_factory=list)
    dense: dict[str, keras.Variable] = field(default_factory=dict)
    _seen: set[int] = field(default_factory=set)

    @staticmethod
    def of(operation: str, model: Layers) -> "Paths":
        """The key of a dict is a layer's path. It may end in the name of the layer's table."""
        paths = Paths()
        for key, layer in model.items() if isinstance(model, Mapping) else [("", model)]:
            if not isinstance(layer, keras.Layer) or not isinstance(key, str):
                raise TypeError(
                    f"[{operation}] model must be a Keras model or layer, or a dict of them by "
                    f"path, not {type(layer).__name__}"
                )
            if isinstance(layer, TableLayer):
                key = f".{key}".removesuffix(f".{layer.table.name}")[1:]
            paths._add(key, layer)
        return paths

    def _add(self, path: str, layer: keras.Layer) -> None:
        if id(layer) in self._seen:
            return
        self._seen.add(id(layer))
        if isinstance(layer, TableLayer):
            self.layers.append((path, layer))
        for column in layer.columns if isinstance(layer, ColumnEmbeddings) else ():
            self._add(path, column)  # As the tables of a PyTorch collection.
        prefix = f"{path}." if path else ""
        for name, child in _children(layer):
            self._add(prefix + name, child)
        for variable in layer.variables:
            if id(variable) not in self._seen and not isinstance(variable, Anchor):
                self._seen.add(id(variable))
                self.dense[_unused(prefix + stem(variable.name), self.dense)] = variable


def named_tables(model: Layers) -> list[NamedTable]:
    """The tables of a model, of a layer or of a dict of either, without optimizer state."""
    return [NamedTable.of(layer.table, path) for path, layer in Paths.of("export", model).layers]


def _children(layer: keras.Layer) -> Iterator[tuple[str, keras.Layer]]:
    if not isinstance(layer, keras.Sequential | keras.Function):
        for name, value in attributes_of(layer):
            yield from _layers_under(name, value)
        return
    # Keras numbers its automatic names across the process, so they are numbered anew.
    automatic = [c for c in layer.layers if stem(c.name).replace("_", "") == _class_name(c)]
    names = {child.name: child for child in layer.layers if child not in automatic}
    for child in automatic:
        names[_unused(stem(child.name), names)] = child
    yield from names.items()


def _layers_under(name: str, value: object) -> Iterator[tuple[str, keras.Layer]]:
    if isinstance(value, keras.Layer):
        yield name, value
    elif isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _layers_under(f"{name}.{key}", item)


def _class_name(layer: keras.Layer) -> str:
    return type(layer).__name__.replace("_", "").lower()


def _unused(first: str, taken: Mapping[str, object]) -> str:
    names = (f"{first}_{number}" if number else first for number in count())
    return next(name for name in names if name not in taken)
