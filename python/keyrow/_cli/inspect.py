"""`keyrow inspect`."""

import json
import sys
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
    from keyrow._checkpoint.manifest import verified_summary

    with as_user_error():
        result = verified_summary(path)
    if as_json:
        print(json.dumps(result))
    else:
        _print(result)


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
