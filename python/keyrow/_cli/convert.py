"""`keyrow convert`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from keyrow._base.errors import UserError
from keyrow._cli import options
from keyrow._cli.options import Json, check_engine
from keyrow._readers.options import Task


def convert(
    context: typer.Context,
    data: Annotated[
        list[Path], typer.Argument(help="Click logs, or a feature spec with csv chunks.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The directory to write.")],
    test: options.Test = None,
    label: options.Label = None,
    dense: options.Dense = None,
    sparse: options.Sparse = None,
    bags: options.Bags = None,
    ignore: options.Ignore = None,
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
    """Write a split-binary data set, as NVIDIA's DLRM reads them."""
    options.check_test_files(data)
    read_options = options.read_options_of(context)
    if read_options.task is Task.RETRIEVAL:
        raise UserError("--task: a split-binary data set holds labelled rows, not interactions")

    from keyrow._cli.progress import notice, writing
    from keyrow._readers import conversion

    check_engine()
    spec, rows = conversion.convert(data, test or [], read_options, out, notice, writing)
    if raw := spec.metadata["raw_keys"]:
        notice(
            f"{len(raw)} of the features hold raw 64-bit keys, which NVIDIA's own reader cannot "
            "use as indices."
        )
    if as_json:
        print(json.dumps({"rows": rows, "raw_keys": raw}))
    else:
        print(f"Wrote {' and '.join(f'{count:,} {name} rows' for name, count in rows.items())}.")
