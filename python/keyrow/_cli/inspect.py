"""`keyrow inspect`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from keyrow._base.errors import as_user_error
from keyrow._base.escaping import shortened
from keyrow._cli.options import Json
from keyrow._cli.tables import print_table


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
    names = ("module", "name", "dim", "dtype", "optimizer", "steps", "rows", "waiting", "bytes")
    print_table(
        {name.capitalize(): name in ("module", "name", "dtype", "optimizer") for name in names},
        ([_cell(item[name]) for name in names] for item in result["tables"]),
    )
    print(
        f"{result['rows']:,} rows in {len(result['tables'])} tables; {result['bytes']:,} bytes in "
        f"{result['files']} files of format {result['version']}. All checksums match."
    )


def _cell(value: int | str | None) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return "-" if not value else shortened(value, 128)
