"""How runs of format 1 read their logs. The keys in their tables depend on it.

Besides what is here, they split every column of ids at `|`, read no list in brackets, and take a
number with an exponent for text.
"""

import codecs
from collections.abc import Mapping
from itertools import product
from typing import Any

import pyarrow as pa

from keyrow._base import _core
from keyrow._base.arrow import text_array, typed_cells_of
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
    if pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type):
        return column
    return text_array(*_core.text_of_v1(typed_cells_of(column)))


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
