"""Detects columns of dates and times, which tell a model nothing about later rows."""

import re
import time
from itertools import islice

from keyrow._readers.logs import names
from keyrow._readers.logs.roles.column_survey import ColumnSurvey

_YEAR, _MONTH, _DAY = r"(?:19|20)\d\d", r"(?:0?[1-9]|1[0-2])", r"(?:0?[1-9]|[12]\d|3[01])"
_PADDED_MONTH, _PADDED_DAY = r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_ENGLISH_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_ANY_MONTH = r"(?:de )?[^\W\d_]{3,10}\.?(?: de)?"
_CLOCK = r"\d\d?:[0-5]\d:[0-5]\d"
_DATES = (
    rf"{_YEAR}(?P<a>[-/._ ]) ?{_MONTH}(?P=a) ?{_DAY}\.?",
    rf"{_DAY}(?P<b>[-/. ]) ?{_DAY}(?P=b) ?{_YEAR}",
    rf"{_DAY}/{_DAY}/\d\d|\d\d/{_MONTH}/{_DAY}",
    rf"{_PADDED_DAY}(?P<c>[-.]){_PADDED_DAY}(?P=c)\d\d|\d\d-{_PADDED_MONTH}-{_PADDED_DAY}",
    rf"{_YEAR} ?[年년] ?{_MONTH} ?[月월] ?{_DAY} ?[日일]?.*",
    rf"{_DAY}(?:st|nd|rd|th|er|\.)?[-/ ]?{_ANY_MONTH}[-/ ,]+{_YEAR}",
    rf"{_DAY}[-/ ]?{_ENGLISH_MONTH}[-/ ]?\d\d(?:\d\d)?",
    rf"{_ENGLISH_MONTH}[-/ ]+{_DAY}(?:st|nd|rd|th)?(?:[-/ ,]+(?:{_YEAR}|\d\d))?",
    rf"{_YEAR}[-/ ]{_ENGLISH_MONTH}[-/ ]{_DAY}",
    rf"{_YEAR}{_PADDED_MONTH}{_PADDED_DAY}(?=[T _-]\d)|{_YEAR}-W\d\d(?:-\d)?",
    rf"{_CLOCK}(?:[.,]\d+)?",
)
# After a weekday or a bracket, and before a time of day or a zone.
# It is compiled when first used, which takes longer than reading a small log.
_DATE = rf"(?i)\[?(?:[^\W\d_]{{2,10}}\.?,? )?(?:{'|'.join(_DATES)})(?:[-T ,:_+Z\]].*)?"
_DIGITS = re.compile(rf"{_YEAR}{_PADDED_MONTH}{_PADDED_DAY}(?:\d\d){{0,3}}(?:\.0)?")
_DIGIT = re.compile(r"\d")
_FIRST_SECOND, _LAST_SECOND = 0.6e9, 2.2e9  # In 1989 and in 2039.
_SECONDS_AHEAD = 3e7  # A year.
_MAX_DATE_LENGTH = 64
_MAX_EXAMPLES = 200


def has_text_dates(column: ColumnSurvey) -> bool:
    """Whether the cells are dates such as 2024-03-01 10:00, 1. März 2024 or Mar 1, 2024."""
    examples = list(islice(column.examples, _MAX_EXAMPLES))
    texts = list(filter(_DIGIT.search, examples))
    others = (
        text for text in texts if len(text) > _MAX_DATE_LENGTH or not re.fullmatch(_DATE, text)
    )
    allowed = len(texts) // 10
    return 2 * len(texts) >= len(examples) > 0 and len(list(islice(others, allowed + 1))) <= allowed


def has_numeric_dates(column: ColumnSurvey) -> bool:
    """Whether the numbers are dates: 20240301, Unix time in any unit, or a spreadsheet's days."""
    numbers, is_named = column.profile.numbers, names.is_time(column.name)
    if all(map(_DIGITS.fullmatch, column.examples)) and (is_named or len(column.examples) > 2):
        return True
    usual = numbers.min if numbers.min > 0 else column.profile.median  # 0 may stand for "never".
    if is_named and numbers.max < 3 * usual:  # Durations spread more widely.
        words = names.words_of(column.name)
        is_date = not {"date", "datetime", "timestamp", "at"}.isdisjoint(words)
        return usual >= 1e7 or (is_date and 30e3 < numbers.min <= numbers.max < 60e3)
    last = _LAST_SECOND if numbers.ascends else time.time() + _SECONDS_AHEAD
    is_epoch = any(
        _FIRST_SECOND * scale <= numbers.min and numbers.max < last * scale
        for scale in (1, 1e3, 1e6, 1e9)
    )
    is_varied = column.profile.distinct > numbers.count / 2 and not names.is_number(column.name)
    return is_epoch and numbers.count > 20 and (numbers.ascends or is_varied)
