"""A table whose calls take and return NumPy arrays."""

import dataclasses
from typing import Any

import numpy as np
import numpy.typing as npt

from keyrow._base import _core
from keyrow._base.public import public
from keyrow._tables.base import BaseTable
from keyrow._tables.batches import Floats, batch_of, float_array
from keyrow._tables.config import POOLINGS, TableConfig, check_new_table
from keyrow._tables.keys import Keys, integer_array


@public("keyrow.arrays")
class Table(BaseTable):
    """Maps any 64-bit key to its own row, and grows as keys arrive. It lives on the CPU.

    Keys are given as an int32 or int64 array of any shape, or as Python integers. Without a seed in
    `config`, one is drawn from NumPy's global generator.
    """

    def __init__(self, config: TableConfig) -> None:
        check_new_table(config)
        self._start(config)

    def _start(self, config: TableConfig) -> None:
        """Without the checks for a new table, which a stored one need not pass."""
        seed = int(np.random.randint(2**63 - 1)) if config.seed is None else config.seed
        self._config = dataclasses.replace(config, seed=seed, dtype=config._dtype_name)
        self._native = _core.Table(self._config._native(), _core.Device())

    def __contains__(self, key: int) -> bool:
        return bool(self.contains(key))

    def __getstate__(self) -> dict[str, Any]:
        return {"config": self._config, "contents": _core.table_snapshot(self._native)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._start(state["config"])
        _core.restore_table(self._native, state["contents"], False)

    def keys(self) -> npt.NDArray[np.int64]:
        """All keys, ascending."""
        return self._native.keys()

    def contains(self, keys: Keys) -> npt.NDArray[np.bool_]:
        """Whether each key has a row."""
        given = integer_array("contains", "keys", keys)
        found = np.empty(given.shape, np.bool_)
        self._native.contains(given.reshape(-1), found.reshape(-1))
        return found

    def get(self, keys: Keys) -> Floats:
        """A float32 copy of each key's row, zeros for an unknown key. Never inserts."""
        given = integer_array("get", "keys", keys)
        rows = np.empty((*given.shape, self.dim), np.float32)
        self._native.get(given.reshape(-1), rows.reshape(-1, self.dim))
        return rows

    def set(self, keys: Keys, values: npt.ArrayLike) -> None:
        """Writes a row of finite values for each key. The last of several equal keys wins."""
        given, rows = integer_array("set", "keys", keys), float_array("set", "values", values)
        self._check_rows_shape(given.shape, rows.shape)
        self._native.set(given.reshape(-1), rows.reshape(-1, self.dim))

    def erase(self, keys: Keys) -> int:
        """Removes these keys, and returns how many of them had a row."""
        return self._native.erase(integer_array("erase", "keys", keys).reshape(-1))

    def lookup(
        self,
        keys: Keys,
        offsets: Keys | None = None,
        weights: npt.ArrayLike | None = None,
        *,
        insert: bool = True,
    ) -> Floats:
        """Each key's row. A new key gets a row with its first value, unless `insert` is false or
        the table has a `min_count`: then it reads as zeros.

        Args:
            offsets: With these, `keys` is 1-D, bag `i` is `keys[offsets[i] : offsets[i + 1]]`, and
                the result has one row for each bag, pooled as the table's config says.
            weights: One factor for each key of the bags.
        """
        given = integer_array("lookup", "keys", keys)
        shape, batch = batch_of(given, offsets, weights)
        features = _core.Features()
        features.add(self._native, 0, POOLINGS[self._config.pooling])
        result = np.empty((*shape, self.dim), np.float32)
        rows = result.reshape(-1, self.dim)
        mode = _core.LookupMode.INSERT if insert else _core.LookupMode.FIND
        features.lookup(batch, rows, mode)
        return result
