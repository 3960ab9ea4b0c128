"""The steps of a load, on one process or on several: match, verify, and only then apply."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from keyrow._base import _core
from keyrow._base.escaping import shortened
from keyrow._base.processes import Processes
from keyrow._base.public import public
from keyrow._checkpoint.directory import Path, opened
from keyrow._checkpoint.named_tables import NamedTable, for_engine
from keyrow._checkpoint.value_files import read_value


@public("keyrow")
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


@dataclass
class DenseLoad:
    """What a front end has found in the files other than the tables', and the calls that apply
    it. Nothing has changed yet."""

    extra: Any = None
    missing: list[str] = field(default_factory=list)
    unexpected: list[str] = field(default_factory=list)
    steps: list[Callable[[], object]] = field(default_factory=list)

    def require_all(self, where: object) -> None:
        """The check of a strict load."""
        if self.missing or self.unexpected:
            lacks = f" it lacks {some_of(self.missing)};" if self.missing else ""
            has = f" it also has {some_of(self.unexpected)};" if self.unexpected else ""
            raise ValueError(
                f"[load] {where} is of another model:{lacks}{has} without strict, what "
                "matches is loaded"
            )


def some_of(names: list[str]) -> str:
    shown = ", ".join(f"'{shortened(str(name), 100)}'" for name in names[:5])
    return shown + (f" and {len(names) - 5} more" if names[5:] else "")


def read_checkpoint(
    loader: _core.Loader,
    tables: Sequence[NamedTable],
    match_dense: Callable[[], DenseLoad],
    strict: bool,
    processes: Processes,
    what: str = "a load",
) -> LoadResult:
    """Call it inside `processes.collective()`. All ranks must give the same `what`."""
    missing, unexpected = loader.match(for_engine(tables), strict)
    dense = match_dense()
    loader.verify_tables()
    if len(set(processes.all_gather(what, loader.id()))) > 1:
        raise ValueError(
            f"[load] the ranks see different checkpoints at {os.fsdecode(loader.path_of(''))}"
        )
    try:
        seeds = list(zip(tables, loader.apply(), strict=True))
        for named, seed in seeds:
            if named.table is not None:
                named.table._note_seed(seed)
        for step in dense.steps:
            step()
        excess = _excess_rows([named for named, seed in seeds if seed is not None], processes, what)
    except BaseException:
        loader.abandon()
        raise
    return LoadResult(dense.extra, missing + dense.missing, unexpected + dense.unexpected, excess)


def read_extra(path: Path) -> Any:
    with opened("load", path, _core.Loader) as loader:
        return read_value(loader, "extra")


def _excess_rows(tables: Sequence[NamedTable], processes: Processes, what: str) -> dict[str, int]:
    """Over all ranks. This is the load's last exchange."""
    local = [_core.rows_over_limit(named.native) for named in tables]
    by_table = zip(*processes.all_gather(what, local, last=True), strict=True)
    return {
        named.path: total
        for named, rows in zip(tables, by_table, strict=True)
        if (total := sum(rows) if named.is_sharded else rows[0])
    }
