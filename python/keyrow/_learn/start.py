"""Sets a run up: afresh, from its own checkpoint, or from another run's model. All that can be
refused cheaply is checked before the data is read."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from keyrow._base.errors import Notice, UserError
from keyrow._learn.inherited_settings import resumed_settings, warm_start_settings
from keyrow._learn.model import Backend, Learner
from keyrow._learn.process_group import ProcessGroup
from keyrow._learn.restore import restore
from keyrow._learn.trainer import Trainer
from keyrow._learn.training_data import TrainingData, open_training
from keyrow._learn.unknown_ids import unknown_before_training
from keyrow._readers.logs.columns import Columns
from keyrow._readers.logs.names import format_names, normalized
from keyrow._readers.logs.sources import paths_of
from keyrow._readers.ranks import reading_together
from keyrow._readers.scoring_data import scaling_notice
from keyrow._runs.directory import TESTED, FollowerDirectory, RunDirectory
from keyrow._runs.record import Progress, Record, read_record
from keyrow._runs.settings import Job, Settings


@dataclass(frozen=True)
class Started:
    trainer: Trainer
    unknown: dict[str, float] | None  # After a warm start, the share of ids that the parent lacks.


def start(
    job: Job, backend: Backend, group: ProcessGroup, stack: ExitStack, notice: Notice
) -> Started:
    """The run's directory stays locked until `stack` closes."""
    with group.together("the start"), reading_together(group):
        run = _directory(job, group, stack)
        is_restart = group.broadcast("the start", bool(run and run.is_of_this_job()), last=False)
        job = replace(job, resume=job.resume or is_restart)
        checkpoint = None if run is None else run.checkpoint_to_resume(job.resume)
        resumed = None if checkpoint is None else _resumable_record(checkpoint)
        parent = None if resumed or job.init_from is None else read_record(job.init_from)
        settings = _settings(job, resumed, parent)
        data = open_training(job, settings, resumed or parent, resumed is not None, notice)
        _check_data(job, settings, data, resumed is None and parent is None)
        source = job.init_from
        if parent is not None and source is not None:
            _check_features(job, parent, data, notice)
            if (source := backend.warm_start_point(source, parent, data)) != job.init_from:
                parent = read_record(source)
    mean = (
        f"mean label {data.label_mean:.4g}"
        if data.columns.is_regression
        else f"about {data.label_mean:.2%} clicks"
    )
    notice(f"{len(data.train):,} training rows, {mean}; {len(data.test):,} test rows.")
    if job.model_note:
        notice(job.model_note)
    record = Record(settings, data.columns, data.identity, Progress(), data.log_dense)
    if resumed is None:
        record = backend.plan(record, job, data, parent, notice)
    elif resumed.settings.epochs == 0 != settings.epochs:
        # Its epochs left a tenth of the rows out, so no run of a set length passes through them.
        notice("This run chose its own number of epochs, so with --epochs it starts again.")
        record, checkpoint = replace(record, recipe=resumed.recipe), None
    else:
        record = replace(record, progress=resumed.progress, recipe=resumed.recipe)
    model, unknown = backend.learner(record, job, data, group, notice), None
    if checkpoint is not None:
        restore(checkpoint, model, notice)
        notice(f"Resuming after step {record.progress.step:,}.")
    elif parent is not None and source is not None:
        fresh_layers = restore(source, model, notice, parent)
        notice(f"Starting from {job.init_from}.")
        _report_changes(parent.columns, data.columns, fresh_layers, notice)
        with group.together("the known ids"), reading_together(group):
            unknown = unknown_before_training(model, data.train, group, notice)
    if job.resume and resumed is None:
        notice(f"There is no checkpoint in {job.out} yet, so this is the first step.")
    if run is not None:
        run.start(record, paths_of(job.data), paths_of(job.test))
    return Started(Trainer(record, model, data, run, job.save_every, group), unknown)


