"""The two public calls."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

from keyrow._base import _core
from keyrow._base.escaping import shortened
from keyrow._checkpoint.array_files import Outgoing, read_file
from keyrow._tables.excess_rows import warn_of_excess
from keyrow._torch.checkpoint.model import Match, ModelView
from keyrow._torch.checkpoint.optimizer import OptimizerView
from keyrow._torch.devices import with_torchs_spare_memory
from keyrow._torch.eager import eager
from keyrow._torch.table import Table

Path = str | os.PathLike[str]
_Access = TypeVar("_Access", _core.Saver, _core.Loader)
_claims: set[tuple[int, str]] = set()  # Threads, and the directories that they have open.


@dataclass(frozen=True)
class LoadResult:
    """`missing` names what the model has and did not get, and `unexpected` what the checkpoint has
    and the model does not. Names of optimizer state start with `optimizer:`, and those of modules
    whose features are ordered or pooled differently with `outputs:`. `excess_rows` has, by table,
    the rows beyond its `max_rows`, which its next step evicts."""

    extra: Any
    missing: list[str]
    unexpected: list[str]
    excess_rows: dict[str, int] = field(default_factory=dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"excess_rows": {}} | state)  # The first release's pickles lack it.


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
    communicator = view.communicator
    with communicator.collective(), ExitStack() as stack:
        optimizers = OptimizerView("save", optimizer, view)
        files = [Outgoing("model", view.dense())]
        if optimizer is not None:
            files.append(Outgoing("optimizer", optimizers.contents()))
        if extra is not None:
            files.append(Outgoing("extra", extra))
        if outputs := {path: own._output_records() for path, own in view.pooling_modules.items()}:
            files.append(Outgoing("outputs", outputs))
        _core.synchronize()
        what = "a save " + ("without" if optimizer is None else "with") + " an optimizer"
        if communicator.rank == 0:
            if incremental and optimizer is not None:
                _check_dense_state_stays(path, optimizers.parameters_left_out())
            saver = stack.enter_context(_opened("save", path, _core.Saver, communicator.size))
            communicator.all_gather(what, saver.id())
        else:
            place = communicator.all_gather(what, None)[0], communicator.rank, communicator.size
            saver = stack.enter_context(_opened("save", path, _core.Saver, *place))
        entries = optimizers.entries()
        if incremental and communicator.rank == 0:
            saver.begin_increment(entries, {file.role for file in files})
        extensible = saver.can_extend(entries) if incremental else [False] * len(entries)
        agreed = list(map(all, zip(*communicator.all_gather(what, extensible), strict=True)))
        for file in files if communicator.rank == 0 else ():
            file.write(saver)
        saver.write_tables(entries, agreed)
        parts = communicator.all_gather(what, saver.hand_over() if communicator.rank > 0 else None)
        if communicator.rank == 0:
            for part in parts[1:]:
                saver.merge(part)
            saver.commit()
        communicator.all_gather(what, None, last=True)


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
    result = load_without_warning(path, model, optimizer, strict)
    warn_of_excess(result.excess_rows)
    return result


@with_torchs_spare_memory
def load_without_warning(
    path: Path, model: torch.nn.Module, optimizer: torch.optim.Optimizer | None, strict: bool
) -> LoadResult:
    view = ModelView("load", model)
    communicator = view.communicator
    with communicator.collective(), _opened("load", path, _core.Loader) as loader:
        optimizers = OptimizerView("load", optimizer, view)
        tables = Match(*loader.match(optimizers.entries(), bool(strict)))
        dense = _match_dense(loader, view, optimizers if optimizer is not None else None, strict)
        extra = read_file(loader, "extra")
        loader.verify_tables()
        what = "a load " + ("without" if optimizer is None else "with") + " an optimizer"
        if len(set(communicator.all_gather(what, loader.id()))) > 1:
            raise ValueError(f"[load] the ranks see different checkpoints at {os.fsdecode(path)}")
        try:
            seeds = dict(zip(view.paths, loader.apply(), strict=True))
            for table, seed in seeds.items():
                table._note_seed(seed)
            for step in dense.steps:
                step()
            loaded = [table for table, seed in seeds.items() if seed is not None]
            excess = _excess_rows(view, loaded, what)
        except BaseException:
            loader.abandon()
            raise
    missing, unexpected = tables.missing + dense.missing, tables.unexpected + dense.unexpected
    return LoadResult(extra, missing, unexpected, excess)


def read_extra(path: Path) -> Any:
    with _opened("load", path, _core.Loader) as loader:
        return read_file(loader, "extra")


def _check_dense_state_stays(path: Path, left_out: set[str]) -> None:
    """For an increment whose optimizer lacks these parameters. The engine checks the tables."""
    lost: list[str] = []
    if left_out:
        # Where nothing can be read, nothing can be lost.
        with suppress(OSError, ValueError), _opened("save", path, _core.Loader) as loader:
            if saved := read_file(loader, "optimizer", lazily=True):
                lost = [name for name in saved["state"] if name in left_out]
    if lost:
        raise ValueError(
            f"[save] {os.fsdecode(path)} holds the optimizer's state of {_some(lost)}, which this "
            "increment would delete; pass all optimizers in a kr.optim.Combined, or make a full "
            "save to drop it"
        )


def _excess_rows(view: ModelView, tables: list[Table], what: str) -> dict[str, int]:
    """Over all ranks. This is the load's last collective call."""
    local = [_core.rows_over_limit(table._native) for table in tables]
    by_table = zip(*view.communicator.all_gather(what, local, last=True), strict=True)
    return {
        f"{view.paths[table]}.{table.name}" if view.paths[table] else table.name: total
        for table, rows in zip(tables, by_table, strict=True)
        if (total := rows[0] if table._shard is None else sum(rows))
    }


