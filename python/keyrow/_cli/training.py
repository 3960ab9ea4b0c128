"""`keyrow train`: what it does and prints."""

import importlib.util
import json
import time
from contextlib import nullcontext

import typer

from keyrow._cli.options import check_engine
from keyrow._cli.progress import RowProgress, notice
from keyrow._errors import UserError, as_user_error
from keyrow._train.metrics import Quality
from keyrow._train.run import PICTURE, RunDirectory
from keyrow._train.scorer import Scores, device_of
from keyrow._train.settings import Job
from keyrow._train.signals import StoppedError
from keyrow._train.start import Start
from keyrow._train.stepper import DivergedError


def run_job(job: Job, as_json: bool) -> None:
    check_engine()
    device_of(job.place)
    with nullcontext() if job.out is None else RunDirectory.claimed(job.out) as run:
        _run(job, run, as_json)


def _run(job: Job, run: RunDirectory | None, as_json: bool) -> None:
    start = Start(job, run, notice)
    data = start.data()
    train_rows, test_rows = len(data.train), len(data.test)
    trainer, scorer = start.trainer(data)
    try:
        began = time.perf_counter()
        with RowProgress("Training", train_rows * start.settings.epochs, trainer.rows_done) as bar:
            trainer.fit(bar.advance, bar.notice)
        seconds = time.perf_counter() - began
        with RowProgress("Testing ", test_rows) as bar:
            scores, quality = trainer.evaluate(bar.advance)
    except StoppedError as stop:
        notice(f"Stopped, and saved after step {trainer.saved_step:,}. Add --resume to go on.")
        raise typer.Exit(stop.status) from None
    except DivergedError as error:
        kept = (
            ""
            if trainer.saved_step is None
            else f" The checkpoint is that of step {trainer.saved_step:,}."
        )
        raise UserError(
            f"training diverged: the model gave {error}. Lower --lr or --dense-lr.{kept}"
        ) from None

    keys = sum(scorer.key_counts().values())
    notice(f"Trained in {seconds:,.1f} s; the tables hold {keys:,} keys.")
    if (target := start.settings.target_auc) is not None:
        verb = "reached" if (quality.auc or 0) >= target else "did not reach"
        notice(f"It {verb} AUC {target:g} in {trainer.rows_done:,} rows.")
    if quality.auc is None:
        notice("All test rows have the same label, so there is no AUC.")
    if as_json:
        sizes = {
            "train_rows": train_rows,
            "test_rows": test_rows,
            "keys": keys,
            "steps": trainer.steps_done,
        }
        print(json.dumps({"auc": quality.auc, "log_loss": quality.log_loss, **sizes}))
    else:
        print(f"Test {quality}")
    if run is not None:
        _draw(run, scores, quality)


def _draw(run: RunDirectory, scores: Scores, quality: Quality) -> None:
    if importlib.util.find_spec("matplotlib") is None:
        notice(f"Saved in {run.path}. For a picture too, install keyrow[plot].")
        return
    from keyrow._train.picture import draw

    with as_user_error():
        draw(run.path / PICTURE, run.metrics(), scores, quality)
    notice(f"Saved in {run.path}, with a picture in {PICTURE}.")
