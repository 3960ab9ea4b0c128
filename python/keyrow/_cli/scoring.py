"""`keyrow eval` and `keyrow predict`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from keyrow._base.errors import UserError, as_user_error
from keyrow._cli import options
from keyrow._cli.options import Data, Device, Json, TablesOnCpu, check_engine
from keyrow._readers.options import comma_separated
from keyrow._runs.settings import Place

Run = Annotated[Path, typer.Argument(help="A directory that `keyrow train --out` has made.")]
Output = Annotated[
    Path,
    typer.Option(
        "--output",
        "-o",
        metavar="FILE",
        help="Where to write, in the format that the name says; - for standard output.",
    ),
]


def evaluate(
    context: typer.Context,
    run: Run,
    data: Data,
    group_by: Annotated[
        str | None,
        typer.Option(
            metavar="COL", help="Add the mean AUC or RMSE within the groups of this column."
        ),
    ] = None,
    importance: Annotated[
        bool,
        typer.Option("--importance", help="Add the loss in quality when each column is shuffled."),
    ] = False,
    against: Annotated[
        Path | None,
        typer.Option(metavar="RUN", help="Add the difference from this run, with a 95% interval."),
    ] = None,
    seed: options.Seed = 0,
    label: options.Label = None,
    task: options.TaskName = None,
    threshold: options.Threshold = None,
    positive: options.Positive = None,
    weight: options.Weight = None,
    user: options.User = None,
    item: options.Item = None,
    k: options.TestK = None,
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
    """Report a trained model's AUC and log-loss, RMSE and MAE, or recall and NDCG, on logs."""
    read_options = options.read_options_of(context)

    from keyrow._api.runs import is_retrieval_run

    check_engine()
    options.check_task_flags(context, recommends := is_retrieval_run(run))
    if recommends:
        from keyrow._cli.retrieval_training import evaluate_retrieval

        k, columns = k if k is None else options.checked_k(k), options.pair_columns_of(context)
        return evaluate_retrieval(run, data, read_options, columns, k, as_json)

    from keyrow._cli.evaluation import Evaluation

    place = Place(device, tables_on_cpu)
    evaluation = Evaluation(run, data, read_options, place, group_by, importance, against, seed)
    sections = evaluation.sections()
    if as_json:
        print(json.dumps({k: v for section in sections for k, v in section.to_json().items()}))
    else:
        for section in sections:
            section.show()


def predict(
    context: typer.Context,
    run: Run,
    data: Data,
    output: Output,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLS", help="Columns of the data to write before the score."),
    ] = None,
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
    """Write each row's probability of a click, or its prediction. Rows need no labels."""
    read_options = options.read_options_of(context)
    if as_json and str(output) == "-":
        raise UserError("--json: standard output holds the scores; name a file with -o")

    from keyrow._api.runs import open_model
    from keyrow._cli.progress import RowProgress, notice
    from keyrow._learn.cores import sharing_cores
    from keyrow._learn.model import SCORING_BATCH
    from keyrow._learn.scoring import reporting_overflow
    from keyrow._learn.unknown_ids import UnknownIds, describe_unknown
    from keyrow._readers.sample_columns import gaps_of, kept_columns
    from keyrow._readers.scoring_data import open_scoring
    from keyrow._runs.metrics import predictions
    from keyrow._runs.score_files import ScoreWriter, check_finite, check_output, formula_notice

    check_engine()
    with as_user_error():
        check_output(output, run, data)
    model, record = open_model(run, Place(device, tables_on_cpu), notice)
    context.with_resource(sharing_cores())
    split = open_scoring(data, record.columns, record.log_dense, read_options, False, notice)
    names, is_regression = comma_separated(keep or ()), record.columns.is_regression
    kept = kept_columns(data, split, names) if names else None
    gaps, unknown = gaps_of(split), UnknownIds(model)
    writer = ScoreWriter("prediction" if is_regression else "probability", gaps, kept)
    with (
        as_user_error(),
        reporting_overflow(run),
        writer.opened(output),
        RowProgress("Scoring", len(split)) as bar,
    ):
        for scores in model.predict(unknown.counted(split.batches(SCORING_BATCH))):
            check_finite(run, scores.outputs, writer.scores)
            writer.write(predictions(scores.outputs, is_regression))
            bar.advance(len(scores.outputs))
    notice(describe_unknown(shares := unknown.shares()))
    if writer.formulas:
        notice(formula_notice(writer.formulas))
    empty = f", and {len(gaps):,} empty ones for the skipped lines" * (len(gaps) > 0)
    notice(f"Wrote {writer.scores:,} scores{empty}.")
    if as_json:
        rows = writer.scores + len(gaps)
        print(json.dumps({"rows": rows, "skipped": len(gaps), "unknown": shares}))
