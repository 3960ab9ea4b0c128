"""A rank's slice of a block, in a pass that the ranks make together."""

from collections.abc import Sequence

import numpy as np

from keyrow._base.errors import UserError
from keyrow._base.processes import shard_bounds
from keyrow._readers.logs.formats.log_file import Block, LogFile
from keyrow._readers.logs.rows import Array
from keyrow._readers.ranks import Arrays, Ranks


def local_rows(block: Block, ranks: Ranks) -> range:
    return range(*shard_bounds(len(block.lines), ranks.size)[ranks.rank : ranks.rank + 2])


def local_slice(block: Block, ranks: Ranks) -> Block:
    rows = local_rows(block, ranks)
    return block if ranks.size == 1 else block.only(np.arange(rows.start, rows.stop))


def gather_slices(
    ranks: Ranks, file: LogFile, block: Block, arrays: Sequence[Array]
) -> list[Arrays]:
    """What each rank has made of its slice of the block."""
    place = np.array([block.offset, block.first_line, len(block.lines), len(block.broken)])
    parts = ranks.all_gather_arrays("a block of a log", [place, *arrays])
    if any(not np.array_equal(part[0], place) for part in parts):
        raise UserError(f"{file.path}: differs between the ranks; give them all the same files")
    return [part[1:] for part in parts]
