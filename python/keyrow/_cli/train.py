"""`keyrow train`: its flags."""

import dataclasses
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from keyrow._base.errors import UserError
from keyrow._cli import options
from keyrow._cli.options import Data, Device, Json, Seed, TablesOnCpu
from keyrow._runs.settings import (
    DEEPFM_LR_DIVISOR,
    DEFAULT_DENSE_LR,
    DEFAULT_LR,
    MIN_AMP_BATCH,
    RANK_TIMEOUT,
    DenseOptimizerName,
    Eviction,
    Job,
    ModelName,
    OptimizerName,
    Place,
    Placement,
    RowType,
    Settings,
    flag_of,
)

_MAX_COUNT = 2**62  # Checked here, since as each option's `max` it would clutter the help.
_FOR_RETRIEVAL = (
    *("test", "no_test", "weight", "model", "dim", "epochs", "seed"),
    *("out", "save_every", "resume", "init_from"),
)


def _listed(defaults: dict[Any, float]) -> str:
    return ", ".join(f"{name.value} {value:g}" for name, value in defaults.items())


def _chosen(default: object) -> str:
    return f"countnet chooses; for PyTorch, {default}"


_model, _tables, _training, _run = map(options.panel, ("Model", "Tables", "Training", "Run"))


def train(
    context: typer.Context,
    data: Data,
    test: options.Test = None,
    no_test: Annotated[bool, options.panel("Data")("Train on all rows.", "--no-test")] = False,
    label: options.Label = None,
    dense: options.Dense = None,
    sparse: options.Sparse = None,
    bags: options.Bags = None,
    ignore: options.Ignore = None,
    task: options.TaskName = None,
    threshold: options.Threshold = None,
    positive: options.Positive = None,
    weight: options.Weight = None,
    user: options.User = None,
    item: options.Item = None,
    time: options.Time = None,
    k: options.TestK = None,
    missing: options.Missing = None,
    skip_bad_lines: options.SkipBadLines = False,
    separator: options.Separator = None,
    decimal: options.DecimalMark = None,
    bag_separator: options.BagSeparator = None,
    encoding: options.Encoding = None,
    model: Annotated[
        ModelName,
        _model(
            "auto is countnet or graphrank, unless a GPU, torchrun or a flag needs dlrm.",
            case_sensitive=False,
        ),
    ] = ModelName.AUTO,
    dim: Annotated[
        int, _model("The width of a row.", min=1, max=8192, show_default=_chosen(Settings.dim))
    ] = Settings.dim,
    bottom: Annotated[str, _model("The bottom MLP's hidden layers.", metavar="SIZES")] = "64",
    top: Annotated[str, _model("The top MLP's hidden layers.", metavar="SIZES")] = "256,64",
    cross_layers: Annotated[
        int, _model("The number of dcn's cross layers.", min=1, max=100)
    ] = Settings.cross_layers,
    cross_rank: Annotated[
        int, _model("The rank of their matrices; 0 for full rank.", min=0, max=2**20)
    ] = Settings.cross_rank,
    row_dtype: Annotated[RowType, _tables("How rows are stored.")] = Settings.row_dtype,
    min_count: Annotated[
        int, _tables("A key gets a row once seen this often.", min=1)
    ] = Settings.min_count,
    max_rows: Annotated[int | None, _tables("The limit on each table's rows.", min=1)] = None,
    eviction: Annotated[
        Eviction, _tables("Which rows are evicted to stay within --max-rows.", case_sensitive=False)
    ] = Settings.eviction,
    ttl_steps: Annotated[
        int | None, _tables("Evict a row that is unused for more steps.", min=1)
    ] = None,
    optimizer: Annotated[
        OptimizerName, _training("The tables' optimizer.", case_sensitive=False)
    ] = Settings.optimizer,
    lr: Annotated[
        float | None,
        _training(
            "Its learning rate.",
            show_default=_chosen(
                f"{_listed(DEFAULT_LR)}; for deepfm, 1/{DEEPFM_LR_DIVISOR} of that"
            ),
        ),
    ] = None,
    dense_optimizer: Annotated[
        DenseOptimizerName, _training("The dense layers' optimizer.", case_sensitive=False)
    ] = Settings.dense_optimizer,
    dense_lr: Annotated[
        float | None,
        _training("Its learning rate.", show_default=_chosen(_listed(DEFAULT_DENSE_LR))),
    ] = None,
    warmup_steps: Annotated[
        int, _training("Both learning rates rise linearly for so many steps.", min=0)
    ] = 0,
    decay_start: Annotated[
        int,
        _training(
            "The step after which both rates decay.", min=0, show_default="the warm-up's last"
        ),
    ] = 0,
    decay_steps: Annotated[
        int, _training("The steps that the rates take to reach 0.", min=0, show_default="no decay")
    ] = 0,
    decay_power: Annotated[
        float, _training("The exponent of the polynomial decay.")
    ] = Settings.decay_power,
    amp: Annotated[
        bool | None,
        _training(
            "Train the dense layers in bfloat16.",
            "--amp/--no-amp",
            show_default=f"where the processor has it, from --batch-size {MIN_AMP_BATCH}",
        ),
    ] = None,
    batch_size: Annotated[
        int, _training("Rows per step.", min=1, show_default=_chosen(Settings.batch_size))
    ] = Settings.batch_size,
    epochs: Annotated[
        int, _training("Passes over the rows.", min=1, show_default=_chosen(Settings.epochs))
    ] = Settings.epochs,
    shuffle_buffer: Annotated[
        int,
        _training(
            "Shuffle within windows of this size; for a data set, the batches' order.",
            min=0,
            metavar="ROWS",
        ),
    ] = 0,
    eval_every: Annotated[
        int | None, _training("Also test every so many steps.", min=1, metavar="STEPS")
    ] = None,
    target_auc: Annotated[float | None, _training("Stop once a test reaches this.")] = None,
    out: Annotated[Path | None, _run("The directory to save the run in.", metavar="DIR")] = None,
    save_every: Annotated[
        int | None, _run("Also save every so many steps.", min=1, metavar="STEPS")
    ] = None,
    resume: Annotated[bool, _run("Go on from the checkpoint in --out.", "--resume")] = False,
    init_from: Annotated[Path | None, _run("Start from this run's model.", metavar="RUN")] = None,
    drop_features: Annotated[
        bool, _run("Allow data that lacks some of that run's columns.", "--drop-features")
    ] = False,
    placement: Annotated[
        Placement | None,
        _run("How torchrun's ranks share the tables.", case_sensitive=False, show_default="rows"),
    ] = None,
    rank_timeout: Annotated[
        int, _run("How long a rank waits for another.", min=1, max=10**6, metavar="SECONDS")
    ] = RANK_TIMEOUT,
    seed: Seed = Settings.seed,
    device: Device = Place.device,
    tables_on_cpu: TablesOnCpu = False,
    as_json: Json = False,
) -> None:
    """Train a model on click logs or on interactions, and report its quality on held-out rows."""
    options.check_test_files(data)
    for name, given in (("--save-every", save_every), ("--resume", resume)):
        if given and out is None:
            raise UserError(f"{name}: name the run's directory with --out")
    if drop_features and init_from is None:
        raise UserError("--drop-features: name the run to start from with --init-from")
    # Only the flags that were given: the others may come from a saved run.
    names = {field.name for field in dataclasses.fields(Settings)}
    flags = {name: context.params[name] for name in options.given_flags(context) if name in names}
    if model is ModelName.AUTO:
        flags.pop("model", None)
    for name, value in flags.items():
        if isinstance(value, int) and name != "seed" and value > _MAX_COUNT:
            raise UserError(f"{flag_of(name)}: {value} must be at most 2^62")
    flags |= {name: _sizes(name, flags[name]) for name in ("bottom", "top") if name in flags}
    job = Job(
        data,
        test or [],
        options.read_options_of(context),
        flags,
        Place(device, tables_on_cpu),
        out,
        save_every,
        resume,
        init_from,
        drop_features,
        placement,
        rank_timeout,
        pair_columns=options.pair_columns_of(context),
        k=None if k is None else options.checked_k(k),
    )

    from keyrow._api.runs import is_retrieval, is_under_torchrun

    options.check_task_flags(context, recommends := is_retrieval(job), *_FOR_RETRIEVAL)
    if not recommends:
        from keyrow._cli.training import run_job

        return run_job(job, as_json)
    if model not in (ModelName.AUTO, ModelName.GRAPHRANK):
        raise UserError(f"--model: {model.value} cannot recommend; for retrieval, leave it out")
    if is_under_torchrun():
        raise UserError("retrieval trains in one process; run it without torchrun")
    from keyrow._cli.retrieval_training import run_retrieval

    run_retrieval(job, as_json)


def _sizes(name: str, text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"|[1-9]\d{0,5}([,-][1-9]\d{0,5})*", text := text.replace(" ", "")):
        raise UserError(
            f"{flag_of(name)}: {text!r} must be layer sizes below a million, such as 256,64"
        )
    return tuple(map(int, re.findall(r"\d+", text)))
