"""The flags that several commands share, and the check that they all start with."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from keyrow._errors import UserError
from keyrow._train.settings import Reading


def panel(title: str) -> Any:
    """Makes options that the help lists under this title."""
    return lambda text, *names, **more: typer.Option(
        *names, help=text, rich_help_panel=title, **more
    )


_data = panel("Data")
Test = Annotated[
    list[Path] | None, _data("What to test on; may be repeated.", show_default="the last fifth")
]
Label = Annotated[
    str | None, _data("The label's column.", metavar="COL", show_default="a usual name")
]
Dense = Annotated[list[str] | None, _data("Columns that hold numbers.", metavar="COLS")]
Sparse = Annotated[list[str] | None, _data("Columns that hold ids.", metavar="COLS")]
Ignore = Annotated[list[str] | None, _data("Columns to leave out.", metavar="COLS")]
SkipBadLines = Annotated[bool, _data("Skip and count broken lines.", "--skip-bad-lines")]
Separator = Annotated[
    str | None, _data("Between cells: one character, or tab.", show_default="detected")
]
DecimalMark = Annotated[str | None, _data("The decimal mark: . or ,", show_default="detected")]

Data = Annotated[
    list[Path],
    typer.Argument(help="CSV, TSV or Parquet files or directories; or a split-binary data set."),
]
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


def reading_of(context: typer.Context) -> Reading:
    """From those of the flags above that the command has."""
    flags = context.params
    separator = "\t" if flags["separator"] in ("tab", "\\t") else flags["separator"]
    if separator is not None and not (
        len(separator) == 1 and separator.isascii() and separator not in '"\r\n'
    ):
        raise UserError(f"--separator: {separator!r} must be one character, or tab")
    if flags["decimal"] not in (None, ".", ","):
        raise UserError(f"--decimal: {flags['decimal']!r} must be . or ,")
    dense, sparse, ignore = (
        tuple(
            name.strip()
            for text in flags.get(role) or ()
            for name in text.split(",")
            if name.strip()
        )
        for role in ("dense", "sparse", "ignore")
    )
    return Reading(
        flags.get("label"),
        dense,
        sparse,
        ignore,
        flags["skip_bad_lines"],
        separator,
        flags["decimal"],
    )


def check_test_files(data: list[Path]) -> None:
    """`a --test b c`, as a shell makes of a pattern, would train on `c` without a word."""
    words = sys.argv[1:]
    for i, word in enumerate(words[:-2]):
        stray = Path(words[i + 2])
        if word == "--test" and stray in data and data[0] in map(Path, words[:i]):
            raise UserError(
                f"{stray}: it is unclear whether this is for training or testing. "
                "Put training files first, and --test before each test file."
            )
