"""`kr.arrays.save` and `kr.arrays.load`."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from keyrow._base import _core
from keyrow._base.escaping import shortened
from keyrow._base.processes import SingleProcess
from keyrow._base.public import public
from keyrow._checkpoint.directory import Path, opened
from keyrow._checkpoint.loading import DenseLoad, LoadResult, read_checkpoint
from keyrow._checkpoint.manifest import saved_configs
from keyrow._checkpoint.named_tables import NamedTable
from keyrow._checkpoint.outputs import Output, outputs_of
from keyrow._checkpoint.saving import write_checkpoint
from keyrow._checkpoint.stored_arrays import ArraySource
from keyrow._checkpoint.value_files import ValueFile, read_value
from keyrow._tables.array_table import Table
from keyrow._tables.config import TableConfig

Tables = Table | Iterable[Table] | Mapping[str, Table]
_Uses = dict[tuple[str, str], list[Output]]  # By a table's module and name.


@public("keyrow.arrays")
@dataclass(frozen=True)
class Checkpoint(LoadResult):
    """A `LoadResult` with the `tables` by their paths, and the dense `arrays` by their names."""

    tables: dict[str, Table] = field(default_factory=dict)
    arrays: dict[str, Any] = field(default_factory=dict)


@public("keyrow.arrays")
def save(
    path: Path,
    tables: Tables,
    arrays: Mapping[str, Any] | None = None,
    *,
    extra: Any = None,
    incremental: bool = False,
) -> None:
    """Writes a checkpoint into the directory `path`, in place of any that is there. Whenever this
    fails, or the machine does, the old or the new one is there whole.

    Args:
        tables: One or several, or a dict by their paths. A path is the table's name, after that of
            its module and a dot if it has one, as in `sparse.user`. A key that does not end in
            the table's name is taken as the module's.
        arrays: Dense arrays by name. To PyTorch, they are the model's parameters and buffers.
        extra, incremental: As for `kr.save`.
    """
    named, outputs = _named("save", tables), defaultdict[str, list[Any]](list)
    for entry in named:
        # A table that says nothing of its use suits any module.
        if (config := _config_of(entry)).features is not None or config.pooling != "sum":
            outputs[entry.module] += [output._asdict() for output in outputs_of(config, None)]
    files = [] if arrays is None else [ValueFile("model", _by_name(arrays), ArraySource.of_any)]
    files += [] if extra is None else [ValueFile("extra", extra)]
    files += [ValueFile("outputs", outputs)] if outputs else []
    write_checkpoint(path, named, files, bool(incremental), SingleProcess())


@public("keyrow.arrays")
def load(path: Path, tables: Tables | None = None, *, strict: bool = True) -> Checkpoint:
    """Reads the checkpoint in the directory `path`, whichever front end has saved it. Optimizer
    state is not read.

    Args:
        tables: Those to fill, given as to `save`. By default all saved tables are made anew.
        strict: Whether it is an error if `tables` are not exactly those that were saved.
    """
    given = None if tables is None else _named("load", tables)
    with opened("load", path, _core.Loader) as loader:
        uses = _saved_uses(loader)
        named = _saved_tables(loader, uses) if given is None else given
        arrays, dense = read_value(loader, "model") or {}, DenseLoad(read_value(loader, "extra"))
        for entry in named:
            saved, pooling = uses.get((entry.module, entry.name)), _config_of(entry).pooling
            if saved and saved[0].pooling != pooling:
                if strict:
                    raise ValueError(
                        f"[load] {loader.path_of('')}: {saved[0]} was saved, and table "
                        f"'{shortened(entry.path)}' has pooling={pooling!r} here. Give it the "
                        "saved pooling, or pass strict=False"
                    )
                dense.missing.append(f"outputs:{entry.module}")
        result = read_checkpoint(loader, named, lambda: dense, bool(strict), SingleProcess())
    by_path: dict[str, Any] = {entry.path: entry.table for entry in named}
    return Checkpoint(**vars(result), tables=by_path, arrays=arrays)


def _named(operation: str, tables: Tables) -> list[NamedTable]:
    if isinstance(tables, Mapping):
        entries: list[tuple[Any, Any]] = list(tables.items())
    else:
        entries = [("", table) for table in (tables if isinstance(tables, Iterable) else [tables])]
    named = []
    for key, table in entries:
        if not isinstance(table, Table) or not isinstance(key, str):
            hint = "; dense arrays go into arrays=" * isinstance(table, np.ndarray)
            raise TypeError(
                f"[{operation}] tables must be kr.arrays.Table objects, or a dict of them by name, "
                f"and one is a {type(table).__module__}.{type(table).__name__}{hint}"
            )
        named.append(NamedTable.of(table, f".{key}".removesuffix(f".{table.name}")[1:]))
    return named


def _saved_uses(loader: _core.Loader) -> _Uses:
    uses: _Uses = defaultdict(list)
    outputs = read_value(loader, "outputs") or {}
    try:
        for module, records in outputs.items():
            for record in records:
                uses[module, record["table"]].append(Output(**record))
    except (TypeError, KeyError, AttributeError):
        raise ValueError(f"[load] {loader.path_of('outputs')} is not valid") from None
    return uses


def _saved_tables(loader: _core.Loader, uses: _Uses) -> list[NamedTable]:
    """Empty, and with the features and the pooling that they were saved with."""
    named = []
    for module, config in saved_configs(loader):
        if saved := uses.get((module, config.name)):
            features = [output.feature for output in saved]
            config = dataclasses.replace(config, features=features, pooling=saved[0].pooling)
        table = Table.__new__(Table)
        table._start(config)
        named.append(NamedTable.of(table, module))
    return named


def _by_name(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Numbers and lists become arrays too, but for a PyTorch module's extra state."""
    if not isinstance(arrays, Mapping) or not all(isinstance(name, str) for name in arrays):
        raise TypeError("[save] arrays must be a dict of arrays by name")
    return {
        name: value if name.endswith("_extra_state") else np.asarray(value)
        for name, value in arrays.items()
    }


def _config_of(entry: NamedTable) -> TableConfig:
    assert entry.table is not None
    return entry.table.config
