"""Saves and loads tables in Keyrow's checkpoint format."""

import json
import os
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import tensorflow as tf

from keyrow._base import _core
from keyrow._base.arguments import count
from keyrow._base.escaping import shortened
from keyrow._base.processes import Processes, SingleProcess
from keyrow._base.public import public
from keyrow._checkpoint.directory import Path, opened
from keyrow._checkpoint.loading import DenseLoad, read_checkpoint
from keyrow._checkpoint.named_tables import NamedTable
from keyrow._checkpoint.saving import write_checkpoint
from keyrow._checkpoint.value_files import ValueFile, read_value
from keyrow._tensorflow.recsdk.table import EmbeddingTable

# The times of the last lookups are a checkpoint of their own, in this folder of the tables', so
# that other front ends find no table too many. Under this key, `extra` lists the tables that have
# times there.
_TIMES = "lookup_times"


@public("keyrow.tf")
class EmbeddingTableSaver:
    """Keeps tables with their counts and optimizer state in the directory
    `save_path/global_step`, or in `save_path` itself if `global_step` is None. `kr.load` reads it
    too. Among several workers all make each call, and the directory must be shared by all."""

    def __init__(self, emb_tables: Iterable[EmbeddingTable]) -> None:
        is_list = isinstance(emb_tables, Iterable)
        self.emb_tables = list(dict.fromkeys(emb_tables)) if is_list else []
        if not self.emb_tables or not all(isinstance(t, EmbeddingTable) for t in self.emb_tables):
            raise ValueError(
                "[save] emb_tables must be a list of one or more tables, such as "
                "get_existing_tables()"
            )
        shard = self.emb_tables[0]._shard
        self._processes: Processes = SingleProcess() if shard is None else shard.group

    def save(self, sess: Any, save_path: Path, global_step: Any = None) -> str:
        """Removes the keys that are colder than `max_cold_secs`, and replaces the checkpoint.
        Whenever this fails, the old or the new one is there whole. Returns its directory.

        Args:
            sess: Evaluates a `global_step` that is a tensor. Eagerly it is None.
        """
        processes, tables = self._processes, self.emb_tables
        with processes.collective():
            path = _directory("save", sess, save_path, global_step)
            if processes.rank == 0:
                _check_nothing_is_lost(path, tables)
            processes.all_gather(_described("save", path, tables), None)
        for table in tables:
            if table._lookup_times is not None and table._settings.max_cold_secs is not None:
                table._lookup_times.note_new_rows()
                table._lookup_times.erase_older_than(table._settings.max_cold_secs)
        files = []
        if times := _times_of(tables):
            files = [ValueFile("extra", {_TIMES: [named.name for named in times]})]
            with processes.collective():
                write_checkpoint(os.path.join(path, _TIMES), times, [], False, processes)
        with processes.collective():
            write_checkpoint(path, [_named(table, "") for table in tables], files, False, processes)
        return path

    def load(self, sess: Any, save_path: Path, global_step: Any = None) -> None:
        """Leaves each table with what was saved under its name, by any number of workers and any
        front end. All files are verified first. An `AdamWOptimizer` goes on from the saved state,
        even one that is made later."""
        processes, tables = self._processes, self.emb_tables
        with processes.collective():
            path = _directory("load", sess, save_path, global_step)
            what = _described("load", path, tables)
            with opened("load", path, _core.Loader) as loader:
                records = json.loads(loader.manifest())["tables"]
                named = [_matched(table, records, path) for table in tables]
                if not (times := _saved_times(loader, tables)):
                    self._read(loader, named, what)
                else:
                    with opened("load", os.path.join(path, _TIMES), _core.Loader) as of_times:
                        of_times.verify_all()
                        self._read(loader, named, what)
                        with processes.collective():
                            self._read(of_times, times, what)
        loaded = {entry.name for entry in times}
        for table in tables:
            if table._times is not None and table._lookup_times is not None:
                if table.name not in loaded:
                    table._times.erase(table._times.keys())
                table._lookup_times.note_new_rows()

    def _read(self, loader: _core.Loader, tables: Sequence[NamedTable], what: str) -> None:
        read_checkpoint(loader, tables, DenseLoad, False, self._processes, what)


def _directory(operation: str, session: Any, save_path: Path, global_step: Any) -> str:
    if session is not None and not hasattr(session, "run"):
        raise TypeError(
            f"[{operation}] the first argument is the session or None, not a "
            f"{type(session).__name__}"
        )
    if not (path := os.fsdecode(save_path)):
        raise ValueError(f"[{operation}] save_path is empty")
    if global_step is None:
        return path
    if tf.is_tensor(global_step):
        global_step = global_step.numpy() if session is None else session.run(global_step)
    return os.path.join(path, str(count(operation, "global_step", global_step)))


def _described(operation: str, path: str, tables: Sequence[EmbeddingTable]) -> str:
    names = ", ".join(f"'{table.name}'" for table in tables)
    return f"a {operation} of {names} at '{os.path.basename(path)}'"


def _named(table: EmbeddingTable, module: str) -> NamedTable:
    return NamedTable.of(table, module, table.optimizer, table._shard is not None)


def _times_of(tables: Sequence[EmbeddingTable]) -> list[NamedTable]:
    return [
        NamedTable.of(table._times, "", None, table._shard is not None)
        for table in tables
        if table._times is not None
    ]


def _saved_times(loader: _core.Loader, tables: Sequence[EmbeddingTable]) -> list[NamedTable]:
    if not (times := _times_of(tables)):
        return []
    extra = read_value(loader, "extra")
    saved = extra.get(_TIMES) if isinstance(extra, dict) else None
    return [entry for entry in times if isinstance(saved, list) and entry.name in saved]


def _check_nothing_is_lost(path: str, tables: Sequence[EmbeddingTable]) -> None:
    """Two savers may be given one path and step, each for its own tables."""
    saved: set[str] = set()
    # Where nothing can be read, nothing can be lost.
    with suppress(OSError, ValueError), opened("save", path, _core.Loader) as loader:
        saved = {record["name"] for record in json.loads(loader.manifest())["tables"]}
    if lost := saved - {table.name for table in tables}:
        raise ValueError(
            f"[save] {path} holds table '{shortened(min(lost))}', which this save would delete. "
            "Give all tables to one saver, or choose another path"
        )


def _matched(table: EmbeddingTable, records: list[Any], path: str) -> NamedTable:
    """Under the module that it was saved in, and with an optimizer to hold its saved state."""
    found = [record for record in records if record["name"] == table.name]
    if len(found) != 1:
        names = shortened(", ".join(repr(record["name"]) for record in records), 200)
        raise ValueError(
            f"[load] {path} has {len(found) or 'no'} tables named '{shortened(table.name)}'. Its "
            f"tables are {names}"
        )
    rule = (found[0]["optimizer"] or {}).get("rule")
    if rule == "adam":
        table.start_state("adamw")
    elif rule not in (None, "sgd"):
        warnings.warn(
            f"[load] table '{shortened(table.name)}' was saved with the state of {rule}, which "
            "AdamWOptimizer cannot use; only its rows are loaded",
            stacklevel=2,
        )
    return _named(table, found[0]["module"])
