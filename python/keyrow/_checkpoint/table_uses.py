"""The `outputs` file of a front end whose tables' configs say how they are pooled."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from keyrow._base import _core
from keyrow._base.escaping import shortened
from keyrow._checkpoint.named_tables import NamedTable
from keyrow._checkpoint.outputs import Output, outputs_of
from keyrow._checkpoint.value_files import ValueFile, read_value
from keyrow._tables.config import TableConfig

Uses = dict[tuple[str, str], list[Output]]  # By a table's module and name.


def outputs_files(tables: Sequence[NamedTable]) -> list[ValueFile]:
    """That file, or none if it would be empty."""
    outputs = defaultdict[str, list[Any]](list)
    for entry in tables:
        # A table that says nothing of its use suits any module.
        if (config := _config_of(entry)).features is not None or config.pooling != "sum":
            outputs[entry.module] += [output._asdict() for output in outputs_of(config, None)]
    return [ValueFile("outputs", outputs)] if outputs else []


def saved_uses(loader: _core.Loader) -> Uses:
    uses: Uses = defaultdict(list)
    outputs = read_value(loader, "outputs") or {}
    try:
        for module, records in outputs.items():
            for record in records:
                uses[module, record["table"]].append(Output(**record))
    except (TypeError, KeyError, AttributeError):
        raise ValueError(f"[load] {loader.path_of('outputs')} is not valid") from None
    return uses


def other_poolings(
    loader: _core.Loader, uses: Uses, tables: Sequence[NamedTable], strict: bool
) -> list[str]:
    """An entry of `missing` for each table that was saved with another pooling."""
    missing = []
    for entry in tables:
        saved, pooling = uses.get((entry.module, entry.name)), _config_of(entry).pooling
        if saved and saved[0].pooling != pooling:
            if strict:
                raise ValueError(
                    f"[load] {loader.path_of('')}: {saved[0]} was saved, and table "
                    f"'{shortened(entry.path)}' has pooling={pooling!r} here. Give it the "
                    "saved pooling, or pass strict=False"
                )
            missing.append(f"outputs:{entry.module}")
    return missing


def _config_of(entry: NamedTable) -> TableConfig:
    assert entry.table is not None
    return entry.table.config
