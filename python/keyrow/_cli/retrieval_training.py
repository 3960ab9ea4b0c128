"""`keyrow train` and `keyrow eval` for retrieval: their progress and their results."""

import json
import time
from contextlib import ExitStack
from pathlib import Path

import typer

from keyrow._base import _core
from keyrow._cli.options import check_engine
from keyrow._cli.progress import RowProgress, notice
from keyrow._learn.cores import sharing_cores
from keyrow._learn.graphrank.model import GraphRankModel
from keyrow._learn.graphrank.quality import FIGURES, RetrievalQuality
from keyrow._learn.graphrank.start import start
from keyrow._learn.signals import StoppedError
from keyrow._readers.interactions.reading import read_pairs
from keyrow._readers.options import PairColumns, ReadOptions
from keyrow._runs.settings import Job


def run_retrieval(job: Job, as_json: bool) -> None:
    check_engine()
    with sharing_cores(), ExitStack() as stack:
        trainer = start(job, stack, notice)
        settings, began = trainer.settings, time.perf_counter()
        try:
            with trainer.saving_on_signals():
                total = trainer.train_rows * settings.epochs
                with RowProgress("Training", total or None, trainer.rows_done) as bar:
                    trainer.fit(bar.advance, bar.notice)
                users, items = map(trainer.model.native.ranker().count, _core.Side)
                notice(
                    f"Trained graphrank for {trainer.steps_done} epochs in "
                    f"{time.perf_counter() - began:,.1f} s: {users:,} users, and {items:,} items "
                    f"with vectors of {settings.dim}."
                )
                quality = trainer.evaluate()
                trainer.store()
        except StoppedError as stop:
            notice(f"Stopped, and saved after epoch {trainer.steps_done:,}. Add --resume to go on.")
            raise typer.Exit(stop.status) from None
    if quality is None and not settings.no_test:
        notice("No user has two new items, so there is nothing to test on.")
    sizes = {
        "k": trainer.model.recipe.k,
        "train_rows": trainer.train_rows,
        "test_rows": trainer.test_rows,
        "users": users,
        "items": items,
        "epochs": trainer.steps_done,
    }
    _report(quality, sizes, as_json)
    if trainer.run is not None:
        notice(f"Saved in {trainer.run.path}.")


def evaluate_retrieval(
    run: Path,
    data: list[Path],
    options: ReadOptions,
    given: PairColumns,
    k: int | None,
    as_json: bool,
) -> None:
    model = GraphRankModel.load_finished(run)
    test = read_pairs(data, options, given, model.recipe.id_columns, notice).interactions
    with sharing_cores():
        quality = RetrievalQuality.of(model.native.ranker(), test, k or model.recipe.k)
    _report(quality, {"k": quality.k, "rows": quality.pairs, "users": quality.users}, as_json)


def _report(quality: RetrievalQuality | None, sizes: dict[str, int], as_json: bool) -> None:
    for remark in quality.remarks() if quality else ():
        notice(remark)
    if as_json:
        print(json.dumps({**(quality.figures if quality else dict.fromkeys(FIGURES)), **sizes}))
    elif quality is not None:
        print(f"Test {quality}")
    if quality is not None and quality.verdict:
        (notice if as_json else print)(quality.verdict)
