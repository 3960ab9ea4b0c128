"""`keyrow recommend` and `keyrow similar`: their flags."""

import json
from pathlib import Path
from typing import Annotated

import typer

from keyrow._base.errors import UserError
from keyrow._cli import options
from keyrow._cli.options import Json, check_engine, checked_k
from keyrow._cli.scoring import Output, Run
from keyrow._runs.settings import flag_of


def recommend(
    context: typer.Context,
    run: Run,
    output: Output,
    users: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="An id on each line, or a table with a column of users.",
            show_default="all of the run's",
        ),
    ] = None,
    k: Annotated[int, typer.Option("-k", "--k", help="The items for each user.")] = 20,
    include_seen: Annotated[
        bool, typer.Option("--include-seen", help="Also rank the items that a user has.")
    ] = False,
    user: options.User = None,
    missing: options.Missing = None,
    skip_bad_lines: options.SkipBadLines = False,
    separator: options.Separator = None,
    decimal: options.DecimalMark = None,
    encoding: options.Encoding = None,
    as_json: Json = False,
) -> None:
    """Write each user's best items, as user, item, rank and score."""
    read_options, k = options.read_options_of(context), checked_k(k)
    if as_json and str(output) == "-":
        raise UserError("--json: standard output holds the lists; name a file with -o")
    for name in ("user", *vars(read_options)) if users is None else ():
        if name in options.given_flags(context):
            raise UserError(f"{flag_of(name)}: it says how to read --users; name a file")

    from keyrow._cli.recommending import write_recommendations

    check_engine()
    counts = write_recommendations(run, output, users, user, read_options, k, include_seen)
    if as_json:
        print(json.dumps(counts))


def similar(
    run: Run,
    items: Annotated[list[str], typer.Argument(metavar="ITEM...", help="Ids of items.")],
    k: Annotated[int, typer.Option("-k", "--k", help="The items for each of them.")] = 10,
    output: Output = Path("-"),
    as_json: Json = False,
) -> None:
    """Write the items that are most like these, as item, similar, rank and score."""
    k = checked_k(k)

    from keyrow._cli.recommending import similar_items, write_tables

    check_engine()
    table = similar_items(run, items, k, output)
    if as_json:
        print(json.dumps({"similar": table.to_pylist()}))
    if not as_json or str(output) != "-":
        write_tables(output, [table])
