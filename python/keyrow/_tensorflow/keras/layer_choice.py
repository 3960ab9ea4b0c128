"""The `layers` argument of an optimizer for tables."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import keras

from keyrow._tensorflow.internals.keras_anchor import Anchor, table_behind


class LayerChoice:
    """A layer or model stands for its own tables, and a name for those of all layers that have it.

    A config can hold only names, which need not be unique, and which Keras numbers anew when it
    loads a subclassed model. So `record` lists the tables that the optimizer was built on, each as
    its layer's name and whether it was chosen. Where names cannot tell a model's tables apart,
    their places in that list do.
    """

    def __init__(self, layers: Any) -> None:
        self._given = [layers] if isinstance(layers, str | keras.Layer) else list(layers)
        for layer in self._given:
            if not isinstance(layer, str | keras.Layer):
                raise TypeError(f"[optimizer] layers must be layers or their names, not {layer!r}")
        self.record: list[Any] | None = None

    def names(self) -> list[str]:
        names = (
            [entry] if isinstance(entry, str) else [a.layer_name for a in _anchors_in(entry)]
            for entry in self._given
        )
        return list(dict.fromkeys(name for some in names for name in some))

    def has(self, anchor: Any) -> bool:
        return any(_covers(entry, anchor) for entry in self._given)

    def settle(self, anchors: Sequence[Any]) -> None:
        """Takes all tables of the model that is to be trained."""
        names = [getattr(anchor, "layer_name", "") for anchor in anchors]
        if self.record and _places_decide([name for name, _ in self.record], names):
            self._given = [a for a, (_, chosen) in zip(anchors, self.record, strict=True) if chosen]
        self.record = [[name, self.has(a)] for name, a in zip(names, anchors, strict=True)]
        absent = [e for e in self._given if not any(_covers(e, anchor) for anchor in anchors)]
        if absent:
            listed = [getattr(entry, "name", entry) for entry in absent]
            warnings.warn(f"[optimizer] no trainable table is named, or in, {listed}", stacklevel=2)


def stem(name: str) -> str:
    """Without the number by which Keras makes an automatic name unique."""
    return re.sub(r"_\d+$", "", name)


def _places_decide(recorded: list[str], names: list[str]) -> bool:
    names_suffice = sorted(recorded) == sorted(set(names))
    return not names_suffice and list(map(stem, recorded)) == list(map(stem, names))


def _anchors_in(entry: Any) -> list[Anchor]:
    return [x for x in getattr(entry, "weights", [entry]) if isinstance(x, Anchor)]


def _covers(entry: Any, anchor: Any) -> bool:
    if isinstance(entry, str):
        return entry == getattr(anchor, "layer_name", None)
    return any(known.table is table_behind(anchor) for known in _anchors_in(entry))
