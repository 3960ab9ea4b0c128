"""`keyrow train`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from keyrow._cli.options import Json, Seed, check_engine
from keyrow._errors import UserError
from keyrow._train.settings import DEFAULT_LR, ModelName, OptimizerName, Settings

_LR_DEFAULTS = ", ".join(f"{name.value} {lr:g}" for name, lr in DEFAULT_LR.items())


def train(
    data: Annotated[list[Path], typer.Argument(help="Raw Criteo TSV files, plain or gzipped.")],
    test: Annotated[
        list[Path] | None,
        typer.Option(help="A file to test on; may be repeated.", show_default="the last fifth"),
    ] = None,
    model: Annotated[ModelName, typer.Option(help="The model.")] = ModelName.DLRM,
    dim: Annotated[int, typer.Option(min=1, max=8192, help="The width of a row.")] = Settings.dim,
    optimizer: Annotated[
        OptimizerName, typer.Option(case_sensitive=False, help="The tables' optimizer.")
    ] = Settings.optimizer,
    lr: Annotated[
        float | None, typer.Option(help="The tables' learning rate.", show_default=_LR_DEFAULTS)
    ] = None,
    dense_lr: Annotated[
        float, typer.Option(help="The learning rate of Adam, on the dense layers.")
    ] = Settings.dense_lr,
    batch_size: Annotated[int, typer.Option(min=1, help="Rows per step.")] = Settings.batch_size,
    epochs: Annotated[int, typer.Option(min=1, help="Passes over the rows.")] = Settings.epochs,
    seed: Seed = Settings.seed,
    device: Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")] = Settings.device,
    tables_on_cpu: Annotated[
        bool, typer.Option("--tables-on-cpu", help="Put only the dense layers on the GPU.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Train a model on click logs, and report its AUC and log-loss on held-out rows."""
    _check_test_files(data)
    if not 0 <= dense_lr <= 10:
        raise UserError(f"--dense-lr: {dense_lr} must lie in [0, 10]")
    settings = Settings(
        data,
        test or [],
        dim,
        optimizer,
        lr,
        dense_lr,
        batch_size,
        epochs,
        seed,
        device,
        tables_on_cpu,
    )
    _run(settings, as_json)


def _check_test_files(data: list[Path]) -> None:
    """`a --test b c`, as a shell makes of a pattern, would train on `c` without a word."""
    words = sys.argv[1:]
    for i, word in enumerate(words[:-2]):
        stray = Path(words[i + 2])
        if word == "--test" and stray in data and data[0] in map(Path, words[:i]):
            raise UserError(
                f"{stray}: it is unclear whether this is for training or testing. "
                "Put training files first, and --test before each test file."
            )


def _run(settings: Settings, as_json: bool) -> None:
    from keyrow._cli.progress import RowProgress
    from keyrow._train.trainer import Trainer, device_of, split

    check_engine()
    device_of(settings)
    train_part, test_part = split(settings)
    train_rows, test_rows = len(train_part.rows), len(test_part.rows)
    rate = train_part.log.click_rate(train_rows)
    trainer = Trainer(settings, rate)
    _notice(f"{train_rows:,} training rows, about {rate:.2%} clicks; {test_rows:,} test rows.")
    with RowProgress("Training", train_rows * settings.epochs) as progress:
        seconds = trainer.fit(train_part, progress.advance)
    with RowProgress("Testing ", test_rows) as progress:
        quality = trainer.evaluate(test_part, progress.advance)
    _notice(f"Trained in {seconds:,.1f} s; the tables hold {trainer.key_count():,} keys.")
    if quality.auc is None:
        _notice("All test rows have the same label, so there is no AUC.")

    if as_json:
        sizes = {"train_rows": train_rows, "test_rows": test_rows, "keys": trainer.key_count()}
        print(json.dumps({"auc": quality.auc, "log_loss": quality.log_loss, **sizes}))
    else:
        auc = "undefined" if quality.auc is None else f"{quality.auc:.4f}"
        print(f"Test AUC {auc}, log-loss {quality.log_loss:.4f}")


def _notice(text: str) -> None:
    print(text, file=sys.stderr)
