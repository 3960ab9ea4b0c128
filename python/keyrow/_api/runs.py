"""Chooses the back end that trains or scores a run."""

import os
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

from keyrow._base.errors import Notice, UserError
from keyrow._learn.countnet.backend import CountNetBackend
from keyrow._learn.model import Backend, Model
from keyrow._learn.process_group import ProcessGroup, local_place
from keyrow._learn.restore import restore
from keyrow._readers.options import Task
from keyrow._runs.directory import resume_point
from keyrow._runs.record import Record, read_record
from keyrow._runs.settings import TORCH_SETTINGS, Job, ModelName, Place, flag_of


def is_retrieval_run(run: Path) -> bool:
    return read_record(run).settings.model is ModelName.GRAPHRANK


def is_retrieval(job: Job) -> bool:
    """Whether the job asks for it, or goes on from a run of it."""
    asked = job.flags.get("model"), _earlier_model(job)[1]
    return job.read_options.task is Task.RETRIEVAL or ModelName.GRAPHRANK in asked


def backend_of(model: ModelName, place: Place) -> Backend:
    if model is ModelName.GRAPHRANK:
        raise UserError("--model: graphrank predicts no labels; use kr.Recommender")
    if model is ModelName.COUNTNET:
        return CountNetBackend()
    from keyrow._torch.training.backend import TorchBackend

    return TorchBackend(place)


def scoring_group(place: Place, timeout: float) -> AbstractContextManager[ProcessGroup]:
    """The ranks that torchrun has started. They talk through PyTorch, whatever the model."""
    if not has_other_ranks():
        return nullcontext(ProcessGroup())
    from keyrow._torch.training.backend import TorchBackend

    return TorchBackend(local_place(place)).process_group(timeout)


def open_model(
    run: Path, place: Place, notice: Notice, group: ProcessGroup | None = None
) -> tuple[Model, Record]:
    """A run's trained model, for scoring. All ranks of a `group` open it together."""
    group = group or ProcessGroup()
    record = read_record(run)
    if record.settings.model is ModelName.GRAPHRANK:
        raise UserError(f"{run}: is a retrieval run, which scores no rows; use `keyrow recommend`")
    if record.settings.model is ModelName.COUNTNET and (flag := _gpu_flag(place)):
        raise UserError(f"{flag}: {run} is a run of countnet, which works on the CPU only")
    place = local_place(place) if group.size > 1 else place
    model = backend_of(record.settings.model, place).model(record, group)
    # Some shards hold more than their part of --max-rows, but scoring evicts nothing.
    restore(run, model, (lambda _: None) if model.is_sharded else notice)
    return model, record


def with_backend(job: Job, joins_ranks: bool = True) -> tuple[Job, Backend]:
    """The job with its model named, and that model's back end. Without `joins_ranks`, the job is
    this process's alone, also under torchrun."""
    asked, reason = job.flags.get("model"), _reason_for_torch(job, joins_ranks)
    source, earlier = _earlier_model(job)
    model = ModelName(asked or earlier or (ModelName.DLRM if reason else ModelName.COUNTNET))
    is_native = model is ModelName.COUNTNET
    if earlier is not None and (earlier is ModelName.COUNTNET) != is_native:
        raise UserError(
            f"--model: {model.value} cannot go on from {source}, which is a run of "
            f"{earlier.value}. Start a new run"
        )
    if is_native and reason:
        raise UserError(
            f"{reason} needs one of the PyTorch models, and "
            f"{'--model is countnet' if earlier is None else f'{source} is a run of countnet'}. "
            "Leave it out, or start a new run with --model dlrm"
        )
    cause = f", as in {source}" if earlier else f", because of {reason}" if reason else ""
    note = None if asked else f"Model: {model.value}{cause}."
    job = replace(job, flags=job.flags | {"model": model}, model_note=note)
    return job, backend_of(model, local_place(job.place))


def _earlier_model(job: Job) -> tuple[Path | None, ModelName | None]:
    """The run that the job goes on from, and its model. Errors wait until the job starts."""
    own = resume_point(job.out) if job.out else None
    # Without --resume, a restart by torchrun still goes on from its own checkpoint.
    source = own if own and (job.resume or is_under_torchrun()) else job.init_from
    with suppress(UserError):
        if source is not None:
            return job.out if source == own else source, read_record(source).settings.model
    return None, None


def _reason_for_torch(job: Job, joins_ranks: bool) -> str | None:
    """What the job asks for that only the PyTorch models have."""
    reasons = [flag_of(name) for name in TORCH_SETTINGS if job.flags.get(name, False) is not False]
    reasons += ["--placement"] * (job.placement is not None)
    reasons += ["torchrun"] * (joins_ranks and is_under_torchrun())
    return _gpu_flag(job.place) or next(iter(reasons), None)


def _gpu_flag(place: Place) -> str | None:
    return "--device" if place.device != "cpu" else "--tables-on-cpu" * place.tables_on_cpu or None


def is_under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ or has_other_ranks()


def has_other_ranks() -> bool:
    return os.environ.get("WORLD_SIZE", "1") != "1"
