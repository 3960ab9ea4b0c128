"""Sets a run up: afresh, from its own checkpoint, or from another run's model."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from keyrow._base.errors import UserError, as_user_error
from keyrow._learn.data import OtherDataError, TrainingData, open_training, scaling_notice
from keyrow._learn.loop import Trainer
from keyrow._learn.unknown_ids import unknown_before_training
from keyrow._readers.logs.columns import Columns
from keyrow._readers.logs.names import listed, plain
from keyrow._runs.directory import RunDirectory, load_run
from keyrow._runs.record import Progress, Record, read_record
from keyrow._runs.settings import LEAST_AMP_BATCH, SCHEDULE, SCOPE, Job, Place, Settings, flag_of
from keyrow._torch.checkpoint.calls import load
from keyrow._torch.training.memory import Training
from keyrow._torch.training.process_group import Team
from keyrow._torch.training.scorer import Scorer, device_of, has_bfloat16


class Start:
    """All that can be refused cheaply is checked before the data is read."""

    def __init__(self, job: Job, run: RunDirectory | None, notice: Callable[[str], None]) -> None:
        self._job, self._run, self._notice = job, run, notice
        self._own = self._parent = None
        self.unknown: dict[str, float] | None = None  # The shares of ids that the parent lacks.
        if run is not None and run.has_checkpoint():
            if not job.resume:
                raise UserError(
                    f"--out: {run.path} holds a run; add --resume, or choose another directory"
                )
            self._own = read_record(run.path)
        elif run is not None:
            run.check_free()
        if self._own is None and job.init_from is not None:
            self._parent = read_record(job.init_from)
        self.settings = self._settings()
        self.settings.check()
        if self.settings.amp and not has_bfloat16(device_of(job.place)):
            notice("This processor lacks bfloat16, so a run with --amp is slow on it.")

    def data(self) -> TrainingData:
        job, own = self._job, self._own
        shuffle = self.settings.shuffle_buffer, self.settings.seed
        try:
            data = open_training(
                job.data,
                job.test,
                job.reading,
                own or self._parent,
                bool(own),
                shuffle,
                self._notice,
            )
            if own and (own.data, _roles(own.columns)) != (data.identity, _roles(data.columns)):
                raise OtherDataError
        except OtherDataError:
            raise UserError(
                f"--resume: the run in {job.out} was trained on other rows or columns. Name "
                "the same ones, or go on with new data by --init-from and a new --out."
            ) from None
        if self._parent is not None:
            self._check_features(self._parent.columns, data.columns)
        elif own is None and not data.has_both_labels:
            label = "a click" if data.click_rate > 0.5 else "without a click"
            raise UserError(
                f"{job.data[0]}: every training row is {label}, so there is nothing to learn. "
                "Check --label; for ratings, --threshold X makes X and above a click."
            )
        return data

    def _check_features(self, old: Columns, new: Columns) -> None:
        """A column that was renamed would lose all that was learnt about it."""
        ids, others = set(map(plain, [*new.sparse, *new.ignored])), set(map(plain, new.used()))
        lost = [name for name in old.sparse if plain(name) not in ids]
        lost += [name for name in old.number_sources() if plain(name) not in ids | others]
        if lost and not self._job.drop_features:
            known = set(map(plain, old.used()))
            added = [name for name in new.used() if plain(name) not in known]
            raise UserError(
                f"--init-from: the run in {self._job.init_from} was trained on {listed(lost)}, "
                f"which {self._job.data[0]} lacks in that role"
                f"{f'; it has {listed(added)} instead' * bool(added)}. Give a renamed column its "
                "old name, or add --drop-features to go on without what was learnt about it."
            )

    def trainer(self, data: TrainingData, team: Team) -> Trainer:
        record = Record(
            self.settings,
            data.columns,
            data.identity,
            self._own.progress if self._own else Progress(),
            data.log_dense,
        )
        if self._parent and data.columns.dense and self._parent.log_dense != data.log_dense:
            self._notice(scaling_notice(self._job.data[0]))
        self._notice(
            f"{len(data.train):,} training rows, about {data.click_rate:.2%} clicks; "
            f"{len(data.test):,} test rows."
        )
        training = Training(len(data.train), len(data.test), team, self._notice)
        scorer = Scorer(self.settings, data.columns, self._job.place, data.click_rate, training)
        portion = scorer.shard(data.columns, self._job.placement, data.sizes, team)
        parts = portion.of(data.train), portion.of(data.test)
        trainer = Trainer(record, scorer, parts, self._run, self._job.save_every, team)
        with as_user_error():
            if self._own is not None and self._run is not None:
                load_run(self._run.path, scorer.model, trainer.stepper.optimizer, self._notice)
                self._notice(f"Resuming after step {record.progress.step:,}.")
            elif self._parent is not None and self._job.init_from is not None:
                warm_start(self._job.init_from, self._parent, record, scorer, trainer, self._notice)
                self.unknown = unknown_before_training(scorer, data.train, team, self._notice)
        if self._job.resume and self._own is None:
            self._notice(
                f"There is no checkpoint in {self._job.out} yet, so this is the first step."
            )
        if self._run is not None:
            paths = {"train_files": self._job.data, "test_files": self._job.test}
            self._run.start(record, {name: list(map(str, own)) for name, own in paths.items()})
        return trainer

    def _settings(self) -> Settings:
        flags = self._job.flags
        if self._own is not None:
            settings = self._own.settings.updated(flags)
            saved, wanted = self._own.settings.to_json(), settings.to_json()
            for name in flags:
                if name not in SCOPE and saved[name] != wanted[name]:
                    old, new = (_shown(name, values[name]) for values in (saved, wanted))
                    raise UserError(
                        f"{flag_of(name)}: the run in {self._job.out} has {old}, and cannot "
                        f"be resumed with {new}. For a change, use --init-from and a new --out."
                    )
            if (self._own.progress.epoch, self._own.progress.row) > (settings.epochs, 0):
                raise UserError(
                    f"--epochs: the run in {self._job.out} has had more than {settings.epochs}"
                )
            return settings
        if self._parent is None:
            return self._with_precision(Settings().updated(flags))
        fresh = {name: getattr(Settings, name) for name in (*SCOPE, *SCHEDULE)}
        settings = self._parent.settings.updated(fresh | flags)
        if settings.dim != self._parent.settings.dim:
            raise UserError(
                f"--dim: the rows in {self._job.init_from} have dim {self._parent.settings.dim}"
            )
        return settings

    def _with_precision(self, settings: Settings) -> Settings:
        if "amp" in self._job.flags:
            return settings
        pays = settings.batch_size >= LEAST_AMP_BATCH and has_bfloat16(device_of(self._job.place))
        if pays:
            self._notice("The dense layers train in bfloat16; --no-amp keeps them in float32.")
        return replace(settings, amp=pays)


def warm_start(
    path: Path,
    parent: Record,
    own: Record,
    scorer: Scorer,
    trainer: Trainer,
    notice: Callable[[str], None],
) -> None:
    """Takes the tables and layers that fit. A layer whose inputs now mean something else does
    not."""
    model, optimizer = scorer.model, trainer.stepper.optimizer
    stale = []
    (_, old_dense, old_sparse), (_, dense, sparse) = _roles(parent.columns), _roles(own.columns)
    if old_dense != dense and model.bottom is not None:
        stale.append(model.bottom[0])
    if parent.settings.model != own.settings.model:
        stale += [model.top, model.output]
    if old_sparse != sparse:
        stale += [model.top[0] if len(model.top) else model.output, *getattr(model, "cross", ())]
    first = {p: p.detach().clone() for layer in stale for p in layer.parameters()}
    result = load_run(path, model, optimizer, notice, strict=False)
    for parameter, values in first.items():
        parameter.detach().copy_(values)
        optimizer.optimizers[1].state.pop(parameter, None)

    notice(f"Starting from {path}.")
    old, new = [*old_sparse, *old_dense], [*sparse, *dense]
    layers = {name for name, p in model.named_parameters() if p in first or name in result.missing}
    for what, names in (
        ("New features", [name for name in new if name not in old]),
        ("Features left out", [name for name in old if name not in new]),
        ("Layers that start afresh", sorted({name.rpartition(".")[0] for name in layers})),
    ):
        if names:
            notice(f"{what}: {listed(names, 60)}.")


def _shown(name: str, value: object) -> object:
    return flag_of(name if value else f"no_{name}") if isinstance(value, bool) else value


def _roles(columns: Columns) -> tuple[str, list[str], list[str]]:
    return (
        plain(columns.label or ""),
        list(map(plain, columns.dense)),
        list(map(plain, columns.sparse)),
    )


def trained_scorer(path: Path, place: Place) -> tuple[Scorer, Record]:
    record = read_record(path)
    scorer = Scorer(record.settings, record.columns, place)
    with as_user_error():
        load(path, scorer.model)
    return scorer, record
