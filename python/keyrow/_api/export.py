"""`kr.export`, which finds the tables of any front end's model."""

import json
import sys
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from keyrow._base import _core
from keyrow._base.escaping import shortened
from keyrow._base.public import public
from keyrow._checkpoint.directory import Path, checked_path
from keyrow._checkpoint.named_tables import NamedTable
from keyrow._serve.writing import DTYPES, TableSource, write_export
from keyrow._tables.base import BaseTable

_UNNAMED = "table"  # The name of a table whose module has only that one.


@public("keyrow")
def export(path: Path, model: Any, *, dtype: Any = "float32") -> None:
    """Writes a model's tables into the directory `path`, for `kr.serving.Tables`. Onto an earlier
    export it writes only what differs, and takes effect at one instant. Whenever this fails, or the
    machine does, the old or the new export is there whole.

    A table of a collection keeps its name, and that of an `Embedding` or `EmbeddingBag` takes its
    module's path. Tables that would share a name get their whole paths, such as `towers.0.item`.

    Args:
        model: A PyTorch module, a Keras model or layer, a table, or a list or dict of them.
        dtype: `"float32"`, `"float16"`, `"int8"` or `"int4"`.
    """
    directory, row_type = checked_path("export", path), _dtype_name(dtype)
    found = _tables_in(model, "")
    if not found:
        raise ValueError(f"[export] this {type(model).__name__} has no Keyrow table")
    distinct = {id(named.native): named for named in reversed(found)}
    tables = [named for named in found if distinct[id(named.native)] is named]
    names = dict(zip((id(named.native) for named in tables), _names_of(tables), strict=True))
    sources = [_source_of(named, names[id(named.native)], row_type) for named in tables]
    # Every table can also be found by the other names that it has in the model.
    paths = {
        path: names[id(named.native)] for named in found for path in (named.path, _long(named))
    }
    _core.synchronize()
    write_export(directory, sources, metadata=json.dumps({"paths": paths}))


def _dtype_name(dtype: Any) -> str:
    name = str(dtype).removeprefix("torch.")
    if isinstance(dtype, type):
        with suppress(TypeError):
            name = np.dtype(dtype).name
    if name not in DTYPES:
        raise ValueError(f"[export] dtype = {dtype!r} must be one of {', '.join(DTYPES)}")
    return name


def _tables_in(model: Any, prefix: str) -> list[NamedTable]:
    """`prefix` is made of the keys of the dicts that hold `model`."""
    if isinstance(model, BaseTable):
        module, _, last = prefix.rpartition(".")
        if not prefix or last == model.name:
            return [NamedTable.of(model, module)]
        return [NamedTable(prefix, _UNNAMED, model._native, table=model)]
    if isinstance(model, list | tuple):
        return [named for item in model for named in _tables_in(item, prefix)]
    if isinstance(model, Mapping):
        return [n for key, item in model.items() for n in _tables_in(item, _joined(prefix, key))]
    return [
        NamedTable(_joined(prefix, named.module), named.name, named.native, table=named.table)
        for named in _tables_of_framework(model)
    ]


def _tables_of_framework(model: Any) -> list[NamedTable]:
    """A framework that has not been imported cannot have made the model."""
    if (torch := sys.modules.get("torch")) and isinstance(model, torch.nn.Module):
        from keyrow._torch import exporting

        return exporting.named_tables(model)
    if (keras := sys.modules.get("keras")) and isinstance(model, keras.Layer):
        from keyrow._tensorflow.keras import paths

        return paths.named_tables(model)
    raise TypeError(
        "[export] model must be a PyTorch module, a Keras model, a table, or a list or dict of "
        f"them, not {type(model).__name__}; for a run, there is `keyrow export`"
    )


def _joined(prefix: str, name: object) -> str:
    return ".".join(filter(None, (prefix, str(name))))


def _long(named: NamedTable) -> str:
    return named.module if named.module and named.name == _UNNAMED else named.path


def _names_of(tables: list[NamedTable]) -> list[str]:
    short = [_long(named) if named.name == _UNNAMED else named.name for named in tables]
    uses = Counter(short)
    names = [_long(n) if uses[name] > 1 else name for n, name in zip(tables, short, strict=True)]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(
            f"[export] {count} tables are named '{shortened(name)}'; pass a dict that gives each "
            "a name of its own"
        )
    return names


def _source_of(named: NamedTable, name: str, dtype: str) -> TableSource:
    assert named.table is not None
    if getattr(named.table, "_shard", None) is not None:
        raise ValueError(
            f"[export] table '{shortened(name)}' is sharded. Call kr.save(checkpoint, model) on "
            "all ranks, and then on one: kr.export(path, kr.arrays.load(checkpoint).tables)"
        )
    return TableSource(name, named.native, dtype, pooling=named.table.config.pooling)
