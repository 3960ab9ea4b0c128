"""Picks from a run's checkpoint what scoring needs, in the form that src/serve/model_parts.h reads.
docs/export-format.md describes it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpy.typing as npt

from keyrow._base import _core
from keyrow._checkpoint.array_calls import Checkpoint
from keyrow._learn.countnet.recipe import column_names, recipe_of
from keyrow._runs.record import Record
from keyrow._runs.settings import ModelName
from keyrow._runs.table_configs import table_names
from keyrow._serve.writing import KeysAndRows, TableSource
from keyrow._tables.array_table import Table

_VERSION = 1
_COUNTS = (0, 2, 4)  # In a row of countnet's counts: the count, the labels' sum and the weight.
_JOINED_FLOATS = 1 << 20  # At a time.


@dataclass
class ModelParts:
    description: dict[str, Any]  # The metadata's member "model".
    tables: list[TableSource] = field(default_factory=list)  # As float32.
    tensors: dict[str, npt.NDArray[Any]] = field(default_factory=dict)

    def add_layer(self, name: str, weight: npt.NDArray[Any], bias: npt.NDArray[Any]) -> None:
        self.tensors |= {f"{name}.weight": weight, f"{name}.bias": bias}


def model_parts(record: Record, checkpoint: Checkpoint) -> ModelParts:
    """It takes the tables out of `checkpoint`, so that each one that it copies is freed."""
    settings, columns = record.settings, record.columns
    parts = ModelParts(
        {
            "version": _VERSION,
            "kind": settings.model.value,
            "objective": "regression" if columns.is_regression else "binary",
            "numbers": len(columns.dense),
            "ids": table_names(columns.sparse),
            "dim": settings.dim,
        }
    )
    if settings.model is ModelName.COUNTNET:
        _add_countnet_tables(parts, record, checkpoint.tables)
        _add_countnet_tensors(parts, record, checkpoint)
    else:
        _add_network_tables(parts, record, checkpoint.tables)
        _add_network_tensors(parts, record, checkpoint.arrays)
    return parts


def _add_countnet_tables(parts: ModelParts, record: Record, tables: dict[str, Table]) -> None:
    """Rows hold plain counts. Rates would depend on the mean label, and so all would change with
    every step of training."""
    for name in parts.description["ids"]:
        rows = _joined(tables.pop(f"counts.{name}"), _COUNTS, tables.pop(f"vectors.{name}"))
        parts.tables.append(TableSource(name, rows, pooling="mean", exact_columns=len(_COUNTS)))
    recipe = recipe_of(record.settings, record.recipe)
    parts.description["pairs"] = pairs = []
    for pair in _core.counted_pairs(column_names(record.columns), recipe):
        name = f"pair {pair.table}"  # The table of an id column has no space in its name.
        rows = _joined(tables.pop(f"pairs.{pair.table}"), _COUNTS)
        parts.tables.append(TableSource(name, rows, exact_columns=len(_COUNTS)))
        pairs.append({"table": name, "first": pair.first, "second": pair.second})


def _add_countnet_tensors(parts: ModelParts, record: Record, checkpoint: Checkpoint) -> None:
    state, hidden, numbers = checkpoint.arrays, record.recipe["hidden"], record.columns.dense
    # The running average of the MLP lies layer after layer, as a row for each input and the bias.
    ids, pairs = len(record.columns.sparse), len(parts.description["pairs"])
    inputs = 4 * (ids + len(numbers) + pairs) + len(numbers) + ids * record.settings.dim
    rest = state["averages"]
    for layer, outputs in enumerate([*hidden, 1]):
        weights, rest = np.split(rest, [(inputs + 1) * outputs])
        rows = weights.reshape(inputs + 1, outputs)
        parts.add_layer(f"top.{layer}" if layer < len(hidden) else "output", rows[:-1].T, rows[-1])
        inputs = outputs
    parts.description["top"] = len(hidden)

    slots = 1 + (1 << (record.recipe["buckets"] - 1).bit_length())
    buckets = np.empty((len(numbers), slots, len(_COUNTS)), np.float32)
    for column, name in enumerate(table_names(numbers)):
        table = checkpoint.tables[f"buckets.{name}"]
        buckets[column] = table.get(np.arange(-1, slots - 1))[:, _COUNTS]
    parts.tensors |= {
        "buckets": buckets,
        "scales": state["scales"].reshape(len(numbers), slots),
        "labels": state["labels"][1:],
    }


def _add_network_tables(parts: ModelParts, record: Record, tables: dict[str, Table]) -> None:
    has_weights, bags = record.settings.model is ModelName.DEEPFM, set(record.columns.bags)
    for column, name in zip(record.columns.sparse, parts.description["ids"], strict=True):
        vectors = tables.pop(f"sparse.{name}")
        parts.tables.append(
            TableSource(
                name,
                _joined(tables.pop(f"linear.{name}"), [0], vectors)
                if has_weights
                else vectors._native,
                pooling="mean" if column in bags else "sum",
                exact_columns=int(has_weights),
            )
        )


def _add_network_tensors(parts: ModelParts, record: Record, state: dict[str, Any]) -> None:
    def take(name: str, source: str) -> None:
        weight = state[f"{source}.weight"]
        parts.add_layer(name, weight, state.get(f"{source}.bias", np.zeros_like(weight[:, 0])))

    settings = record.settings
    bottom = len(settings.bottom) + 1 if record.columns.dense else 0
    for name, layers in (("bottom", bottom), ("top", len(settings.top))):
        parts.description[name] = layers
        for layer in range(layers):
            take(f"{name}.{layer}", f"{name}.{2 * layer}")  # PyTorch counts the ReLUs too.
    take("output", "output")
    if settings.model is ModelName.DCN:
        parts.description["cross"] = settings.cross_layers
        for name in (f"cross.{layer}" for layer in range(settings.cross_layers)):
            if settings.cross_rank:
                take(f"{name}.down", f"{name}.0")
            take(name, f"{name}.1" if settings.cross_rank else name)
    if record.columns.is_regression:
        parts.tensors["label_scale"] = state["label_scale"]


def _joined(first: Table, columns: Sequence[int], vectors: Table | None = None) -> KeysAndRows:
    """Some columns of `first` and then the vector, so that one search finds both. Eviction may have
    left a key in only one of the tables."""
    keys = first.keys()
    if vectors is not None and not np.array_equal(others := vectors.keys(), keys):
        keys = np.union1d(keys, others)
    rows = np.empty((len(keys), len(columns) + (0 if vectors is None else vectors.dim)), np.float32)
    step = _JOINED_FLOATS // rows.shape[1]
    for some in (slice(start, start + step) for start in range(0, len(keys), step)):
        rows[some, : len(columns)] = first.get(keys[some])[:, columns]
        if vectors is not None:
            rows[some, len(columns) :] = vectors.get(keys[some])
    return keys, rows
