"""`keyrow export`."""

import json
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from keyrow._base.errors import UserError
from keyrow._cli import options
from keyrow._cli.options import Json, check_engine
from keyrow._cli.scoring import Run
from keyrow._readers.options import ReadOptions
from keyrow._runs.settings import flag_of


class RowFormat(str, Enum):
    FLOAT32 = "float32"
    FLOAT16 = "float16"
    INT8 = "int8"
    INT4 = "int4"


def export(
    context: typer.Context,
    run: Run,
    out: Annotated[
        Path,
        typer.Option(metavar="DIR", help="Where to write. An export that is there is updated."),
    ],
    dtype: Annotated[
        RowFormat, typer.Option(case_sensitive=False, help="How the ids' vectors are stored.")
    ] = RowFormat.FLOAT32,
    check: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="DATA", help="Compare with the run on these labelled rows; may be repeated."
        ),
    ] = None,
    vectors: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write the ids' keys and vectors, as Parquet."),
    ] = None,
    index: Annotated[
        bool | None,
        typer.Option(
            "--index/--no-index",
            help="For retrieval: add a Faiss index of the items' vectors.",
            show_default="from 100,000 items, if Faiss is installed",
        ),
    ] = None,
    label: options.Label = None,
    task: options.TaskName = None,
    threshold: options.Threshold = None,
    positive: options.Positive = None,
    weight: options.Weight = None,
    missing: options.Missing = None,
    skip_bad_lines: options.SkipBadLines = False,
    separator: options.Separator = None,
    decimal: options.DecimalMark = None,
    bag_separator: options.BagSeparator = None,
    encoding: options.Encoding = None,
    as_json: Json = False,
) -> None:
    """Write what scoring needs of a run, for `keyrow serve` and `kr.serving.Model`. The flags under
    Data say how --check reads its rows."""
    read_options = options.read_options_of(context)
    for name, default in vars(ReadOptions()).items() if not check else ():
        if getattr(read_options, name) != default:
            raise UserError(f"{flag_of(name)}: it says how to read the rows of --check; name some")

    from keyrow._api.runs import is_retrieval_run

    check_engine()
    recommends = is_retrieval_run(run)
    options.check_task_flags(context, recommends, "out", "dtype", "check", "vectors", "index")
    arguments = run, out, dtype.value, check or [], read_options, vectors
    if recommends:
        from keyrow._cli.retrieval_exporting import export_retrieval

        report = export_retrieval(*arguments, index)
    else:
        from keyrow._cli.exporting import export_with_checks

        report = export_with_checks(*arguments)
    print(json.dumps(report.to_json()) if as_json else report)
