"""The flags that several commands share, and the check that they all start with."""

from pathlib import Path
from typing import Annotated

import typer

from keyrow._errors import UserError

Data = Annotated[list[Path], typer.Argument(help="Raw Criteo TSV files, plain or gzipped.")]
Device = Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")]
TablesOnCpu = Annotated[
    bool, typer.Option("--tables-on-cpu", help="Put only the dense layers on the GPU.")
]
Seed = Annotated[
    int, typer.Option(min=0, max=2**63 - 1, help="The same seed gives the same result.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]


def check_engine() -> None:
    """Loads the engine, and reports a KEYROW_ISA that cannot run here."""
    from keyrow import _core

    try:
        _core.instruction_set()
    except ValueError as error:
        raise UserError(str(error)) from None
