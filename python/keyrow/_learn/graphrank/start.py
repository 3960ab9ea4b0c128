"""Sets a retrieval run up: afresh, from its own checkpoint, or from another model."""

from contextlib import ExitStack
from dataclasses import asdict, replace

from keyrow._base import _core
from keyrow._base.errors import Notice, UserError, as_user_error
from keyrow._base.escaping import shortened
from keyrow._learn.graphrank.learner import GraphRankLearner
from keyrow._learn.graphrank.model import GraphRankModel
from keyrow._learn.graphrank.recipe import DEFAULT_K, Recipe
from keyrow._learn.graphrank.trainer import RetrievalTrainer
from keyrow._learn.inherited_settings import resumed_settings
from keyrow._readers.interactions.ids import common_type
from keyrow._readers.interactions.reading import Pairs, read_pairs
from keyrow._readers.logs.sources import paths_of
from keyrow._readers.options import PairColumns
from keyrow._runs.directory import RunDirectory
from keyrow._runs.record import Progress
from keyrow._runs.settings import Job, ModelName, Settings

_GROWTH_TO_TUNE = 2  # A model tunes itself again once it has so many times the pairs.


def start(
    job: Job, stack: ExitStack, notice: Notice, parent: GraphRankModel | None = None
) -> RetrievalTrainer:
    """The run's directory stays locked until `stack` closes. `parent` takes the place of
    `job.init_from`, and stays as it is."""
    run = None if job.out is None else stack.enter_context(RunDirectory.claimed(job.out))
    checkpoint = None if run is None else run.checkpoint_to_resume(job.resume)
    resumed = None if checkpoint is None else GraphRankModel.load(checkpoint)
    if job.init_from is not None:
        parent = GraphRankModel.load_finished(job.init_from)
    earlier = resumed or parent
    settings = _settings(job, resumed, parent)
    saved = PairColumns() if earlier is None else earlier.recipe.columns
    orders = None if parent is None else parent.recipe.date_orders
    pairs = read_pairs(job.data, job.read_options, job.pair_columns, saved, notice, orders)
    notice(_described(pairs.columns))
    known = _core.Interactions() if parent is None else parent.native.interactions()
    train, test = _split(job, settings, pairs, known, notice)
    notice(f"{len(train):,} training pairs of {train.user_count:,} users; {len(test):,} to test.")

    every = known.merged(train) if parent else train
    identity = {"train_rows": len(every), "checksum": every.checksum() >> 1}
    if resumed is not None and resumed.record.data != identity:
        raise UserError(
            f"--resume: the run in {job.out} was trained on other rows. Name the same ones, and "
            "the same --init-from; or go on with new data by --init-from and a new --out."
        )
    k = job.k or (DEFAULT_K if earlier is None else earlier.recipe.k)
    recipe = Recipe(pairs.columns, pairs.types, pairs.has_dates, k, len(every), pairs.date_orders)
    is_warm = False
    if parent is not None:
        recipe = _joined(job, parent.recipe, recipe)
        is_alike = all(
            getattr(settings, name) == getattr(parent.record.settings, name)
            for name in ("dim", "seed")
            if resumed is not None or name in job.flags
        )
        is_warm = is_alike and len(every) < _GROWTH_TO_TUNE * parent.recipe.tuned_pairs

    if parent is not None and is_warm:
        settings = replace(settings, dim=parent.record.settings.dim)
        recipe = replace(recipe, tuned_pairs=parent.recipe.tuned_pairs)
        model = GraphRankModel(recipe.record(settings, identity, Progress()))
        model.native, texts = parent.native.copy(), pairs.texts
        notice("Going on from the earlier model, with its weights.")
    else:
        if resumed is None and "dim" not in job.flags:
            settings = replace(settings, dim=_core.choose_dim(every))
        progress = Progress() if resumed is None else resumed.record.progress
        progress = replace(progress, has_learnt_held_out=False, loss_sum=0, loss_rows=0)
        model, train, texts = (
            GraphRankModel(recipe.record(settings, identity, progress)),
            every,
            pairs.texts,
        )
        if parent is not None:
            texts = parent.native.texts()
            texts.update(pairs.texts)
            notice("The model tunes itself again, on the earlier pairs and these.")
        if resumed is not None:
            model.native = resumed.native
            notice(f"Resuming after epoch {progress.epoch:,}.")
    if job.resume and resumed is None:
        notice(f"There is no checkpoint in {job.out} yet, so this is the first step.")
    with as_user_error():
        learner = GraphRankLearner(model, train, texts, is_warm)
    if run is not None:
        run.start(model.record, paths_of(job.data), paths_of(job.test))
    return RetrievalTrainer(learner, test, not paths_of(job.test), run, job.save_every)


def _settings(job: Job, resumed: GraphRankModel | None, parent: GraphRankModel | None) -> Settings:
    if resumed is not None:
        settings = resumed_settings(job, resumed.record)
        if 0 < settings.epochs < resumed.record.progress.epoch:
            raise UserError(f"--epochs: the run in {job.out} has had more than {settings.epochs}")
    else:
        seed = Settings.seed if parent is None else parent.record.settings.seed
        settings = Settings(ModelName.GRAPHRANK, epochs=0, seed=seed).updated(job.flags)
    if settings.dim > _core.MAX_RETRIEVAL_DIM:
        raise UserError(f"--dim: {settings.dim} must be at most {_core.MAX_RETRIEVAL_DIM}")
    if settings.no_test and paths_of(job.test):
        raise UserError("--test: this run has --no-test; leave one of the two out")
    return settings


def _split(
    job: Job, settings: Settings, pairs: Pairs, known: _core.Interactions, notice: Notice
) -> tuple[_core.Interactions, _core.Interactions]:
    if paths_of(job.test):
        ids = PairColumns(pairs.columns.user, pairs.columns.item)
        test = read_pairs(job.test, job.read_options, PairColumns(), ids, notice)
        return pairs.interactions, test.interactions
    if settings.no_test:
        return pairs.interactions, _core.Interactions()
    if pairs.columns.time is None and pairs.unused_time is not None:
        notice(f"To test on each user's last fifth, add --time {shortened(pairs.unused_time)}.")
    return pairs.interactions.split(settings.seed, known)


def _joined(job: Job, old: Recipe, new: Recipe) -> Recipe:
    if old.columns.time and old.has_dates != new.has_dates:
        kinds = ["numbers", "dates"]
        raise UserError(
            f"{job.data_name}: its times are {kinds[new.has_dates]}, and the model's are "
            f"{kinds[old.has_dates]}, so they cannot be put in order"
        )
    types = {role: common_type({kind, new.types[role]}) for role, kind in old.types.items()}
    return replace(new, types=types)


def _described(columns: PairColumns) -> str:
    named = ((role.capitalize(), name) for role, name in asdict(columns).items() if name)
    return "\n".join(f"{role}s: {shortened(name)}" for role, name in named)
