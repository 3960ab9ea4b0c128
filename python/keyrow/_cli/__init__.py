"""The `keyrow` command. Commands import torch only when they run."""

import sys
from typing import Annotated

import typer

from keyrow import __version__
from keyrow._cli.convert import convert
from keyrow._cli.generate import generate
from keyrow._cli.inspect import inspect
from keyrow._cli.scoring import evaluate, predict
from keyrow._cli.train import train
from keyrow._errors import UserError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(train)
app.command("eval")(evaluate)
app.command()(predict)
app.command()(inspect)
app.command()(convert)
app.command()(generate)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"keyrow {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Train recommenders on raw ids, with embedding tables that grow and never collide."""


def main() -> None:
    try:
        app(prog_name="keyrow")
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except MemoryError as error:
        print(f"error: out of memory. {error}", file=sys.stderr)
        sys.exit(1)
