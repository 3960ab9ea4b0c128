"""The two public calls."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from keyrow import _core
from keyrow._checkpoint.model import Match, ModelView
from keyrow._checkpoint.optimizer import OptimizerView
from keyrow._checkpoint.tensor_files import Outgoing, read_file
from keyrow._devices import with_torchs_spare_memory
from keyrow._eager import eager

Path = str | os.PathLike[str]
_Access = TypeVar("_Access", _core.Saver, _core.Loader)
_claims: set[tuple[int, str]] = set()  # Threads, and the directories that they have open.


@dataclass(frozen=True)
class LoadResult:
    """`missing` names what the model has and did not get, and `unexpected` what the checkpoint has
    and the model does not. Names of optimizer state start with `optimizer:`."""

    extra: Any
    missing: list[str]
    unexpected: list[str]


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
            loaded from, the checkpoint at `path`. Without such a one, all are written.
    """
    view = ModelView("save", model)
    ranks = view.ranks
    with ranks.call(), ExitStack() as stack:
        optimizers = OptimizerView("save", optimizer, view)
        files = [Outgoing("model", view.dense())]
        if optimizer is not None:
            files.append(Outgoing("optimizer", optimizers.contents()))
        if extra is not None:
            files.append(Outgoing("extra", extra))
        _core.synchronize()
        what = "a save " + ("without" if optimizer is None else "with") + " an optimizer"
        if ranks.rank == 0:
            saver = stack.enter_context(_opened("save", path, _core.Saver, ranks.size))
            ranks.share(what, saver.id())
        else:
            place = ranks.share(what, None)[0], ranks.rank, ranks.size
            saver = stack.enter_context(_opened("save", path, _core.Saver, *place))
        entries = optimizers.entries()
        extensible = saver.can_extend(entries) if incremental else [False] * len(entries)
        agreed = list(map(all, zip(*ranks.share(what, extensible), strict=True)))
        for file in files if ranks.rank == 0 else ():
            file.write(saver)
        saver.write_tables(entries, agreed)
        parts = ranks.share(what, saver.hand_over() if ranks.rank > 0 else None)
        if ranks.rank == 0:
            for part in parts[1:]:
                saver.merge(part)
            saver.commit()
        ranks.share(what, None, last=True)


@eager
@with_torchs_spare_memory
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
    view = ModelView("load", model)
    ranks = view.ranks
    with ranks.call(), _opened("load", path, _core.Loader) as loader:
        optimizers = OptimizerView("load", optimizer, view)
        tables = Match(*loader.match(optimizers.entries(), bool(strict)))
        dense = _match_dense(loader, view, optimizers if optimizer is not None else None, strict)
        extra = read_file(loader, "extra")
        loader.verify_tables()
        what = "a load " + ("without" if optimizer is None else "with") + " an optimizer"
        if len(set(ranks.share(what, loader.id()))) > 1:
            raise ValueError(f"[load] the ranks see different checkpoints at {os.fsdecode(path)}")
        try:
            for table, seed in zip(view.paths, loader.apply(), strict=True):
                table._note_seed(seed)
            for step in dense.steps:
                step()
            ranks.share(what, None, last=True)
        except BaseException:
            loader.abandon()
            raise
    return LoadResult(extra, tables.missing + dense.missing, tables.unexpected + dense.unexpected)


def read_extra(path: Path) -> Any:
    with _opened("load", path, _core.Loader) as loader:
        return read_file(loader, "extra")


def _match_dense(
    loader: _core.Loader, view: ModelView, optimizers: OptimizerView | None, strict: bool
) -> Match:
    match, where = Match(), loader.path_of("")
    weights = read_file(loader, "model", lazily=True)
    state = None if optimizers is None else read_file(loader, "optimizer", lazily=True)
    try:
        if (misfits := view.match(weights or {}, match)) and strict:
            raise ValueError(misfits[0])
        if optimizers is not None:
            optimizers.match(state, strict, match)
    except ValueError as error:
        raise ValueError(f"[load] {where}: {error}") from None
    except (TypeError, KeyError, AttributeError) as error:
        raise ValueError(f"[load] {where} has files that are not valid: {error!r}") from None
    if strict and (match.missing or match.unexpected):
        lacks = f" it lacks {_some(match.missing)};" if match.missing else ""
        has = f" it also has {_some(match.unexpected)};" if match.unexpected else ""
        raise ValueError(
            f"[load] {where} is of another model:{lacks}{has} without strict, what "
            "matches is loaded"
        )
    return match


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5} more" if names[5:] else "")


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
