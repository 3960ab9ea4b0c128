"""`keyrow eval` and `keyrow predict`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from keyrow._base.errors import UserError, as_user_error
from keyrow._cli import options
from keyrow._cli.options import Data, Device, Json, TablesOnCpu, check_engine
from keyrow._runs.settings import Place

Run = Annotated[Path, typer.Argument(help="A directory that `keyrow train --out` has made.")]


def evaluate(
    context: typer.Context,
    run: Run,
    data: Data,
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
    device: Device = Place.device,
    tables_on_cpu: TablesOnCpu = False,
    as_json: Json = False,
) -> None:
    """Report a trained model's AUC and log-loss on all rows of click logs."""
    read_options = options.read_options_of(context)

    from keyrow._api.runs import open_model
    from keyrow._cli.progress import RowProgress, notice
    from keyrow._learn.cores import sharing_cores
    from keyrow._learn.model import SCORING_BATCH
    from keyrow._learn.scoring import all_scores
    from keyrow._learn.unknown_ids import UnknownIds, describe_unknown
    from keyrow._readers.command_logs import with_label
    from keyrow._readers.scoring_data import open_scoring
    from keyrow._runs.metrics import quality_of
    from keyrow._runs.score_files import check_finite

    check_engine()
    model, record = open_model(run, Place(device, tables_on_cpu), notice)
    context.with_resource(sharing_cores())
    with as_user_error():
        columns = with_label(record.columns, label)
    split = open_scoring(data, columns, record.log_dense, read_options, True, notice)
    unknown = UnknownIds(model)
    with RowProgress("Testing", len(split)) as bar:
        scores = all_scores(
            model, unknown.counted(split.batches(SCORING_BATCH)), len(split), bar.advance
        )
    check_finite(run, scores.outputs, 0)
    quality, shares = quality_of(scores, columns.is_regression), unknown.shares()
    notice(describe_unknown(shares))
    if as_json:
        figures = {**quality.figures, "rows": len(split)}
        print(json.dumps({**figures, "unknown": shares}))
    else:
        print(f"{quality} on {len(split):,} rows")


def predict(
    context: typer.Context,
    run: Run,
    data: Data,
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Where to write, in the format that the name says; - for standard output.",
        ),
    ],
    missing: options.Missing = None,
    skip_bad_lines: options.SkipBadLines = False,
    separator: options.Separator = None,
    decimal: options.DecimalMark = None,
    bag_separator: options.BagSeparator = None,
    encoding: options.Encoding = None,
    device: Device = Place.device,
    tables_on_cpu: TablesOnCpu = False,
    as_json: Json = False,
) -> None:
    """Write a header, and then each row's probability of a click. Rows need no labels."""
    read_options = options.read_options_of(context)
    if as_json and str(output) == "-":
        raise UserError("--json: standard output holds the scores; name a file with -o")

    from keyrow._api.runs import open_model
    from keyrow._cli.progress import RowProgress, notice
    from keyrow._learn.cores import sharing_cores
    from keyrow._learn.model import SCORING_BATCH
    from keyrow._learn.unknown_ids import UnknownIds, describe_unknown
    from keyrow._readers.scoring_data import open_scoring
    from keyrow._readers.splits import LogSplit
    from keyrow._runs.metrics import probabilities
    from keyrow._runs.score_files import check_finite, check_output, writing_scores

    check_engine()
    with as_user_error():
        check_output(output, run, data)
    model, record = open_model(run, Place(device, tables_on_cpu), notice)
    context.with_resource(sharing_cores())
    split = open_scoring(data, record.columns, record.log_dense, read_options, False, notice)
    gaps = split.reader.summary.gaps() if isinstance(split, LogSplit) else ()
    unknown, done = UnknownIds(model), 0
    with (
        as_user_error(),
        writing_scores(output, gaps) as write,
        RowProgress("Scoring", len(split)) as bar,
    ):
        for scores in model.predict(unknown.counted(split.batches(SCORING_BATCH))):
            check_finite(run, scores.outputs, done)
            write(probabilities(scores.outputs))
            done += len(scores.outputs)
            bar.advance(len(scores.outputs))
    notice(describe_unknown(shares := unknown.shares()))
    empty = f", and {len(gaps):,} empty ones for the skipped lines" * (len(gaps) > 0)
    notice(f"Wrote {done:,} scores{empty}.")
    if as_json:
        print(json.dumps({"rows": done + len(gaps), "skipped": len(gaps), "unknown": shares}))
