"""`keyrow eval` and `keyrow predict`."""

import json
import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from keyrow._cli.options import Data, Device, Json, TablesOnCpu, check_engine
from keyrow._errors import UserError, as_user_error
from keyrow._files import replacing
from keyrow._train.settings import Place

Run = Annotated[Path, typer.Argument(help="A directory that `keyrow train --out` has made.")]


def evaluate(
    run: Run,
    data: Data,
    device: Device = Place.device,
    tables_on_cpu: TablesOnCpu = False,
    as_json: Json = False,
) -> None:
    """Report a trained model's AUC and log-loss on all rows of click logs."""
    from keyrow._cli.progress import RowProgress
    from keyrow._train.metrics import quality_of
    from keyrow._train.scorer import SCORING_BATCH
    from keyrow._train.start import trained_scorer
    from keyrow.data._criteo import CriteoLog

    check_engine()
    scorer = trained_scorer(run, Place(device, tables_on_cpu))
    log = CriteoLog(data)
    with RowProgress("Testing", log.rows) as bar:
        scores = scorer.scores(log.batches(range(log.rows), SCORING_BATCH), log.rows, bar.advance)
    quality = quality_of(scores.logits, scores.labels)
    if as_json:
        print(json.dumps({"auc": quality.auc, "log_loss": quality.log_loss, "rows": log.rows}))
    else:
        print(f"{quality} on {log.rows:,} rows")


def predict(
    run: Run,
    data: Data,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Where to write; - for standard output."
        ),
    ],
    device: Device = Place.device,
    tables_on_cpu: TablesOnCpu = False,
) -> None:
    """Write a header, and then each row's probability of a click. Rows need no labels."""
    import pyarrow as pa
    from pyarrow import csv

    from keyrow._cli.progress import RowProgress, notice
    from keyrow._train.metrics import probabilities
    from keyrow._train.scorer import SCORING_BATCH
    from keyrow._train.start import trained_scorer
    from keyrow.data._criteo import CriteoLog

    check_engine()
    with as_user_error(), _opened(output, run, data) as file:
        scorer = trained_scorer(run, Place(device, tables_on_cpu))
        log = CriteoLog(data, reads_labels=False)
        file.write(b"probability\n")
        with RowProgress("Scoring", log.rows) as bar:
            for scores in scorer.stream(log.batches(range(log.rows), SCORING_BATCH)):
                lines = pa.BufferOutputStream()
                table = pa.table({"probability": probabilities(scores.logits)})
                csv.write_csv(table, lines, csv.WriteOptions(include_header=False))
                file.write(lines.getvalue())
                bar.advance(len(scores.logits))
        file.flush()
    notice(f"Wrote {log.rows:,} scores.")


def _opened(output: Path, run: Path, data: list[Path]) -> AbstractContextManager[BinaryIO]:
    from keyrow._train.run import MANIFEST, METRICS, SETTINGS

    if str(output) == "-":
        return nullcontext(sys.stdout.buffer)
    if not output.exists():
        return replacing(output)
    own = [run / MANIFEST, run / SETTINGS, run / METRICS, *run.glob("*.safetensors")]
    if any(path.exists() and output.samefile(path) for path in [*data, *own]):
        raise UserError(f"-o: {output} is one of the inputs, and would be replaced")
    return replacing(output) if output.is_file() else output.open("wb")
