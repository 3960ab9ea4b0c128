"""`keyrow train`: its progress and its results."""

import importlib.util
import json
import time
from contextlib import ExitStack

import typer

from keyrow._api.runs import with_backend
from keyrow._base.errors import UserError, as_user_error
from keyrow._cli.options import check_engine
from keyrow._cli.progress import RowProgress, notice
from keyrow._cli.ranks import reported_once, reporting_lost_ranks
from keyrow._learn.cores import sharing_cores
from keyrow._learn.heap import keep_freed_memory
from keyrow._learn.model import DivergedError
from keyrow._learn.process_group import ProcessGroup, ReadError
from keyrow._learn.signals import StoppedError
from keyrow._learn.start import Started, start
from keyrow._runs.directory import PICTURE, RunDirectory
from keyrow._runs.metrics import Quality, Scores
from keyrow._runs.settings import Job


def run_job(job: Job, as_json: bool) -> None:
    check_engine()
    job, backend = with_backend(job)
    keep_freed_memory()
    with (
        reporting_lost_ranks(),
        sharing_cores(),
        backend.process_group(job.rank_timeout) as group,
        ExitStack() as stack,
    ):
        with reported_once(group):
            started = start(job, backend, group, stack, notice)
        with reported_once(group, ReadError):
            _train(started, group, as_json)


def _train(started: Started, group: ProcessGroup, as_json: bool) -> None:
    trainer, settings = started.trainer, started.trainer.settings
    try:
        with trainer.saving_on_signals():
            began, total = time.perf_counter(), trainer.train_rows * settings.epochs
            with RowProgress("Training", total or None, trainer.rows_done) as bar:
                trainer.fit(bar.advance, bar.notice)
            seconds, keys = time.perf_counter() - began, sum(trainer.key_counts().values())
            with RowProgress("Testing ", trainer.test_rows) as bar:
                scores, quality = trainer.evaluate(bar.advance)
            if trainer.learns_held_out:
                with RowProgress("Learning the test rows", trainer.test_rows) as bar:
                    trainer.learn_held_out(bar.advance)
    except StoppedError as stop:
        notice(f"Stopped, and saved after step {trainer.saved_step:,}. Add --resume to go on.")
        raise typer.Exit(stop.status) from None
    except DivergedError as error:
        kept = (
            ""
            if trainer.saved_step is None
            else f" The checkpoint is that of step {trainer.saved_step:,}."
        )
        with reported_once(group):
            raise UserError(
                f"training diverged: the model gave {error}. Lower --lr or --dense-lr.{kept}"
            ) from None

    if group.rank > 0:
        return
    epochs = f" for {trainer.record.progress.epoch} epochs" * (settings.epochs == 0)
    notice(f"Trained{epochs} in {seconds:,.1f} s; the tables hold {keys:,} keys.")
    if (target := settings.target_auc) is not None:
        verb = "reached" if (quality.figures["auc"] or 0) >= target else "did not reach"
        notice(f"It {verb} AUC {target:g} in {trainer.rows_done:,} rows.")
    if scores is not None and None in quality.figures.values():
        notice("All test rows have the same label, so there is no AUC.")
    if as_json:
        sizes = {
            "train_rows": trainer.train_rows,
            "test_rows": trainer.test_rows,
            "keys": keys,
            "steps": trainer.steps_done,
        }
        unknown = {} if started.unknown is None else {"unknown": started.unknown}
        print(json.dumps({**quality.figures, **sizes, **unknown}))
    elif scores is not None:
        print(f"Test {quality}")
    if trainer.run is not None:
        _draw(trainer.run, scores, quality)


def _draw(run: RunDirectory, scores: Scores | None, quality: Quality) -> None:
    if importlib.util.find_spec("matplotlib") is None:
        notice(f"Saved in {run.path}. For a picture too: pip install matplotlib")
        return
    from keyrow._runs.picture import draw

    with as_user_error():
        draw(run.path / PICTURE, run.metrics(), scores, quality)
    notice(f"Saved in {run.path}, with a picture in {PICTURE}.")
