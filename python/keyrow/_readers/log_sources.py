"""Opens the click logs that a command names, and tells the user how they were read."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from keyrow._base.errors import Notice, UserError
from keyrow._readers.logs.columns import Columns, places_by_name
from keyrow._readers.logs.names import listed, plain
from keyrow._readers.logs.opening import open_like, open_log
from keyrow._readers.logs.reader import Reader
from keyrow._readers.options import Reading


def open_with_roles(
    paths: list[Path], reading: Reading, earlier: Columns | None, notice: Notice
) -> Reader:
    """Columns that a run had `earlier` keep their roles. No line is checked yet."""
    reader = open_log(paths, reading, earlier)
    _tell_skipped_files(reader, notice)
    notice(str(reader.columns))
    return reader


def open_with_columns(
    paths: list[Path],
    reading: Reading,
    columns: Columns,
    notice: Notice,
    labelled: bool = True,
    logarithm: bool = True,
) -> Reader:
    reader = open_like(paths, reading, columns, labelled, logarithm)
    _tell_skipped_files(reader, notice)
    return reader


def checked(reader: Reader, notice: Notice, checks_ids: bool = False) -> Reader:
    """After a pass over all lines."""
    reader.summarise(checks_ids)
    if skipped := reader.checker.skipped:
        notice(
            f"Skipped {skipped:,} bad line{'s' * (skipped > 1)}. The first: "
            f"{reader.checker.first_skipped}."
        )
    for leak in reader.leaks:
        raise UserError(leak)
    return reader


def with_label(columns: Columns, label: str | None) -> Columns:
    """A threshold belongs to the label that it was given for."""
    if label is None or plain(label) == plain(columns.label or ""):
        return columns
    return replace(columns, label=label, conventions=replace(columns.conventions, threshold=None))


def is_read_alike(reader: Reader, reading: Reading, saved: Columns) -> bool:
    """Whether the flags only repeat what a run was trained with."""
    places = places_by_name(reader.files.first)

    def positions(names: Iterable[str]) -> set[int]:
        return {position for name in names for position in places.get(plain(name), [-1])}

    roles = (
        (filter(None, [reading.label]), [saved.label or ""]),
        (reading.dense, saved.number_sources()),
        (reading.sparse, saved.sparse),
        (reading.bags, saved.bags),
    )
    now, then = reader.columns.conventions, saved.conventions
    return (
        all(positions(named) <= positions(own) for named, own in roles)
        and positions(reading.ignore).isdisjoint(positions(saved.used()))
        and (now.missing, now.threshold) == (then.missing, then.threshold)
        and all(now.list_separator(name) == then.list_separator(name) for name in saved.bags)
    )


def _tell_skipped_files(reader: Reader, notice: Notice) -> None:
    if skipped := reader.files.skipped:
        names = [path.name + "/" * path.is_dir() for path in skipped]
        notice(f"Skipped, as not data: {listed(list(dict.fromkeys(names)), 40)}")