def _output_differences(loader: _core.Loader, view: ModelView, saved: Any) -> dict[str, str]:
    """By module. Without `saved` outputs, a model's checkpoint still lists its tables in order."""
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
) -> Match:
    match, where = Match(), loader.path_of("")
    weights = read_file(loader, "model", lazily=True)
    state = None if optimizers is None else read_file(loader, "optimizer", lazily=True)
    outputs = read_file(loader, "outputs")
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
    if strict and (match.missing or match.unexpected):
        lacks = f" it lacks {_some(match.missing)};" if match.missing else ""
        has = f" it also has {_some(match.unexpected)};" if match.unexpected else ""
        raise ValueError(
            f"[load] {where} is of another model:{lacks}{has} without strict, what "
            "matches is loaded"
        )
    return match


def _some(names: list[str]) -> str:
    shown = ", ".join(f"'{shortened(str(name), 100)}'" for name in names[:5])
    return shown + (f" and {len(names) - 5} more" if names[5:] else "")


@contextmanager
def _opened(operation: str, path: Path, kind: type[_Access], *more: Any) -> Iterator[_Access]:
    """Holds the directory's lock."""
    claim = threading.get_ident(), os.path.realpath(text := _checked(operation, path))
    if claim in _claims:
        raise RuntimeError(
            f"[{operation}] {text} is in the middle of a save or load on this thread. "
            "From a signal "
            "handler, set a flag, and save between two steps"
        )
    try:
        _claims.add(claim)
        while True:
            with suppress(InterruptedError):  # Handlers get their turn while it waits for the lock.
                access = kind(text, *more)
                break
        with closing(access):
            yield access
    finally:
        _claims.discard(claim)


def _checked(operation: str, path: Path) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(
            f"[{operation}] the first argument is the path, not a {type(path).__name__}"
        )
    if "\0" in (text := os.fsdecode(path)) or not text:
        raise ValueError(f"[{operation}] {text!r} is not a path")
    return text
