"""`kk.save` and `kk.load`."""

from functools import partial
from typing import Any

import keras
import numpy as np

from keyrow._base import _core
from keyrow._base.processes import SingleProcess
from keyrow._base.public import public
from keyrow._checkpoint.directory import Path, opened
from keyrow._checkpoint.loading import DenseLoad, LoadResult, read_checkpoint
from keyrow._checkpoint.named_tables import NamedTable
from keyrow._checkpoint.saving import write_checkpoint
from keyrow._checkpoint.stored_arrays import ArraySource
from keyrow._checkpoint.table_uses import other_poolings, outputs_files, saved_uses
from keyrow._checkpoint.value_files import ValueFile, read_value
from keyrow._tables.excess_rows import warn_of_excess
from keyrow._tensorflow.keras.combined import joint_optimizer_in
from keyrow._tensorflow.keras.paths import Layers, Paths


@public("keyrow.keras")
def save(
    path: Path,
    model: Layers,
    optimizer: keras.Optimizer | None = None,
    *,
    extra: Any = None,
    incremental: bool = False,
) -> None:
    """Writes a checkpoint that every front end reads, as `kr.save` does and with its guarantees.

    Args:
        model: A model or a layer, or a dict of them by the paths to save them under. With a dict,
            only the tables' part of the optimizer's state is saved.
    """
    paths = Paths.of("save", model)
    tables = _named_tables("save", paths, model, optimizer)
    dense = {name: _array(variable) for name, variable in paths.dense.items()}
    files = [ValueFile("model", dense, ArraySource.of_any), *outputs_files(tables)]
    if optimizer is not None:
        state = None
        if isinstance(model, keras.Layer):
            keyed = [[x.numpy() for x in part.contents()] for part in _keyed_state(optimizer)]
            state = {"variables": list(map(_array, optimizer.variables)), "keyed": keyed}
        contents: dict[str, Any] = {"groups": [], "state": {}, "keras": state}
        files.append(ValueFile("optimizer", contents, ArraySource.of_any))
    files += [] if extra is None else [ValueFile("extra", extra)]
    write_checkpoint(path, tables, files, bool(incremental), SingleProcess())


@public("keyrow.keras")
def load(
    path: Path, model: Layers, optimizer: keras.Optimizer | None = None, *, strict: bool = True
) -> LoadResult:
    """Fills the model, and the optimizer if given, from a checkpoint of any front end, as `kr.load`
    does. With `strict=False`, what matches is loaded and the rest reported."""
    paths = Paths.of("load", model)

    def match_dense(loader: _core.Loader) -> DenseLoad:
        match = DenseLoad(read_value(loader, "extra"))
        bags = [t for t in tables if t.table is not None and t.table.config.features]
        match.missing += other_poolings(loader, saved_uses(loader), bags, bool(strict))
        try:
            _match_weights(read_value(loader, "model") or {}, paths, match)
            if optimizer is not None and isinstance(model, keras.Layer):
                state = (read_value(loader, "optimizer") or {}).get("keras")
                _match_optimizer(state, optimizer, bool(paths.dense), match)
        except (TypeError, KeyError, AttributeError):
            raise ValueError(f"[load] {loader.path_of('')} has files that are not valid") from None
        if strict:
            match.require_all(loader.path_of(""))
        return match

    with opened("load", path, _core.Loader) as loader:
        tables = _named_tables("load", paths, model, optimizer)
        matcher = partial(match_dense, loader)
        result = read_checkpoint(loader, tables, matcher, bool(strict), SingleProcess())
    warn_of_excess(result.excess_rows)
    return result


def _named_tables(
    operation: str, paths: Paths, model: Layers, optimizer: keras.Optimizer | None
) -> list[NamedTable]:
    """Those that train come with their state, if there is an optimizer."""
    if not isinstance(optimizer, keras.Optimizer | None):
        raise TypeError(f"[{operation}] optimizer must be an optimizer, not {optimizer!r}")
    if isinstance(model, keras.Model) and not model.built:
        raise ValueError(f"[{operation}] the model is not built yet. Call it on a batch first")
    if optimizer is not None and not optimizer.built and isinstance(model, keras.Model):
        optimizer.build(model.trainable_variables)
    joint, tables = joint_optimizer_in(optimizer), []
    parts = () if joint is None else joint.table_optimizers()
    for path, layer in paths.layers:
        has_state = any(part.was_built_on(layer.table) for part in parts)
        if joint is not None and not joint.built and layer.anchor.trainable:
            joint.optimizer_of(layer.anchor).take_over([layer.table])
            has_state = True
        tables.append(
            NamedTable.of(layer.table, path, layer.table.optimizer if has_state else None)
        )
    return tables


def _match_weights(saved: dict[str, Any], paths: Paths, match: DenseLoad) -> None:
    for name, variable in paths.dense.items():
        if _fits(variable, saved.get(name)):
            match.steps.append(partial(variable.assign, saved[name]))
        else:
            match.missing.append(name)
    match.unexpected += [name for name in saved if name not in paths.dense]


def _match_optimizer(
    saved: dict[str, Any] | None, optimizer: keras.Optimizer, has_dense: bool, match: DenseLoad
) -> None:
    """Keras's state has no names, so it is loaded whole or not at all."""
    variables, parts = optimizer.variables, _keyed_state(optimizer)
    if (
        saved is None
        or len(saved["keyed"]) != len(parts)
        or len(saved["variables"]) != len(variables)
        or not all(map(_fits, variables, saved["variables"]))
    ):
        match.missing += [f"optimizer:{optimizer.name}"] * (has_dense or saved is not None)
        return
    for variable, array in zip(variables, saved["variables"], strict=True):
        match.steps.append(partial(variable.assign, array))
    for part, contents in zip(parts, saved["keyed"], strict=True):
        match.steps.append(partial(part.set_contents, *contents))


def _keyed_state(optimizer: keras.Optimizer) -> list[Any]:
    joint = joint_optimizer_in(optimizer)
    return (
        [state for part in joint.table_optimizers() for state in part.keyed_state()]
        if joint
        else []
    )


def _fits(variable: keras.Variable, array: object) -> bool:
    return isinstance(array, np.ndarray) and array.shape == tuple(variable.shape)


def _array(variable: keras.Variable) -> np.ndarray[Any, Any]:
    """NumPy has no bfloat16 of its own."""
    return np.asarray(variable.numpy(), np.float32 if variable.dtype == "bfloat16" else None)
