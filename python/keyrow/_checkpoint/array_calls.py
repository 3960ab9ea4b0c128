"""`kr.arrays.save` and `kr.arrays.load`."""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from keyrow._base import _core
from keyrow._base.processes import SingleProcess
from keyrow._base.public import public
from keyrow._checkpoint.directory import Path, opened
from keyrow._checkpoint.loading import DenseLoad, LoadResult, read_checkpoint
from keyrow._checkpoint.manifest import saved_configs
from keyrow._checkpoint.named_tables import NamedTable
from keyrow._checkpoint.saving import write_checkpoint
from keyrow._checkpoint.stored_arrays import ArraySource
from keyrow._checkpoint.table_uses import Uses, other_poolings, outputs_files, saved_uses
from keyrow._checkpoint.value_files import ValueFile, read_value
from keyrow._tables.array_table import Table

Tables = Table | Iterable[Table] | Mapping[str, Table]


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
    named = _named("save", tables)
    files = [] if arrays is None else [ValueFile("model", _by_name(arrays), ArraySource.of_any)]
    files += [] if extra is None else [ValueFile("extra", extra)]
    files += outputs_files(named)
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
        uses = saved_uses(loader)
        named = _saved_tables(loader, uses) if given is None else given
        arrays, dense = read_value(loader, "model") or {}, DenseLoad(read_value(loader, "extra"))
        dense.missing += other_poolings(loader, uses, named, bool(strict))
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


def _saved_tables(loader: _core.Loader, uses: Uses) -> list[NamedTable]:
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
