"""Tables under the names that a checkpoint knows them by."""

from collections.abc import Sequence
from dataclasses import dataclass

from keyrow._base import _core
from keyrow._tables.base import BaseTable


@dataclass(frozen=True)
class NamedTable:
    module: str  # The path of the module that has it, or nothing.
    name: str
    native: _core.Table
    optimizer: _core.Optimizer | None = None  # To save or load its state as well.
    rows_hold_counts: bool = False  # As in the engine's `CheckpointTable`.
    table: BaseTable | None = None  # The front end's, which is told the seed that a load brings.
    is_sharded: bool = False

    @staticmethod
    def of(
        table: BaseTable,
        module: str,
        optimizer: _core.Optimizer | None = None,
        is_sharded: bool = False,
    ) -> "NamedTable":
        return NamedTable(module, table.name, table._native, optimizer, False, table, is_sharded)

    @property
    def path(self) -> str:
        return f"{self.module}.{self.name}" if self.module else self.name


def for_engine(
    tables: Sequence[NamedTable],
) -> list[tuple[_core.Table, str, _core.Optimizer | None, bool]]:
    return [
        (named.native, named.module, named.optimizer, named.rows_hold_counts) for named in tables
    ]