def restart(job: Job, backend: Backend, parent: Record, model: Learner, notice: Notice) -> Trainer:
    """A warm start from a model in memory, on the same features, in one process. The model itself
    goes on, so the cost does not grow with its tables. It is unchanged if this raises."""
    settings = _settings(job, None, parent)
    data = open_training(job, settings, parent, False, notice)
    old, new = parent.columns, data.columns
    is_scaled_alike = parent.log_dense == data.log_dense or not old.dense
    if (old.dense, old.sparse) != (new.dense, new.sparse) or not is_scaled_alike:
        raise UserError(f"{job.data_name}: its features, or their scales, are not the model's")
    record = Record(settings, new, data.identity, Progress(), data.log_dense)
    record = backend.plan(record, job, data, parent, notice)
    model.restart(record, data)
    return Trainer(record, model, data, None, None, ProcessGroup())


def _directory(job: Job, group: ProcessGroup, stack: ExitStack) -> RunDirectory | None:
    if job.out is None:
        return None
    if group.rank > 0:
        return FollowerDirectory(job.out)
    return stack.enter_context(RunDirectory.claimed(job.out))


def _resumable_record(checkpoint: Path) -> Record:
    if (record := read_record(checkpoint)).progress.has_learnt_held_out:
        raise UserError(
            f"--resume: {checkpoint / TESTED} is gone, and the model in {checkpoint} has learnt "
            "its test rows. Go on with new data by --init-from and a new --out."
        )
    return record


def _settings(job: Job, resumed: Record | None, parent: Record | None) -> Settings:
    if resumed is not None:
        settings = resumed_settings(job, resumed)
    elif parent is not None:
        settings = warm_start_settings(job, parent)
    else:
        settings = Settings().updated(job.flags)
    settings.check()
    if settings.no_test and job.test:
        raise UserError("--test: this run has --no-test; leave one of the two out")
    return settings


def _check_data(job: Job, settings: Settings, data: TrainingData, is_fresh: bool) -> None:
    if settings.target_auc is not None and data.columns.is_regression:
        raise UserError("--target-auc: a regression has no AUC")
    if is_fresh and not (data.has_both_labels or job.expects_more_rows):
        if data.columns.is_regression:
            raise UserError(
                f"{job.data_name}: every training row has the label {data.label_mean:g}, so there "
                "is nothing to learn. Check --label."
            )
        label = "a click" if data.label_mean > 0.5 else "without a click"
        raise UserError(
            f"{job.data_name}: every training row is {label}, so there is nothing to learn. "
            "Check --label; for ratings, --threshold X makes X and above a click."
        )


def _check_features(job: Job, parent: Record, data: TrainingData, notice: Notice) -> None:
    """A column that was renamed would lose all that was learnt about it."""
    old, new = parent.columns, data.columns
    ids = set(map(normalized, [*new.sparse, *new.ignored]))
    others = set(map(normalized, new.used()))
    lost = [name for name in old.sparse if normalized(name) not in ids]
    lost += [name for name in old.number_sources() if normalized(name) not in ids | others]
    if lost and not job.drop_features:
        known = set(map(normalized, old.used()))
        added = [name for name in new.used() if normalized(name) not in known]
        raise UserError(
            f"--init-from: the run in {job.init_from} was trained on {format_names(lost)}, "
            f"which {job.data_name} lacks in that role"
            f"{f'; it has {format_names(added)} instead' * bool(added)}. Give a renamed column its "
            "old name, or add --drop-features to go on without what was learnt about it."
        )
    if new.dense and parent.log_dense != data.log_dense:
        notice(scaling_notice(job.data_name))


def _report_changes(before: Columns, now: Columns, fresh_layers: list[str], notice: Notice) -> None:
    old, new = (
        list(map(normalized, [*columns.sparse, *columns.dense])) for columns in (before, now)
    )
    for what, names in (
        ("New features", [name for name in new if name not in old]),
        ("Features left out", [name for name in old if name not in new]),
        ("Layers that start afresh", fresh_layers),
    ):
        if names:
            notice(f"{what}: {format_names(names, 60)}.")
