"""Direct access to one table."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from torch.utils.dlpack import from_dlpack

from keyrow import _core
from keyrow._arrays import as_float32, check_tensor, empty_floats, export
from keyrow._config import TableConfig
from keyrow._numbers import integer

Keys = torch.Tensor | npt.NDArray[Any] | Sequence[int] | int


class Table:
    """Maps any 64-bit key to its own row, and grows as keys arrive.

    Modules make their own tables: see `module.table` and `collection.tables`. Keys are given as an
    int32 or int64 tensor or array of any shape, or as Python integers.
    """

    def __init__(self, config: TableConfig) -> None:
        if not isinstance(config, TableConfig):
            raise TypeError(f"[table] config must be a kr.TableConfig, not {config!r}")
        if config.seed is None:
            seed = int(torch.randint(2**63 - 1, (), device="cpu"))
            config = dataclasses.replace(config, seed=seed)
        self._config = config
        self._native = _core.Table(config._native())

    @property
    def config(self) -> TableConfig:
        """The table's settings, with the seed that it really has."""
        return self._config

    @property
    def name(self) -> str:
        return self._config.name

    @property
    def dim(self) -> int:
        return self._config.dim

    @property
    def requires_grad(self) -> bool:
        return not self._native.frozen()

    @requires_grad.setter
    def requires_grad(self, flag: bool) -> None:
        self.requires_grad_(flag)

    def requires_grad_(self, flag: bool = True) -> "Table":
        """With `False`, freezes the table: no lookup or step changes it."""
        self._native.set_frozen(not flag)
        return self

    def __len__(self) -> int:
        return self._native.stats().rows

    def __repr__(self) -> str:
        return f"Table({self.name!r}, dim={self.dim}, rows={len(self)})"

    def keys(self) -> torch.Tensor:
        """All keys, ascending."""
        return from_dlpack(self._native.keys())

    def contains(self, keys: Keys) -> torch.Tensor:
        """Whether each key has a row."""
        flat, shape = _flatten("contains", keys)
        found = torch.empty(shape.numel(), dtype=torch.bool, device="cpu")
        self._native.contains(flat, export("contains", "the result", found))
        return found.view(shape)

    def get(self, keys: Keys) -> torch.Tensor:
        """A float32 copy of each key's row, zeros for an unknown key. Never inserts."""
        flat, shape = _flatten("get", keys)
        rows = empty_floats(shape.numel(), self.dim)
        self._native.get(flat, export("get", "the result", rows))
        return rows.view(*shape, self.dim)

    def set(self, keys: Keys, values: torch.Tensor) -> None:
        """Writes a row for each key. An existing row keeps its optimizer state; the last of
        several equal keys wins."""
        flat, shape = _flatten("set", keys)
        values = as_float32("set", "values", values)
        if values.shape != (*shape, self.dim):
            raise ValueError(
                f"[set] the shape of values is {list(values.shape)}, "
                f"and must be {[*shape, self.dim]}"
            )
        self._native.set(flat, export("set", "values", values.reshape(-1, self.dim)))

    def erase(self, keys: Keys) -> int:
        """Removes these keys with their optimizer state, and returns how many there were."""
        return self._native.erase(_flatten("erase", keys)[0])

    def stats(self) -> dict[str, int]:
        """`rows` and `bytes` now; `inserts`, `evictions` and `misses` so far. A miss is an id that
        a lookup read as zeros for want of a row."""
        stats = self._native.stats()
        names = ("rows", "bytes", "inserts", "evictions", "misses")
        return {name: getattr(stats, name) for name in names}


def _flatten(operation: str, keys: Keys) -> tuple[object, torch.Size]:
    if isinstance(keys, np.ndarray):
        keys = torch.from_numpy(keys.copy(order="C"))
    elif isinstance(keys, int | np.integer):
        keys = torch.tensor(integer(operation, "the key", keys), device="cpu")
    elif isinstance(keys, list | tuple | range):
        values = [integer(operation, "a key", key) for key in keys]
        keys = torch.tensor(values, dtype=torch.int64, device="cpu")
    tensor = check_tensor(operation, "keys", keys)
    return export(operation, "keys", tensor.reshape(-1)), tensor.shape
