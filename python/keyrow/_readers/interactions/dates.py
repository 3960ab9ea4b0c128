"""Reads dates and times of day, as people and programs write them, as seconds since 1970."""

import re
from contextlib import suppress
from datetime import date
from enum import IntEnum

import numpy as np
import numpy.typing as npt
import pyarrow as pa
from pyarrow import compute

from keyrow._base import _core
from keyrow._readers.logs.cells import numbers_of
from keyrow._readers.logs.conventions import Conventions
from keyrow._readers.logs.raw_cells import concatenated

Seconds = npt.NDArray[np.float64]


class Order(IntEnum):
    """Of a date such as 01/02/03."""

    DAY_FIRST = 0
    MONTH_FIRST = 1
    YEAR_FIRST = 2


_CLOCK = (
    r"(?i)^\s*(?P<before>.*?)(?:T?(?P<hour>\d\d?):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-6]\d(?:\.\d+)?))?\s*(?:(?P<half>[ap])\.?m\.?)?\s*(?:Z|UTC|GMT)?\s*"
    r"(?:(?P<sign>[-+])(?P<zone_hour>\d\d)(?::?(?P<zone_minute>\d\d))?)?(?P<after>\s.*)?)?$"
)
_MONTHS = "january february march april may june july august september october november december"
_FILLERS = re.compile(
    r"(?i)\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b|\b(of|at)\b"
)
_DECADES = 20 * 365 * 86400
_RULES = Conventions().rules(_core.Decimal.POINT)


def seconds_in(texts: pa.Array) -> Seconds:
    """A row for each `Order`, with NaN for a cell that is no date in that order."""
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):  # ISO 8601.
            moments = texts.cast(pa.timestamp("us", zone)).cast(pa.int64())
            return np.tile(numbers_of(moments, _RULES, np.nan) / 1e6, (len(Order), 1))
    matches = compute.extract_regex(texts, _CLOCK)
    parts = dict(zip((field.name for field in matches.type), matches.flatten(), strict=True))

    def number(name: str) -> Seconds:
        return numbers_of(parts[name], _RULES, 0)

    def has(name: str, pattern: str) -> npt.NDArray[np.bool_]:
        found = compute.match_substring_regex(parts[name], pattern).cast(pa.int64())
        return np.asarray(numbers_of(found, _RULES, 0) == 1)

    hour = np.where(
        has("half", "."), number("hour") % 12 + 12 * has("half", "[pP]"), number("hour")
    )
    zone_minutes = (60 * number("zone_hour") + number("zone_minute")) * (1 - 2 * has("sign", "-"))
    minutes = 60 * np.where(hour <= 24, hour, np.nan) + number("minute") - zone_minutes
    days = concatenated(parts["before"], parts["after"])
    encoded = days.dictionary_encode()
    distinct = np.array([*map(_days_of, encoded.dictionary.to_pylist()), _days_of("")])
    places = numbers_of(encoded.indices.cast(pa.int64()), _RULES, -1).astype(np.intp)
    return np.asarray(86400 * distinct[places].T + 60 * minutes + number("second"))


def possible_orders(seconds: Seconds) -> list[Order]:
    """The orders in which all cells are dates."""
    return [order for order in Order if not np.isnan(seconds[order]).any()]


def likely_orders(seconds: Seconds) -> list[Order]:
    """Days that are taken for years spread the dates over decades, which rules that order out."""
    orders = possible_orders(seconds)
    if Order.YEAR_FIRST not in orders or len(orders) == 1:
        return orders
    *others, year_first = (np.ptp(seconds[order]) for order in orders)
    if year_first > max(min(others), _DECADES):
        return orders[:-1]
    return orders[-1:] if min(others) > max(year_first, _DECADES) else orders


def _days_of(text: str) -> list[float]:
    """Since 1970, in each `Order`."""
    words = re.findall(r"\d+|[a-z]+", _FILLERS.sub(" ", text[:64]).lower())
    if len(words) == 1 and len(words[0]) == 8:
        words = [words[0][:4], words[0][4:6], words[0][6:]]
    if len(words) != 3:
        return [np.nan] * len(Order)
    a, b, c = words
    if len(a) == 4:
        readings = [(a, b, c)] * 3
    elif a.isalpha():
        readings = [(c, a, b)] * 3
    elif b.isalpha() or "." in text:
        readings = [(c, b, a)] * 3
    else:
        readings = [(c, b, a), (c, a, b), (a, b, c) if len(c) == 2 else ("", "", "")]
    return [_day_number(*reading) for reading in readings]


def _day_number(year: str, month: str, day: str) -> float:
    for number, name in enumerate(_MONTHS.split(), 1):
        if len(month) >= 3 and name.startswith(month):
            month = str(number)
    try:
        century = {2: 2000 if int(year) < 69 else 1900, 4: 0}[len(year)]
        return (date(century + int(year), int(month), int(day)) - date(1970, 1, 1)).days
    except (ValueError, KeyError, OverflowError):
        return np.nan
