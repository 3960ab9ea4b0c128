"""`keyrow generate`."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Annotated

import typer

from keyrow._base.errors import UserError
from keyrow._cli.options import Json, Seed


def generate(
    out: Annotated[Path, typer.Argument(help="The file to write; gzipped if it ends in .gz.")],
    rows: Annotated[int, typer.Option(min=1, max=2**62, help="How many rows to write.")],
    seed: Seed = 0,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file.")] = False,
    as_json: Json = False,
) -> None:
    """Write a Criteo-shaped click log with skewed ids and a planted signal."""
    from keyrow._cli.progress import writing
    from keyrow._readers.criteo_generator import generate_criteo

    if str(out) == "-" or (os.path.exists(out) and not out.is_file()):
        raise UserError(f"{out}: is not a regular file; name the file to write")
    if not force and os.path.exists(out) and out.stat().st_size > 0:
        raise UserError(f"{out}: exists already; name a new file, or replace it with --force")
    with writing(rows) as advance:
        result = generate_criteo(out, rows, seed, advance)
    if as_json:
        print(json.dumps(dataclasses.asdict(result)))
        return
    print(f"Wrote {rows:,} rows, {result.click_rate:.1%} of them clicks.")
    if result.best_auc is not None:
        print(f"The best AUC that any model can reach on them is {result.best_auc:.4f}.")
