"""Opens a log: from paths or a table, and options, to a reader."""

from dataclasses import replace

import pyarrow as pa

from keyrow._readers.logs.columns import Columns
from keyrow._readers.logs.files import LogFiles
from keyrow._readers.logs.folders import Paths
from keyrow._readers.logs.hints import Hints
from keyrow._readers.logs.labels import with_classes
from keyrow._readers.logs.names import normalized
from keyrow._readers.logs.reader import LogReader
from keyrow._readers.logs.roles.inference import Inference
from keyrow._readers.logs.sources import worded_for
from keyrow._readers.options import ReadOptions


def open_log(
    source: Paths | pa.Table,
    read_options: ReadOptions,
    earlier: Columns | None = None,
    labelled: bool = True,
    logarithm: bool = True,
) -> LogReader:
    """Infers, from all rows, the roles that neither `read_options` nor `earlier` gives."""
    with worded_for(source):
        if earlier is not None:
            earlier.conventions.check_task(read_options)
        files = LogFiles(source, Hints(read_options, labelled, earlier))
        inference = Inference(files)
        return LogReader(files, inference.columns(), logarithm, inference.leaks())


def open_with_known_columns(
    source: Paths | pa.Table,
    read_options: ReadOptions,
    columns: Columns,
    labelled: bool = True,
    logarithm: bool = True,
) -> LogReader:
    """Reads exactly these columns. Of `read_options`, all but the roles apply. The columns' weights
    are read only along with labels, and if the log has them."""
    with worded_for(source):
        columns.conventions.check_task(read_options)
        read_options = replace(read_options, label=None, dense=(), sparse=(), bags=(), ignore=())
        files = LogFiles(source, Hints(read_options, labelled, columns))
        conventions = columns.conventions.updated(read_options)
        if read_options.bag_separator is not None:
            named = dict.fromkeys(map(normalized, columns.bags), read_options.bag_separator)
            conventions = replace(
                conventions, list_separators={**conventions.list_separators, **named}
            )
        weight = files.weight_position() if labelled else None
        conventions = replace(
            conventions, weight=None if weight is None else files.first.names[weight]
        )
        if labelled and columns.label is not None:
            conventions = with_classes(conventions, read_options.positive, files, columns.label)
        updated = replace(
            columns, label=columns.label if labelled else None, conventions=conventions
        )
        return LogReader(files, updated, logarithm)
