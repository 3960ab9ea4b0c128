"""The `keyrow` command. Each subcommand imports what it needs only when it runs."""

import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from keyrow._base.errors import UserError
from keyrow._base.escaping import escaped
from keyrow._base.extras import MissingExtraError
from keyrow._base.version import __version__
from keyrow._cli.convert import convert
from keyrow._cli.export import export
from keyrow._cli.generate import generate
from keyrow._cli.inspect import inspect
from keyrow._cli.recommend import recommend, similar
from keyrow._cli.scoring import evaluate, predict
from keyrow._cli.serve import serve
from keyrow._cli.startup import import_numpy, quick_start
from keyrow._cli.train import train


class _Commands(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        # Loading rich takes as long as all the rest, and a list of commands needs no panels.
        self.rich_markup_mode = None
        super().format_help(ctx, formatter)


app = typer.Typer(
    cls=_Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
app.command(short_help="Train a model on click logs or on interactions.")(train)
app.command("eval", short_help="Report a trained model's quality.")(evaluate)
app.command(short_help="Write each row's probability of a click.")(predict)
app.command(short_help="Write each user's best items.")(recommend)
app.command(short_help="List the items that are most like others.")(similar)
app.command(short_help="Write what scoring needs of a run, for serving.")(export)
app.command(short_help="Score requests over HTTP with an export.")(serve)
app.command(short_help="List and verify a checkpoint or an export.")(inspect)
app.command(short_help="Write a split-binary data set, as NVIDIA's DLRM reads.")(convert)
app.command(short_help="Write a Criteo-shaped click log.")(generate)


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
    """Train recommenders on raw ids, with embedding tables that grow as keys arrive."""
    import_numpy()


def program() -> None:
    """The entry point of a process that is nothing but the command."""
    quick_start()
    main()


def main() -> None:
    try:
        app(prog_name="keyrow")
    except (UserError, MissingExtraError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except MemoryError as error:
        print(f"error: out of memory. {escaped(str(error))}", file=sys.stderr)
        sys.exit(1)
