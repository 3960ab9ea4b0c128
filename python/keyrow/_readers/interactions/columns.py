"""Finds the columns of the users and the items."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import astuple, replace

from keyrow._base.errors import UserError
from keyrow._base.escaping import shortened
from keyrow._readers.logs.columns import positions_by_name, positions_in
from keyrow._readers.logs.files import LogFiles
from keyrow._readers.logs.formats.log_file import LogFile
from keyrow._readers.logs.hints import Hints
from keyrow._readers.logs.names import format_names, normalized, words_of
from keyrow._readers.logs.sources import Source
from keyrow._readers.options import PairColumns, ReadOptions

# For each role, the words for it and then those for its kinds.
_WORDS = {
    "user": (
        "user|uid",
        "account|buyer|client|customer|listener|member|player|profile|reader|reviewer|shopper|"
        "subscriber|viewer|visitor",
    ),
    "item": (
        "item|iid",
        "album|anime|article|artist|asin|book|business|content|course|doc|document|film|game|isbn|"
        "listing|movie|place|poi|post|product|recipe|sku|song|stockcode|track|venue|video",
    ),
}
_USUAL_NAMES = tuple(role + end for role in _WORDS for end in ("", "_id", "id"))


def open_files(source: Source, options: ReadOptions, names: Iterable[str | None]) -> LogFiles:
    """The names help to find the header and the separator."""
    known = (*filter(None, names), *_USUAL_NAMES)
    return LogFiles(source, Hints(replace(options, sparse=known, weight=None)))


def open_pairs(
    source: Source, options: ReadOptions, given: PairColumns, saved: PairColumns
) -> tuple[LogFiles, PairColumns]:
    """A role that is not `given` takes an earlier run's column. If there is none of that name, the
    user's and the item's are found by their usual names."""
    files = open_files(source, options, astuple(given))
    try:
        return files, _columns_in(files.first, given, saved)
    except UserError:
        if saved == PairColumns():
            raise
    # Only their names can say that a file of text has no header.
    files = open_files(source, options, [*astuple(given), *astuple(saved)])
    return files, _columns_in(files.first, given, saved)


def column_for(role: str, file: LogFile, saved: str | None) -> str | None:
    """The column of the users or of the items. Raises if several are equally likely."""
    if saved is not None and normalized(saved) in positions_by_name(file):
        return saved
    # An id comes before a name, and the role's own word before that of a kind.
    for ending in ("(id|idx|key|no|number|code)", "", "(name|title)"):
        for words in _WORDS[role]:
            if found := _matching(file.names, f"({words}){ending}"):
                if len(found) > 1:
                    raise UserError(
                        f"{file.path}: any of {format_names(found)} could hold the {role}s. Name "
                        f"one with --{role}"
                    )
                return found[0]
    return None


def _matching(names: Sequence[str], pattern: str) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, "".join(words_of(name[:40])))]


def _columns_in(file: LogFile, given: PairColumns, saved: PairColumns) -> PairColumns:
    user = given.user or column_for("user", file, saved.user)
    item = given.item or column_for("item", file, saved.item)
    if lacking := [role for role, name in (("user", user), ("item", item)) if name is None]:
        raise UserError(
            f"{file.path}: it is not clear which column holds the "
            f"{' and which the '.join(f'{role}s' for role in lacking)}. It has "
            f"{format_names(file.names, 45)}. Name {'them' if lacking[1:] else 'it'} with "
            f"{' and '.join(f'--{role}' for role in lacking)}"
        )
    names = [user, item, given.time or saved.time, given.weight or saved.weight]
    positions = [positions_in(file, [name])[0] if name else None for name in names]
    for position in positions:
        if position is not None and positions.count(position) > 1:
            name = shortened(file.names[position])
            raise UserError(f"{file.path}: the column '{name}' cannot have two roles")
    return PairColumns(*(None if at is None else file.names[at] for at in positions))
