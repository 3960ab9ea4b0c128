"""What an export holds, for `keyrow inspect`."""

import json
from pathlib import Path
from typing import Any

from keyrow._base import _core
from keyrow._checkpoint.directory import EXPORT_MANIFEST
from keyrow._serve.retrieval.served import open_served


def is_export(path: Path) -> bool:
    return (path / EXPORT_MANIFEST).exists()


def verified_export_summary(path: Path) -> dict[str, Any]:
    """The model and the tables' sizes, once every block has been found to have its checksum, and
    the model's parts to fit each other."""
    export = _core.Export(path)
    export.verify()
    metadata, model = json.loads(export.metadata), None
    if isinstance(metadata, dict) and "model" in metadata:
        if _core.is_recommender(export):
            open_served(path, exact=True)
        else:
            _core.Scorer(export)
        model = metadata["model"]["kind"]
    tables = [
        {"name": name, "dim": table.dim, "dtype": table.dtype, "rows": table.rows}
        for name in export.names
        if (table := export.find(name)) is not None
    ]
    return {
        "id": export.id,
        "model": model,
        "tables": tables,
        "rows": sum(table["rows"] for table in tables),
        "bytes": export.bytes,
        "checksums": "ok",
    }
