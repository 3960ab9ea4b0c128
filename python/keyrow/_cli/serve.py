"""`keyrow serve`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from keyrow._base.errors import UserError
from keyrow._base.escaping import shortened
from keyrow._cli.options import check_engine


def serve(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="A directory that `keyrow export` has written.")
    ],
    host: Annotated[
        str, typer.Option(help="The address to listen on. 0.0.0.0 lets other machines in.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    name: Annotated[
        str | None, typer.Option(help="The model's name in URLs.", show_default="the directory's")
    ] = None,
    workers: Annotated[
        int, typer.Option(min=1, max=1024, help="Processes that answer; about one for each core.")
    ] = 1,
) -> None:
    """Score requests over HTTP, and switch to each new export by itself.

    It speaks the Open Inference Protocol, and POST /predict takes a JSON list of records. A
    retrieval model answers POST /recommend and /similar.
    """
    if name is None:
        name = os.path.basename(os.path.abspath(directory))
    if name in ("", ".", "..") or "/" in name or not name.isprintable():
        raise UserError(f"'{shortened(name)}' cannot be a model's name in a URL. Choose a --name.")

    import logging

    check_engine()
    from keyrow._serve.http.server import run_server

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("faiss").setLevel(
        logging.WARNING
    )  # It logs each build that it does not find.
    run_server(directory, name, host, port, workers, lambda url: print(url, flush=True))
