"""`keyrow train`: what it does and prints."""

import importlib.util
import json
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import typer

from keyrow._base.errors import UserError, as_user_error
from keyrow._base.escaping import escaped
from keyrow._cli.options import check_engine
from keyrow._cli.progress import RowProgress, notice
from keyrow._learn.cores import sharing_cores
from keyrow._learn.data import TrainingData
from keyrow._learn.heap import keep_freed_memory
from keyrow._learn.loop import Trainer
from keyrow._learn.signals import StoppedError
from keyrow._learn.start import Start
from keyrow._runs.directory import PICTURE, FollowedDirectory, RunDirectory
from keyrow._runs.metrics import Quality
from keyrow._runs.settings import Job
from keyrow._torch.distributed.communicator import RankError
from keyrow._torch.training.process_group import Team, joined_team, own_place
from keyrow._torch.training.scorer import Scores, device_of
from keyrow._torch.training.stepper import DivergedError


@sharing_cores()
def run_job(job: Job, as_json: bool) -> None:
    check_engine()
    keep_freed_memory()
    job = replace(job, place=own_place(job.place))
    try:
        with joined_team(device_of(job.place), job.rank_timeout) as team, ExitStack() as stack:
            with _reported_once(team):
                with team.together("the start"):
                    run = _directory(job, team, stack)
                    own = run is not None and run.is_of_this_job()
                    is_restart = team.ranks.all_gather("the start", own)[0]
                    start = Start(replace(job, resume=job.resume or is_restart), run, notice)
                    data = start.data()
                trainer = start.trainer(data, team)
            _run(start, data, trainer, team, None if team.rank else run, as_json)
    except RankError as error:
        print(f"error: {escaped(str(error)).removeprefix('[shard] ')}", file=sys.stderr)
        raise typer.Exit(1) from None


def _directory(job: Job, team: Team, stack: ExitStack) -> RunDirectory | None:
    if job.out is None:
        return None
    return (
        FollowedDirectory(job.out)
        if team.rank
        else stack.enter_context(RunDirectory.claimed(job.out))
    )


@contextmanager
def _reported_once(team: Team) -> Iterator[None]:
    """For mistakes that rank 0 knows of."""
    try:
        yield
    except UserError:
        if team.rank > 0:
            raise typer.Exit(2) from None
        raise


def _run(
    start: Start,
    data: TrainingData,
    trainer: Trainer,
    team: Team,
    run: RunDirectory | None,
    as_json: bool,
) -> None:
    train_rows, test_rows = len(data.train), len(data.test)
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
        with _reported_once(team):
            raise UserError(
                f"training diverged: the model gave {error}. Lower --lr or --dense-lr.{kept}"
            ) from None

    keys = sum(trainer.key_counts().values())
    if team.rank > 0:
        return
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
        unknown = {} if start.unknown is None else {"unknown": start.unknown}
        print(json.dumps({"auc": quality.auc, "log_loss": quality.log_loss, **sizes, **unknown}))
    else:
        print(f"Test {quality}")
    if run is not None:
        _draw(run, scores, quality)


def _draw(run: RunDirectory, scores: Scores, quality: Quality) -> None:
    if importlib.util.find_spec("matplotlib") is None:
        notice(f"Saved in {run.path}. For a picture too: pip install matplotlib")
        return
    from keyrow._runs.picture import draw

    with as_user_error():
        draw(run.path / PICTURE, run.metrics(), scores, quality)
    notice(f"Saved in {run.path}, with a picture in {PICTURE}.")
