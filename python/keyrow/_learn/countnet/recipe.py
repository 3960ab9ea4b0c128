"""Between a run's settings and the engine's recipe, which the size of the data chooses."""

from dataclasses import replace
from typing import Any

from keyrow._base import _core
from keyrow._learn.countnet.history import history_of
from keyrow._learn.training_data import TrainingData
from keyrow._readers.logs.columns import Columns
from keyrow._runs.record import Record
from keyrow._runs.settings import Settings
from keyrow._runs.table_configs import table_names

# The parts of a recipe that have flags, and so are kept in the settings. The record has the others.
_NUMBERS = ("epochs", "batch_size", "dim", "lr", "dense_lr")
_SHAPE = ("hidden", "buckets", "pairs")
_OTHERS = ("in_memory", "weight_lr", "input_dropout", "vector_dropout", "averaging")
_COUNTING_ROWS = 4096


def column_names(columns: Columns) -> _core.ColumnNames:
    return _core.ColumnNames(table_names(columns.dense), table_names(columns.sparse))


def chosen(
    settings: Settings, flags: dict[str, Any], data: TrainingData, parent: Record | None
) -> tuple[Settings, dict[str, Any]]:
    """The settings of a new run with what the flags leave open filled in, and its recipe. A warm
    start keeps the shape of its `parent`, and what was set by flags there."""
    given = {name for name in _NUMBERS if name in flags}
    if parent is not None:
        given |= {"dim", "epochs"} | set(_NUMBERS) - set(parent.recipe["chosen"])
    overrides = _core.RecipeOverrides()
    for name in given:
        setattr(overrides, name, getattr(settings, name))
    _set_optimizers(overrides, settings)
    names = column_names(data.columns)
    recipe = _core.choose_recipe(names, len(data.train), _count_ids(data), overrides)
    kept = {name: getattr(recipe, name) for name in (*_SHAPE, *_OTHERS)}
    if parent is not None:  # Its counts hold earlier rows, which epochs in memory would drop.
        kept |= {name: parent.recipe[name] for name in _SHAPE} | {"in_memory": False}
    kept["chosen"] = [name for name in _NUMBERS if getattr(overrides, name) is None]
    kept |= history_of(data, parent)
    return replace(settings, **{name: getattr(recipe, name) for name in _NUMBERS}), kept


def recipe_of(settings: Settings, kept: dict[str, Any]) -> _core.Recipe:
    recipe = _core.Recipe()
    for name in _NUMBERS:
        setattr(recipe, name, getattr(settings, name))
    for name in (*_SHAPE, *_OTHERS):
        setattr(recipe, name, kept[name])
    _set_optimizers(recipe, settings)
    return recipe


def schedule_of(settings: Settings) -> _core.RateSchedule:
    return _core.RateSchedule(
        settings.warmup_steps, settings.decay_start, settings.decay_steps, settings.decay_power
    )


def options_of(record: Record) -> _core.CountNetOptions:
    settings = record.settings
    options = _core.CountNetOptions(
        column_names(record.columns), recipe_of(settings, record.recipe)
    )
    options.objective = _core.Objective["REGRESSION" if record.columns.is_regression else "BINARY"]
    options.schedule = schedule_of(settings)
    options.dtype = _core.RowType[settings.row_dtype.name]
    options.eviction = _core.Eviction[settings.eviction.name]
    for name in ("seed", "min_count", "max_rows", "ttl_steps"):
        setattr(options, name, getattr(settings, name))
    return options


def _set_optimizers(target: _core.Recipe | _core.RecipeOverrides, settings: Settings) -> None:
    target.optimizer = _core.VectorOptimizer[settings.optimizer.name]
    target.dense_optimizer = _core.DenseOptimizer[settings.dense_optimizer.name]


def _count_ids(data: TrainingData) -> int:
    """The training rows' ids, counted only as far as it decides whether they fit in memory. 0
    stands for one in each cell."""
    ids = 0
    if data.columns.bags and len(data.train) <= _core.MAX_HELD_ROWS:
        for batch in data.train.batches(_COUNTING_ROWS):
            if (ids := ids + len(batch.keys)) > _core.MAX_HELD_CELLS:
                break
    return ids
