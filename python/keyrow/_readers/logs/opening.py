"""From paths, and what the user says about them, to a reader."""

from dataclasses import replace

from keyrow._readers.logs.columns import Columns
from keyrow._readers.logs.files import Files
from keyrow._readers.logs.folders import Paths
from keyrow._readers.logs.hints import Hints
from keyrow._readers.logs.inference import Inference
from keyrow._readers.logs.names import plain
from keyrow._readers.logs.reader import Reader
from keyrow._readers.options import Reading


def open_log(
    paths: Paths,
    reading: Reading,
    earlier: Columns | None = None,
    labelled: bool = True,
    logarithm: bool = True,
) -> Reader:
    """Works out the roles that neither `reading` nor `earlier` gives, from all rows."""
    files = Files(paths, Hints(reading, labelled, earlier))
    inference = Inference(files)
    return Reader(files, inference.columns(), logarithm, inference.leaks())


def open_like(
    paths: Paths, reading: Reading, columns: Columns, labelled: bool = True, logarithm: bool = True
) -> Reader:
    """With these columns and no others. Of `reading`, only what it says about cells applies."""
    reading = replace(reading, label=None, dense=(), sparse=(), bags=(), ignore=())
    files = Files(paths, Hints(reading, labelled, columns))
    conventions = columns.conventions.updated(reading)
    if reading.bag_separator is not None:
        named = dict.fromkeys(map(plain, columns.bags), reading.bag_separator)
        conventions = replace(conventions, list_separators={**conventions.list_separators, **named})
    own = replace(columns, label=columns.label if labelled else None, conventions=conventions)
    return Reader(files, own, logarithm)
