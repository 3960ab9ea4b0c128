"""Opens the click logs that a command names, and tells the user how they were read."""

from collections.abc import Iterable
from dataclasses import replace

from keyrow._base.errors import Notice, UserError
from keyrow._base.escaping import shortened
from keyrow._readers.logs.columns import Columns, positions_by_name
from keyrow._readers.logs.names import format_names, normalized
from keyrow._readers.logs.opening import open_log, open_with_known_columns
from keyrow._readers.logs.reader import LogReader
from keyrow._readers.logs.sources import Source
from keyrow._readers.options import ReadOptions


def open_with_roles(
    source: Source, read_options: ReadOptions, earlier: Columns | None, notice: Notice
) -> LogReader:
    """Infers the columns' roles, except those that an `earlier` run fixed. Validates no line."""
    reader = open_log(source, read_options, earlier)
    _report_skipped_files(reader, notice)
    notice(str(reader.columns))
    weight = earlier and earlier.conventions.weight
    if weight and reader.columns.conventions.weight is None:
        notice(f"The run was weighted by {shortened(weight)}, but these rows count equally.")
    return reader


def open_with_columns(
    source: Source,
    read_options: ReadOptions,
    columns: Columns,
    notice: Notice,
    labelled: bool = True,
    logarithm: bool = True,
) -> LogReader:
    reader = open_with_known_columns(source, read_options, columns, labelled, logarithm)
    _report_skipped_files(reader, notice)
    return reader


def report_weights(reader: LogReader, saved: Columns, notice: Notice) -> None:
    """Says how the rows of a test are weighted."""
    if (weight := reader.columns.conventions.weight) is not None:
        notice(f"The test rows are weighted by {shortened(weight)}.")
    elif (weight := saved.conventions.weight) is not None:
        notice(f"The test rows have no column {shortened(weight)}, so they count equally.")


def validated(reader: LogReader, notice: Notice, checks_ids: bool = False) -> LogReader:
    """Validates every line. Reports the skipped ones, and raises if a column leaks the label.
    The reader keeps the rows that fit its buffer, so that they are parsed only once."""
    reader.summarise(checks_ids, keeps_rows=True)
    if skipped := reader.validator.skipped:
        notice(
            f"Skipped {skipped:,} bad line{'s' * (skipped > 1)}. The first: "
            f"{reader.validator.first_skipped}."
        )
    for leak in reader.leaks:
        raise UserError(leak)
    return reader


def with_label(columns: Columns, label: str | None) -> Columns:
    """`columns` with another label. The old label's threshold and classes do not carry over."""
    if label is None or normalized(label) == normalized(columns.label or ""):
        return columns
    return replace(columns, label=label, conventions=columns.conventions.for_another_label())


def matches_saved_options(reader: LogReader, read_options: ReadOptions, saved: Columns) -> bool:
    """Whether `read_options` only repeats the `saved` roles and conventions of a run."""
    places = positions_by_name(reader.files.first)

    def positions(names: Iterable[str]) -> set[int]:
        return {position for name in names for position in places.get(normalized(name), [-1])}

    roles = (
        (filter(None, [read_options.label]), [saved.label or ""]),
        (read_options.dense, saved.number_sources()),
        (read_options.sparse, saved.sparse),
        (read_options.bags, saved.bags),
    )
    now, then = reader.columns.conventions, saved.conventions
    return (
        all(positions(named) <= positions(saved_names) for named, saved_names in roles)
        and positions(read_options.ignore).isdisjoint(positions(saved.used()))
        and (now.missing, now.threshold) == (then.missing, then.threshold)
        and now.classes[1:] == then.classes[1:]
        and normalized(now.weight or "") == normalized(then.weight or "")
        and all(now.list_separator(name) == then.list_separator(name) for name in saved.bags)
    )


def _report_skipped_files(reader: LogReader, notice: Notice) -> None:
    if skipped := reader.files.skipped:
        names = [path.name + "/" * path.is_dir() for path in skipped]
        notice(f"Skipped, as not data: {format_names(list(dict.fromkeys(names)), 40)}")
