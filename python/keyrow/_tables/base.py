"""What a table is in every front end."""

import dataclasses

from keyrow._base import _core
from keyrow._tables.config import TableConfig

_STATS = ("rows", "bytes", "inserts", "evictions", "misses", "skipped_updates")


class BaseTable:
    """A config and the engine's table. A front end adds the calls that take and return arrays."""

    _config: TableConfig
    _native: _core.Table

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

    def __len__(self) -> int:
        return self._native.stats().rows

    def __repr__(self) -> str:
        return f"Table({self.name!r}, dim={self.dim}, rows={len(self)})"

    def stats(self) -> dict[str, int]:
        """`rows` and `bytes` now; `inserts`, `evictions`, `misses` and `skipped_updates` so far. A
        miss is an id that a lookup read as zeros because its key had no row. A row's update is
        skipped if it would leave the row or its optimizer state not finite."""
        stats = self._native.stats()
        return {name: getattr(stats, name) for name in _STATS}

    def _check_rows_shape(self, keys: tuple[int, ...], rows: tuple[int, ...]) -> None:
        if rows != (*keys, self.dim):
            raise ValueError(
                f"[set] the shape of values is {list(rows)}, and must be {[*keys, self.dim]}"
            )

    def _note_seed(self, seed: int | None) -> None:
        """A load has given the engine's table this seed."""
        if seed is not None and seed != (self._config.seed or 0) % 2**64:
            self._config = dataclasses.replace(self._config, seed=seed)
