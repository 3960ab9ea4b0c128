"""`keyrow eval` and `keyrow predict`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from keyrow._base.errors import UserError
from keyrow._cli import options
from keyrow._cli.options import Data, Device, Json, TablesOnCpu, check_engine
from keyrow._readers.options import comma_separated
from keyrow._runs.settings import RANK_TIMEOUT, Place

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
RankTimeout = Annotated[
    int,
    typer.Option(
        help="Under torchrun, how long a rank waits for another.",
        min=1,
        max=10**6,
        metavar="SECONDS",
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
    rank_timeout: RankTimeout = RANK_TIMEOUT,
    as_json: Json = False,
) -> None:
    """Report a trained model's AUC and log-loss, RMSE and MAE, or recall and NDCG, on logs."""
    read_options = options.read_options_of(context)

    from keyrow._api.runs import has_other_ranks, is_retrieval_run

    check_engine()
    try:
        recommends = is_retrieval_run(run)
    except UserError:
        if not has_other_ranks():
            raise
        recommends = False  # It is raised again once the ranks have met, or they would wait.
    options.check_task_flags(context, recommends)
    if recommends and has_other_ranks():
        raise UserError("retrieval is tested in one process; run it without torchrun")
    if recommends:
        from keyrow._cli.retrieval_training import evaluate_retrieval

        k, columns = k if k is None else options.checked_k(k), options.pair_columns_of(context)
        return evaluate_retrieval(run, data, read_options, columns, k, as_json)

    from keyrow._cli.evaluation import Evaluation
    from keyrow._cli.ranks import scoring_together

    place = Place(device, tables_on_cpu)
    evaluation = Evaluation(run, data, read_options, place, group_by, importance, against, seed)
    with scoring_together(place, rank_timeout) as group:
        sections = evaluation.sections(group)
    if group.rank > 0:
        return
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
    rank_timeout: RankTimeout = RANK_TIMEOUT,
    as_json: Json = False,
) -> None:
    """Write each row's probability of a click, or its prediction. Rows need no labels."""
    read_options = options.read_options_of(context)
    if as_json and str(output) == "-":
        raise UserError("--json: standard output holds the scores; name a file with -o")

    from keyrow._cli.prediction import Prediction
    from keyrow._cli.ranks import scoring_together

    check_engine()
    place = Place(device, tables_on_cpu)
    prediction = Prediction(run, data, read_options, place, output, comma_separated(keep or ()))
    with scoring_together(place, rank_timeout) as group:
        summary = prediction.write(group)
    if as_json and summary is not None:
        print(json.dumps(summary))
