"""`kr.serving.Tables`: the tables of an export, for a model that runs elsewhere."""

import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from keyrow._base import _core
from keyrow._base.escaping import shortened
from keyrow._base.public import public
from keyrow._checkpoint.directory import Path, checked_path
from keyrow._serve.keys import key_array
from keyrow._tables.batches import Floats, batch_of
from keyrow._tables.config import POOLINGS
from keyrow._tables.keys import Keys

# From this many values on, a result comes from the engine's pool, whose pages are mapped already.
_POOLED_VALUES = 1 << 14


@public("keyrow.serving")
class Tables(Mapping[str, "ExportedTable"]):
    """The tables of the export in the directory `path`, by name.

    The export is mapped, not read. A block is checksummed at its first use, or with `verify` all
    are at once, and a bad one is a `ValueError`. Calls are thread-safe and release the GIL.
    """

    def __init__(self, path: Path, *, verify: bool = False) -> None:
        self._path = os.path.join(os.getcwd(), checked_path("export", path))
        self._native = _core.Tables(self._path, bool(verify))

    def __reduce__(self) -> tuple[type["Tables"], tuple[str]]:
        return type(self), (self._path,)

    def __repr__(self) -> str:
        return f"Tables({self._path!r})"

    def __iter__(self) -> Iterator[str]:
        return iter(self._native.current().names)

    def __len__(self) -> int:
        return len(self._native.current().names)

    def __getitem__(self, name: str) -> "ExportedTable":
        """`name` may also be the table's whole path in its model, such as `sparse.item`."""
        _table_of(self._native.current(), name)
        return ExportedTable(self, name)

    @property
    def version(self) -> str:
        """A text that differs for every export that has changed anything."""
        return self._native.current().id

    def refresh(self) -> bool:
        """Switches to a newer export, if there is one, after verifying all that is new in it.
        Other calls go on meanwhile. If it raises, the old export stays."""
        return self._native.refresh()

    def lookup(
        self,
        names: Sequence[str],
        keys: Any,
        offsets: Keys | None = None,
        weights: npt.ArrayLike | None = None,
        *,
        pooling: str | None = None,
    ) -> Floats:
        """Looks several tables up at once, all in one version of the export. The result has a row
        for each sample, with the tables' columns side by side.

        Args:
            keys: Of the shape `[len(names), samples]`; or with `offsets`, 1-D.
            offsets: Those of `len(names) * samples` bags, the first table's first, as in a
                `KeyedJaggedTensor`.
            weights, pooling: As for a single table.
        """
        if isinstance(names, str) or len(names) == 0:
            raise ValueError("[lookup] names must be a list of one or more tables' names")
        given, version = key_array("lookup", keys), self._native.current()
        if offsets is None and (given.ndim != 2 or len(given) != len(names)):
            raise ValueError(
                f"[lookup] the shape of keys is {list(given.shape)}, and without offsets must be "
                f"[{len(names)}, samples]"
            )
        shape, batch = batch_of(given, offsets, weights, len(names))
        tables = [_table_of(version, name) for name in names]
        result = _empty(math.prod(shape) // len(names), sum(table.dim for table in tables))
        _core.lookup_exported(tables, _pooling_named(pooling), batch, result)
        return result


@public("keyrow.serving")
class ExportedTable:
    """One of `Tables`, whose `refresh` it follows. Each call sees one version.

    Keys are integers or text, which `hash_keys` turns into keys: one, a list, or an array of any
    shape.
    """

    def __init__(self, tables: Tables, name: str) -> None:
        self._tables, self._name = tables, name

    def _current(self) -> _core.ExportedTable:
        return _table_of(self._tables._native.current(), self._name)

    @property
    def name(self) -> str:
        return self._name

    @property
    def dim(self) -> int:
        return self._current().dim

    @property
    def dtype(self) -> str:
        """How the rows are stored. They are always read as float32."""
        return self._current().dtype

    def __len__(self) -> int:
        return self._current().rows

    def __contains__(self, key: int | str) -> bool:
        return bool(self.contains(key))

    def __repr__(self) -> str:
        return f"ExportedTable({self.name!r}, dim={self.dim}, dtype={self.dtype}, rows={len(self)})"

    def keys(self) -> npt.NDArray[np.int64]:
        """All keys, ascending. This reads the whole table."""
        return self._current().keys()

    def contains(self, keys: Any) -> npt.NDArray[np.bool_]:
        """Whether each key has a row."""
        given = key_array("contains", keys)
        found = np.empty(given.shape, np.bool_)
        self._current().contains(given.reshape(-1), found.reshape(-1))
        return found

    def lookup(
        self,
        keys: Any,
        offsets: Keys | None = None,
        weights: npt.ArrayLike | None = None,
        *,
        pooling: str | None = None,
    ) -> Floats:
        """Each key's row as float32, and zeros for an unknown key.

        Args:
            offsets: With these, `keys` is 1-D, bag `i` is `keys[offsets[i] : offsets[i + 1]]`, and
                the result has one row for each bag.
            weights: One factor for each key of the bags.
            pooling: `"sum"` or `"mean"`; by default, the model's. A mean divides by the number of
                keys other than `padding_idx`.
        """
        shape, batch = batch_of(key_array("lookup", keys), offsets, weights)
        table = self._current()
        result = _empty(math.prod(shape), table.dim)
        _core.lookup_exported([table], _pooling_named(pooling), batch, result)
        return result.reshape(*shape, table.dim)


def _table_of(version: _core.Export, name: object) -> _core.ExportedTable:
    if isinstance(name, str):
        table = version.find(name)
        if table is None:
            table = version.find(json.loads(version.metadata).get("paths", {}).get(name, ""))
        if table is not None:
            return table
    names = shortened(", ".join(map(repr, version.names)), 300)
    raise KeyError(f"[export] there is no table {shortened(repr(name))}; there are {names}")


def _pooling_named(pooling: str | None) -> _core.Pooling | None:
    if pooling is not None and pooling not in POOLINGS:
        raise ValueError(f"[lookup] pooling = {pooling!r} must be 'sum' or 'mean'")
    return None if pooling is None else POOLINGS[pooling]


def _empty(rows: int, columns: int) -> Floats:
    if rows * columns < _POOLED_VALUES:
        return np.empty((rows, columns), np.float32)
    return _core.empty_bytes(4 * rows * columns).view(np.float32).reshape(rows, columns)
