"""`keyrow eval` and `keyrow predict`."""

import dataclasses
import json
import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from keyrow._cli import options
from keyrow._cli.options import Data, Device, Json, TablesOnCpu, check_engine
from keyrow._errors import UserError, as_user_error
from keyrow._files import replacing
from keyrow._train.settings import Place

Run = Annotated[Path, typer.Argument(help="A directory that `keyrow train --out` has made.")]


def evaluate(
    context: typer.Context,
    run: Run,
    data: Data,
    label: options.Label = None,
    skip_bad_lines: options.SkipBadLines = False,
    separator: options.Separator = None,
    decimal: options.DecimalMark = None,
    device: Device = Place.device,
    tables_on_cpu: TablesOnCpu = False,
    as_json: Json = False,
) -> None:
    """Report a trained model's AUC and log-loss on all rows of click logs."""
    from keyrow._cli.progress import RowProgress, notice
    from keyrow._train.cores import sharing_cores
    from keyrow._train.data import open_scoring
    from keyrow._train.metrics import quality_of
    from keyrow._train.scorer import SCORING_BATCH
    from keyrow._train.start import trained_scorer

    check_engine()
    context.with_resource(sharing_cores())
    scorer, record = trained_scorer(run, Place(device, tables_on_cpu))
    with as_user_error():
        columns = dataclasses.replace(record.columns, label=label or record.columns.label)
    part = open_scoring(data, columns, record.log_dense, options.reading_of(context), True, notice)
    with RowProgress("Testing", len(part)) as bar:
        scores = scorer.scores(part.batches(SCORING_BATCH), len(part), bar.advance)
    quality = quality_of(scores.logits, scores.labels)
    if as_json:
        print(json.dumps({"auc": quality.auc, "log_loss": quality.log_loss, "rows": len(part)}))
    else:
        print(f"{quality} on {len(part):,} rows")


def predict(
    context: typer.Context,
    run: Run,
    data: Data,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Where to write; - for standard output."
        ),
    ],
    skip_bad_lines: options.SkipBadLines = False,
    separator: options.Separator = None,
    decimal: options.DecimalMark = None,
    device: Device = Place.device,
    tables_on_cpu: TablesOnCpu = False,
) -> None:
    """Write a header, and then each row's probability of a click. Rows need no labels."""
    import pyarrow as pa
    from pyarrow import csv

    from keyrow._cli.progress import RowProgress, notice
    from keyrow._train.cores import sharing_cores
    from keyrow._train.data import open_scoring
    from keyrow._train.metrics import probabilities
    from keyrow._train.scorer import SCORING_BATCH
    from keyrow._train.start import trained_scorer

    check_engine()
    context.with_resource(sharing_cores())
    scorer, record = trained_scorer(run, Place(device, tables_on_cpu))
    part = open_scoring(
        data, record.columns, record.log_dense, options.reading_of(context), False, notice
    )
    with as_user_error(), _opened(output, run, data) as file:
        file.write(b"probability\n")
        with RowProgress("Scoring", len(part)) as bar:
            for scores in scorer.stream(part.batches(SCORING_BATCH)):
                lines = pa.BufferOutputStream()
                table = pa.table({"probability": probabilities(scores.logits)})
                csv.write_csv(table, lines, csv.WriteOptions(include_header=False))
                file.write(lines.getvalue())
                bar.advance(len(scores.logits))
        file.flush()
    notice(f"Wrote {len(part):,} scores.")


def _opened(output: Path, run: Path, data: list[Path]) -> AbstractContextManager[BinaryIO]:
    from keyrow._train.record import MANIFEST
    from keyrow._train.run import METRICS, SETTINGS

    if str(output) == "-":
        return nullcontext(sys.stdout.buffer)
    if not output.exists():
        return replacing(output)
    own = [run / MANIFEST, run / SETTINGS, run / METRICS, *run.glob("*.safetensors")]
    if any(
        path.exists() and output.samefile(path)
        for path in [
            *own,
            *data,
            *(file for folder in data if folder.is_dir() for file in folder.rglob("*")),
        ]
    ):
        raise UserError(f"-o: {output} is one of the inputs, and would be replaced")
    return replacing(output) if output.is_file() else output.open("wb")
