"""The flags that several commands share, and the check that they all start with."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from keyrow._base.errors import UserError
from keyrow._readers.options import PairColumns, ReadOptions, Task, comma_separated
from keyrow._runs.settings import flag_of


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
Sparse = Annotated[list[str] | None, _data("Columns that hold one id a cell.", metavar="COLS")]
Bags = Annotated[list[str] | None, _data("Columns that hold lists of ids.", metavar="COLS")]
Ignore = Annotated[list[str] | None, _data("Columns to leave out.", metavar="COLS")]
SkipBadLines = Annotated[bool, _data("Skip and count broken lines.", "--skip-bad-lines")]
Separator = Annotated[
    str | None, _data("Between cells, such as ; or tab.", show_default="detected")
]
DecimalMark = Annotated[str | None, _data("The decimal mark: . or ,", show_default="detected")]
BagSeparator = Annotated[str | None, _data("Between a bag's ids.", show_default="detected")]
Encoding = Annotated[str | None, _data("The text encoding, such as gbk.", show_default="UTF-8")]
Missing = Annotated[list[str] | None, _data("Cells that count as empty.", metavar="MARKS")]
Threshold = Annotated[float | None, _data("A label of X or more is a click.", metavar="X")]
TaskName = Annotated[
    Task | None,
    _data(
        "Predict one of two classes or a number, or recommend items.",
        case_sensitive=False,
        show_default="binary",
    ),
]
Positive = Annotated[str | None, _data("Which of two labels is a click.", metavar="VALUE")]
Weight = Annotated[str | None, _data("The column of the rows' weights.", metavar="COL")]

_retrieval = panel("Retrieval")
User = Annotated[
    str | None, _retrieval("The users' column.", metavar="COL", show_default="a usual name")
]
Item = Annotated[
    str | None, _retrieval("The items' column.", metavar="COL", show_default="a usual name")
]
Time = Annotated[str | None, _retrieval("The column of dates or times.", metavar="COL")]
TestK = Annotated[
    int | None,
    _retrieval("The length of the lists that are tested.", "-k", "--k", show_default="20"),
]
RETRIEVAL_FLAGS = ("user", "item", "time", "k")
_READING_FLAGS = ("task", "missing", "skip_bad_lines", "separator", "decimal", "encoding")

Data = Annotated[
    list[Path],
    typer.Argument(help="CSV, TSV, JSON Lines or Parquet, in files or folders; or a data set."),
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
    from keyrow._base import _core

    try:
        _core.instruction_set()
    except ValueError as error:
        raise UserError(str(error)) from None


def given_flags(context: typer.Context) -> list[str]:
    sources = {name: context.get_parameter_source(name) for name in context.params}
    return [name for name, source in sources.items() if getattr(source, "name", 0) != "DEFAULT"]


def check_task_flags(context: typer.Context, is_retrieval: bool, *for_both: str) -> None:
    """Raises for a flag that the task would ignore. Retrieval takes its own flags, those that say
    how to split a file, and `for_both`."""
    given, task = given_flags(context), context.params.get("task")
    if task is not None and (Task(task) is Task.RETRIEVAL) != is_retrieval:
        raise UserError(f"--task: the model's task is {'' if is_retrieval else 'not '}retrieval")
    usable = (*RETRIEVAL_FLAGS, *_READING_FLAGS, *for_both, "run", "data", "as_json")
    for name in given:
        if name in (*RETRIEVAL_FLAGS, "index") and not is_retrieval:
            raise UserError(f"{flag_of(name)}: it is only for models of --task retrieval")
        is_usual = name == "device" and context.params[name] == "cpu"
        if is_retrieval and name not in usable and not is_usual:
            raise UserError(f"{flag_of(name)}: retrieval has no use for it; leave it out")


def checked_k(k: int) -> int:
    if k < 1:
        raise UserError(f"-k: {k} must be at least 1, since it is the length of a list")
    return min(k, 2**62)


def pair_columns_of(context: typer.Context) -> PairColumns:
    names = {name: context.params.get(name) for name in ("user", "item", "time", "weight")}
    for role, name in names.items():
        if name is not None and not name.strip():
            raise UserError(f"--{role}: {name!r} must not be empty")
    return PairColumns(**names)


def read_options_of(context: typer.Context) -> ReadOptions:
    """Collects and validates the command's flags for reading logs."""
    flags = context.params
    lists: dict[str, Any] = {
        name: comma_separated(flags.get(name) or ())
        for name in ("dense", "sparse", "bags", "ignore", "missing")
    }
    read_options = ReadOptions(
        label=flags.get("label"),
        skip_bad_lines=flags["skip_bad_lines"],
        separator=_typed(flags["separator"]),
        decimal=flags["decimal"],
        encoding=flags["encoding"],
        bag_separator=_typed(flags.get("bag_separator")),
        threshold=flags.get("threshold"),
        task=Task(task) if (task := flags.get("task")) else None,
        weight=flags.get("weight"),
        positive=flags.get("positive"),
        **lists,
    )
    if error := read_options.find_error():
        raise UserError(f"{flag_of(error[0])}: {error[1]}")
    return read_options


def _typed(separator: str | None) -> str | None:
    """Translates the names, such as `tab`, of separators that are hard to type in a shell."""
    names = {"tab": "\t", "\\t": "\t", "space": " "}
    for code in (1, 2):  # Hive's.
        names |= dict.fromkeys((f"\\00{code}", f"\\x0{code}", f"\\u000{code}"), chr(code))
    return separator and names.get(separator.lower(), separator)


def check_test_files(data: list[Path]) -> None:
    """Catches `a --test b c`, as a shell expands a pattern, which would silently train on `c`."""
    words = sys.argv[1:]
    for i, word in enumerate(words[:-2]):
        stray = Path(words[i + 2])
        if word == "--test" and stray in data and data[0] in map(Path, words[:i]):
            raise UserError(
                f"{stray}: it is unclear whether this is for training or testing. "
                "Put training files first, and --test before each test file."
            )
