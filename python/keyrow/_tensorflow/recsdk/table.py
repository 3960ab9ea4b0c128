"""What `get_embedding_table` returns."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from keyrow._base import _core
from keyrow._base.escaping import shortened
from keyrow._tables.config import TableConfig
from keyrow._tables.keys import Keys, integer_array
from keyrow._tensorflow import ops
from keyrow._tensorflow.table import Table
from keyrow._tensorflow.workers.sharded import Shard


@dataclasses.dataclass(frozen=True)
class Settings:
    """What a repeated `get_embedding_table` must repeat."""

    config: TableConfig  # With the initializer's seed, or none.
    device_vocabulary_size: int
    max_cold_secs: float | None

    def values(self) -> dict[str, Any]:
        """By the names of that call's arguments."""
        config = self.config
        return {
            "name": config.name,
            "dimension": config.dim,
            "device_vocabulary_size": self.device_vocabulary_size,
            "initializer": f"{config.init} with seed {config.seed}",
            "min_used_times": config.min_count,
            "max_cold_secs": self.max_cold_secs,
        }


class EmbeddingTable(Table):
    """Among several workers, its NumPy calls see this worker's rows only."""

    key_dtype, value_dtype, dist_strategy = tf.int64, tf.float32, "MP"

    def __init__(self, settings: Settings, seed: int) -> None:
        super().__init__(dataclasses.replace(settings.config, seed=seed))
        self._settings = settings
        self._shard: Shard | None = None
        self._is_trained = False  # Whether a lookup that takes gradients has been built.
        self._times: Table | None = None  # Of each key's last lookup.
        self._lookup_times: _core.LookupTimes | None = None
        if settings.max_cold_secs is not None:
            self._times = Table(TableConfig(self.name, _core.LookupTimes.DIM, seed=0))
            self._lookup_times = _core.LookupTimes(self._native, self._times._native)

    @property
    def dev_vocab_size(self) -> int:
        return self._settings.device_vocabulary_size

    def __getstate__(self) -> dict[str, Any]:
        self._check_whole()
        return {"settings": self._settings, **super().__getstate__()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        EmbeddingTable.__init__(self, state["settings"], state["config"].seed)
        _core.restore_table(self._native, state["contents"], False)

    def set(self, keys: Keys, values: npt.ArrayLike) -> None:
        """Writes a row for each key, and ignores the keys of other workers."""
        if self._shard is None:
            return super().set(keys, values)
        given, rows = integer_array("set", "keys", keys), np.asarray(values)
        self._check_rows_shape(given.shape, rows.shape)
        owners = np.empty(given.shape, np.int32)
        _core.find_owners(self._native, given.reshape(-1), owners.reshape(-1))
        local = owners == self._shard.group.rank
        return super().set(given[local], rows[local])

    def _note_times(self, keys: Any, of: str) -> list[Any]:
        """The ops that note a `"lookup"` or a `"gradient"`. A shard notes them as they arrive."""
        if self._times is None or self._shard is not None:
            return []
        tables = {"table": self._shared.id, "times": self._times._shared.id}
        return [
            ops.raw.keyrow_note_times(
                self.anchor.handle, keys, of=of, threads=ops.threads(), **tables
            )
        ]

    def _serialize_to_tensors(self) -> dict[str, Any]:
        self._check_whole()
        return super()._serialize_to_tensors()

    def _restore_from_tensors(self, restored_tensors: Mapping[str, Any]) -> Any:
        self._check_whole()
        return super()._restore_from_tensors(restored_tensors)

    def _check_whole(self) -> None:
        if self._shard is not None:
            raise ValueError(
                f"[workers] this worker holds only a part of table '{shortened(self.name)}'. Save "
                "and load it with keyrow.tf.EmbeddingTableSaver"
            )
