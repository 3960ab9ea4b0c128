"""Tables under the names that a checkpoint knows them by."""

from collections.abc import Sequence
from dataclasses import dataclass

from keyrow._base import _core
from keyrow._tables.base import BaseTable


@dataclass(frozen=True)
class NamedTable:
    table: BaseTable
    module: str  # The path of the module that has it, or nothing.
    optimizer: _core.Optimizer | None = None  # To save or load its state as well.
    is_sharded: bool = False

    @property
    def path(self) -> str:
        return f"{self.module}.{self.table.name}" if self.module else self.table.name


def for_engine(
    tables: Sequence[NamedTable],
) -> list[tuple[_core.Table, str, _core.Optimizer | None]]:
    return [(named.table._native, named.module, named.optimizer) for named in tables]
