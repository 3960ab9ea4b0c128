"""`kr.save` and `kr.load`."""

import json
import os
from contextlib import suppress
from typing import Any

import torch

from keyrow._base import _core
from keyrow._base.escaping import shortened
from keyrow._base.public import public
from keyrow._checkpoint.directory import Path, opened
from keyrow._checkpoint.loading import DenseLoad, LoadResult, read_checkpoint, some_of
from keyrow._checkpoint.saving import write_checkpoint
from keyrow._checkpoint.value_files import ValueFile, read_value
from keyrow._tables.excess_rows import warn_of_excess
from keyrow._torch.checkpoint.model import ModelView
from keyrow._torch.checkpoint.optimizer import OptimizerView
from keyrow._torch.checkpoint.tensors import read_later, read_tensor, source_of
from keyrow._torch.devices import with_torchs_spare_memory
from keyrow._torch.eager import eager


@public("keyrow")
@eager
@with_torchs_spare_memory
def save(
    path: Path,
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer | None = None,
    *,
    extra: Any = None,
    incremental: bool = False,
) -> None:
    """Writes a checkpoint into the directory `path`, in place of any that is there. Whenever this
    fails, or the machine does, the old or the new one is there whole. With sharded tables, all
    ranks call it, and rank 0's dense state and `extra` are saved.

    Args:
        extra: Numbers, text, tensors and arrays, in lists, tuples and dicts.
        incremental: Write only the rows that have changed or gone since the model was saved to, or
            loaded from, the checkpoint at `path`. Without such a one, or if it is damaged or due
            for compaction, all are written. Its `extra` stays unless another is given. Leaving
            out a table or an optimizer that it holds is a `ValueError`.
    """
    view = ModelView("save", model)
    with view.processes.collective():
        optimizers = OptimizerView("save", optimizer, view)
        outputs = {name: module._output_records() for name, module in view.pooling_modules.items()}
        values = {
            "model": view.dense(),
            "optimizer": None if optimizer is None else optimizers.contents(),
            "extra": extra,
            "outputs": outputs or None,
        }
        files = [ValueFile(role, v, source_of) for role, v in values.items() if v is not None]
        _core.synchronize()
        if view.processes.rank == 0 and incremental and optimizer is not None:
            _check_dense_state_stays(path, optimizers.parameters_left_out())
        write_checkpoint(path, optimizers.named_tables(), files, incremental, view.processes)


@public("keyrow")
@eager
def load(
    path: Path,
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer | None = None,
    *,
    strict: bool = True,
) -> LoadResult:
    """Fills the model, and the optimizer if given, from the checkpoint in the directory `path`.

    Every file that is needed is verified first, and one that is damaged or does not fit leaves the
    model as it was. With `strict=False`, what matches is loaded and the rest reported.
    """
    result = load_without_warning(path, model, optimizer, bool(strict))
    warn_of_excess(result.excess_rows)
    return result


@with_torchs_spare_memory
def load_without_warning(
    path: Path, model: torch.nn.Module, optimizer: torch.optim.Optimizer | None, strict: bool
) -> LoadResult:
    view = ModelView("load", model)
    with view.processes.collective(), opened("load", path, _core.Loader) as loader:
        optimizers = OptimizerView("load", optimizer, view)
        return read_checkpoint(
            loader,
            optimizers.named_tables(),
            lambda: _match_dense(loader, view, None if optimizer is None else optimizers, strict),
            strict,
            view.processes,
            f"a load {'without' if optimizer is None else 'with'} an optimizer",
        )


def _check_dense_state_stays(path: Path, left_out: set[str]) -> None:
    """Refuses an increment that would drop the saved state of the parameters that its optimizer
    lacks. The engine checks the same for the tables."""
    lost: list[str] = []
    if left_out:
        # Where nothing can be read, nothing can be lost.
        with suppress(OSError, ValueError), opened("save", path, _core.Loader) as loader:
            if saved := read_value(loader, "optimizer", read_later):
                lost = [name for name in saved["state"] if name in left_out]
    if lost:
        raise ValueError(
            f"[save] {os.fsdecode(path)} holds the optimizer's state of {some_of(lost)}, which "
            "this increment would delete; pass all optimizers in a kr.optim.Combined, or make a "
            "full save to drop it"
        )


def _output_differences(loader: _core.Loader, view: ModelView, saved: Any) -> dict[str, str]:
    """By module, how its order or pooling differs from the saved one. A model's checkpoint that
    has no `saved` outputs still lists its tables in order."""
    orders: dict[str, list[str]] = {}
    if saved is None and "model" in (manifest := json.loads(loader.manifest()))["files"]:
        for table in manifest["tables"]:
            orders.setdefault(table["module"], []).append(table["name"])
    differences = {
        path: module._order_difference(orders.get(path, []))
        if saved is None
        else module._output_difference(saved.get(path, []))
        for path, module in view.pooling_modules.items()
    }
    return {path: text for path, text in differences.items() if text is not None}


def _match_dense(
    loader: _core.Loader, view: ModelView, optimizers: OptimizerView | None, strict: bool
) -> DenseLoad:
    match, where = DenseLoad(), loader.path_of("")
    weights = read_value(loader, "model", read_later)
    state = None if optimizers is None else read_value(loader, "optimizer", read_later)
    outputs = read_value(loader, "outputs")
    try:
        for path, difference in _output_differences(loader, view, outputs).items():
            if strict:
                raise ValueError(
                    f"in {shortened(path) or 'the model'}, {difference}, so its outputs would "
                    "differ. Give it the saved order and pooling, or pass strict=False"
                )
            match.missing.append(f"outputs:{path}")
        if (misfits := view.match(weights or {}, match)) and strict:
            raise ValueError(misfits[0])
        if optimizers is not None:
            optimizers.match(state, strict, match)
    except ValueError as error:
        raise ValueError(f"[load] {where}: {error}") from None
    except (TypeError, KeyError, AttributeError) as error:
        cause = shortened(repr(error), 200)
        raise ValueError(f"[load] {where} has files that are not valid: {cause}") from None
    if strict:
        match.require_all(where)
    match.extra = read_value(loader, "extra", read_tensor)
    return match
