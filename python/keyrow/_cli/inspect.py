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
    path: Annotated[
        Path, typer.Argument(help="The directory of a run, a checkpoint or an export.")
    ],
    as_json: Json = False,
) -> None:
    """List the tables, rows and bytes of a checkpoint or an export, and verify its checksums."""
    from keyrow._checkpoint.directory import MANIFEST
    from keyrow._checkpoint.manifest import verified_summary
    from keyrow._serve.summary import is_export, verified_export_summary

    as_export = is_export(path) and not (path / MANIFEST).exists()
    with as_user_error():
        result = verified_export_summary(path) if as_export else verified_summary(path)
    if as_json:
        print(json.dumps(result))
    elif as_export:
        of_what = f"an export of {result['model'] or 'tables alone'}"
        _print(result, ("name", "dim", "dtype", "rows"), of_what)
    else:
        names = ("module", "name", "dim", "dtype", "optimizer", "steps", "rows", "waiting", "bytes")
        _print(result, names, f"{result['files']} files of format {result['version']}")


def _print(result: dict[str, Any], names: tuple[str, ...], container: str) -> None:
    print_table(
        {name.capitalize(): name in ("module", "name", "dtype", "optimizer") for name in names},
        ([_cell(item[name]) for name in names] for item in result["tables"]),
    )
    print(
        f"{result['rows']:,} rows in {len(result['tables'])} tables; {result['bytes']:,} bytes in "
        f"{container}. All checksums match."
    )


def _cell(value: int | str | None) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return "-" if not value else shortened(value, 128)
