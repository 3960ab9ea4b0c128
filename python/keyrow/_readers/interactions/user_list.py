"""Reads the users that `keyrow recommend` is asked about."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import numpy.typing as npt
import pyarrow as pa
from pyarrow import compute

from keyrow._base.arrow import numbers_array
from keyrow._base.errors import Notice, UserError
from keyrow._readers.interactions.columns import column_for, open_files
from keyrow._readers.interactions.reading import valid_blocks
from keyrow._readers.logs.files import LogFiles
from keyrow._readers.logs.names import format_names, normalized, position_in
from keyrow._readers.logs.raw_cells import as_text
from keyrow._readers.options import ReadOptions

_ONLY_COLUMN_NAMES = ("id", "ids", "users", "user_ids")


def read_users(
    path: Path, options: ReadOptions, given: str | None, saved: str, notice: Notice
) -> tuple[npt.NDArray[np.int64], pa.Array]:
    """The keys and the ids, each once, in the order of the file. That is a table with a column of
    users, or has one id on each line."""
    files, name = _open_list(path, options, given, saved)
    keys, ids = [np.empty(0, np.int64)], list[pa.Array]()
    for block in valid_blocks(files, {"user": name}, options, notice):
        users, rows = block.ids["user"], numbers_array(np.flatnonzero(block.valid))
        keys.append(users.keys[block.valid])
        if users.texts is None:
            ids.append(numbers_array(keys[-1]))
        else:
            ids.append(compute.ascii_trim_whitespace(users.texts.take(rows)))
    if len(every := np.concatenate(keys)) == 0:
        raise files.user_error("there are no users")
    if len({part.type for part in ids}) > 1:
        ids = list(map(as_text, ids))
    firsts = np.sort(np.unique(every, return_index=True)[1])
    return every[firsts], pa.concat_arrays(ids).take(numbers_array(firsts))


def _open_list(
    path: Path, options: ReadOptions, given: str | None, saved: str
) -> tuple[LogFiles, str]:
    if given is not None:
        return open_files([path], options, [given]), given
    files = open_files([path], options, [saved])
    if files.first.separator == " " and options.separator is None and len(files.first.names) > 1:
        with_spaces = position_in(saved) is None and column_for("user", files.first, saved)
        if not with_spaces:  # They are inside the ids.
            options = replace(options, separator=",")
            files = open_files([path], options, [saved])
    file = files.first
    if len(file.names) == 1:
        is_header = file.separator is None or normalized(file.names[0]) in _ONLY_COLUMN_NAMES
        if is_header or column_for("user", file, saved):
            return files, file.names[0]
        return open_files([path], options, ["column1"]), "column1"
    if name := column_for("user", file, saved):
        return files, name
    raise UserError(
        f"{path}: it is not clear which column holds the users. It has "
        f"{format_names(file.names, 45)}. Name it with --user"
    )
