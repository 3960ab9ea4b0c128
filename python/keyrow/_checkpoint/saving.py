"""The steps of a save, on one process or on several."""

from collections.abc import Sequence
from contextlib import ExitStack

from keyrow._base import _core
from keyrow._base.processes import Processes
from keyrow._checkpoint.directory import Path, opened
from keyrow._checkpoint.named_tables import NamedTable, for_engine
from keyrow._checkpoint.value_files import ValueFile


def write_checkpoint(
    path: Path,
    tables: Sequence[NamedTable],
    files: Sequence[ValueFile],
    incremental: bool,
    processes: Processes,
) -> None:
    """Call it inside `processes.collective()`. Each rank writes its own rows. Rank 0 also writes
    `files`, and then the manifest that names them all."""
    roles, entries = {file.role for file in files}, for_engine(tables)
    what = f"a save {'with' if 'optimizer' in roles else 'without'} an optimizer"
    is_first = processes.rank == 0
    with ExitStack() as stack:
        if is_first:
            saver = stack.enter_context(opened("save", path, _core.Saver, processes.size))
            processes.all_gather(what, saver.id())
        else:
            joining = processes.all_gather(what, None)[0], processes.rank, processes.size
            saver = stack.enter_context(opened("save", path, _core.Saver, *joining))
        if incremental and is_first:
            saver.begin_increment(entries, roles)
        extensible = saver.can_extend(entries) if incremental else [False] * len(entries)
        agreed = list(map(all, zip(*processes.all_gather(what, extensible), strict=True)))
        for file in files if is_first else ():
            file.write(saver)
        saver.write_tables(entries, agreed)
        parts = processes.all_gather(what, None if is_first else saver.hand_over())
        if is_first:
            for part in parts[1:]:
                saver.merge(part)
            saver.commit()
        processes.all_gather(what, None, last=True)
