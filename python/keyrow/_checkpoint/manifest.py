"""What a checkpoint's manifest says of its tables."""

import json
from typing import Any

from keyrow._base import _core
from keyrow._checkpoint.directory import Path, opened
from keyrow._tables.config import TableConfig
from keyrow._tables.initializers import Constant, Normal, TruncatedNormal, Uniform

_OPTIONS = ("dtype", "seed", "padding_idx", "min_count", "max_rows", "eviction", "ttl_steps")
INITIALIZERS = {
    "uniform": Uniform,
    "normal": Normal,
    "truncated_normal": TruncatedNormal,
    "constant": Constant,
}


def saved_configs(loader: _core.Loader) -> list[tuple[str, TableConfig]]:
    """Each table's module and config. A manifest has no `features` and no `pooling`."""
    return [(table["module"], _config(table)) for table in json.loads(loader.manifest())["tables"]]


def verified_summary(path: Path) -> dict[str, Any]:
    """The tables' sizes and the files', once every file has been found to have its checksum."""
    with opened("load", path, _core.Loader) as loader:
        loader.verify_all()
        manifest = json.loads(loader.manifest())
    tables, others = list(map(_summary, manifest["tables"])), manifest["files"].values()
    return {
        "version": manifest["version"],
        "tables": tables,
        "rows": sum(table["rows"] for table in tables),
        "bytes": sum(item["bytes"] for item in [*tables, *others]),
        "files": sum(table["files"] for table in tables) + len(others),
        "checksums": "ok",
    }


def _config(table: dict[str, Any]) -> TableConfig:
    kind, *arguments = table["init"]
    options = {name: table[name] for name in _OPTIONS}
    return TableConfig(table["name"], table["dim"], init=INITIALIZERS[kind](*arguments), **options)


def _summary(table: dict[str, Any]) -> dict[str, Any]:
    files = [file for part in table["parts"] for file in (part["file"], part["state"]) if file]
    optimizer = table["optimizer"] or {}
    return {
        **{name: table[name] for name in ("module", "name", "dim", "dtype", "rows")},
        "waiting": sum(part["count"] for part in table["parts"] if part["kind"] == "waiting"),
        "optimizer": optimizer.get("rule"),
        "steps": optimizer.get("steps"),
        "bytes": sum(file["bytes"] for file in files),
        "files": len(files),
    }
