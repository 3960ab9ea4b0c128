"""`keyrow inspect`. It needs no torch."""

import json
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer

from keyrow._base.errors import as_user_error
from keyrow._base.escaping import shortened
from keyrow._cli.options import Json


def inspect(
    path: Annotated[Path, typer.Argument(help="A run's or a checkpoint's directory.")],
    as_json: Json = False,
) -> None:
    """List a checkpoint's tables, rows and bytes, and verify every file's checksum."""
    from keyrow._base import _core

    with as_user_error(), closing(_core.Loader(str(path))) as loader:
        loader.verify_all()
        manifest = json.loads(loader.manifest())
    tables = list(map(_summary, manifest["tables"]))
    others = manifest["files"].values()
    result = {
        "version": manifest["version"],
        "tables": tables,
        "rows": sum(table["rows"] for table in tables),
        "bytes": sum(item["bytes"] for item in [*tables, *others]),
        "files": sum(table["files"] for table in tables) + len(others),
        "checksums": "ok",
    }
    if as_json:
        print(json.dumps(result))
    else:
        _print(result)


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


def _print(result: dict[str, Any]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    names = ("module", "name", "dim", "dtype", "optimizer", "steps", "rows", "waiting", "bytes")
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in names:
        is_text = name in ("module", "name", "dtype", "optimizer")
        table.add_column(name.capitalize(), justify="left" if is_text else "right", overflow="fold")
    for item in result["tables"]:
        table.add_row(*(_cell(item[name]) for name in names))
    Console(
        markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 400
    ).print(table)
    print(
        f"{result['rows']:,} rows in {len(result['tables'])} tables; {result['bytes']:,} bytes in "
        f"{result['files']} files of format {result['version']}. All checksums match."
    )


def _cell(value: int | str | None) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return "-" if not value else shortened(value, 128)
