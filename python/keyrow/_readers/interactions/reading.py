"""Reads a whole log of interactions into the engine."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from keyrow._base import _core
from keyrow._base.arrow import cells_of
from keyrow._base.errors import Notice, UserError, as_user_error
from keyrow._base.threads import on_reader_threads
from keyrow._readers.interactions.blocks import PairParser, ParsedPairs
from keyrow._readers.interactions.columns import open_pairs
from keyrow._readers.interactions.dates import Seconds
from keyrow._readers.interactions.ids import INT64, SIDES, STRING, UINT64, common_type
from keyrow._readers.interactions.times import joined_times
from keyrow._readers.logs.columns import positions_in
from keyrow._readers.logs.files import LogFiles
from keyrow._readers.logs.names import format_names, is_time
from keyrow._readers.logs.sources import Source
from keyrow._readers.options import PairColumns, ReadOptions


@dataclass(frozen=True)
class Pairs:
    interactions: _core.Interactions
    texts: _core.PairTexts
    columns: PairColumns
    types: dict[str, str]  # Of the users' and the items' ids.
    has_dates: bool  # Whether the times are dates, and not numbers.
    rows: int
    unused_time: str | None  # A column that is named like a time.
    date_orders: list[int] | None  # As `joined_times` gives them.


def read_pairs(
    source: Source,
    options: ReadOptions,
    given: PairColumns,
    saved: PairColumns,
    notice: Notice,
    earlier_orders: list[int] | None = None,
) -> Pairs:
    """`earlier_orders` are the `date_orders` of the pairs that these will be added to."""
    files, columns = open_pairs(source, options, given, saved)
    names = {role: name for role, name in asdict(columns).items() if name is not None}
    texts, types = _core.PairTexts(), {role: set[str]() for role in SIDES}
    keys = {role: [np.empty(0, np.int64)] for role in SIDES}
    weights, numbers, dates = [np.empty(0, np.float32)], list[Seconds](), list[Seconds]()
    for block in valid_blocks(files, names, options, notice):
        for role, ids in block.ids.items():
            keys[role].append(ids.keys[block.valid])
            if ids.texts is not None:
                texts.add(SIDES[role], ids.keys, cells_of(ids.texts))
            if block.valid.any():
                types[role].add(INT64 if ids.texts is None else STRING)
        if block.weights is not None:
            weights.append(block.weights[block.valid])
        if block.numbers is not None:
            is_number = ~np.isnan(block.numbers)
            numbers.append(block.numbers[block.valid & is_number])
            if block.dates is not None:
                dates.append(block.dates[:, block.valid & ~is_number])

    users, items = (np.concatenate(keys.pop(role)) for role in SIDES)
    if len(users) == 0:
        raise files.user_error("there are no rows")
    times, orders = joined_times(files, columns.time or "", numbers, dates, earlier_orders)
    with as_user_error():
        interactions = _core.Interactions(users, items, np.concatenate(weights), times)
    id_types = {
        role: UINT64 if _is_unsigned(files, names[role]) else common_type(found)
        for role, found in types.items()
    }
    unused = next((n for n in files.first.names if is_time(n) and n not in names.values()), None)
    has_dates = any(part.size for part in dates)
    return Pairs(interactions, texts, columns, id_types, has_dates, len(users), unused, orders)


def valid_blocks(
    files: LogFiles, names: dict[str, str], options: ReadOptions, notice: Notice
) -> Iterator[ParsedPairs]:
    """Raises at the first bad line, unless those are to be skipped."""
    if files.skipped:
        skipped = dict.fromkeys(path.name + "/" * path.is_dir() for path in files.skipped)
        notice(f"Skipped, as not data: {format_names(list(skipped), 40)}")
    parsers = ((file, PairParser(file, names, options)) for file in files)
    count, first = 0, None
    for block in on_reader_threads(
        partial(parser.parse, block)
        for file, parser in parsers
        for block in file.blocks(parser.positions)
    ):
        count, first = count + block.bad_lines, first or block.first_problem
        if first and not options.skip_bad_lines:
            raise UserError(f"{first}. Correct it, or skip such lines with --skip-bad-lines.")
        yield block
    if count:
        notice(f"Skipped {count:,} bad line{'s' * (count > 1)}. The first: {first}.")


def _is_unsigned(files: LogFiles, name: str) -> bool:
    """A uint64 that int64 cannot hold is read as text."""
    typed = ((getattr(file, "types", None), positions_in(file, [name])[0]) for file in files)
    return all(types and types[position] == pa.uint64() for types, position in typed)
