"""How runs of format 1 read their logs. The keys in their tables depend on it.

Besides what is here, they split every column of ids at `|`, read no list in brackets, and take a
number with an exponent for text.
"""

import codecs
from collections.abc import Mapping
from itertools import product
from typing import Any

import pyarrow as pa

from keyrow._readers.logs.cells import is_list, lists_of
from keyrow._readers.logs.conventions import Conventions

DECODING_ERRORS = "keyrow.latin"

_IN_ANY_CASE = ("null", "nan", "n/a", "#n/a", "<na>")
_SPELLINGS = {
    "".join(letters)
    for spelling in _IN_ANY_CASE
    for letters in product(*zip(spelling, spelling.upper(), strict=True))
}
CONVENTIONS = Conventions(version=1, missing=("NA", "None", "\\N", *sorted(_SPELLINGS)))


def conventions_in(saved: Mapping[str, Any]) -> Conventions:
    """The conventions saved with a run or a converted log. If none were, those of format 1."""
    return Conventions(**saved["conventions"]) if "conventions" in saved else CONVENTIONS


def as_text(column: pa.Array) -> pa.Array:
    """Parquet's numbers and lists were read through text, with `|` between a list's items."""
    from pyarrow import compute

    if is_list(column):
        offsets, items = lists_of(column, "")
        lists = pa.LargeListArray.from_arrays(offsets, as_text(items).fill_null(b""))
        return compute.binary_join(lists, pa.scalar(b"|", pa.large_binary()))
    if pa.types.is_floating(column.type):
        fits = compute.less(compute.abs(column), 2.0**63)
        is_whole = compute.and_(compute.equal(compute.floor(column), column), fits)
        whole = compute.if_else(is_whole, column, None).cast(pa.int64(), safe=False)
        column = compute.coalesce(whole.cast(pa.string()), column.cast(pa.string()))
    elif pa.types.is_integer(column.type):
        column = column.cast(pa.string())
    return column.cast(pa.large_binary())


def has_bars(column: pa.Array) -> bool:
    from pyarrow import compute

    return bool(compute.match_substring(column, "|").true_count)


def _as_latin(error: UnicodeError) -> tuple[str, int]:
    """A byte that is not UTF-8 is Latin-1, in Windows' form."""
    if not isinstance(error, UnicodeDecodeError):
        raise error
    byte = error.object[error.start : error.start + 1]
    return byte.decode("cp1252", "ignore") or byte.decode("latin-1"), error.start + 1


codecs.register_error(DECODING_ERRORS, _as_latin)
