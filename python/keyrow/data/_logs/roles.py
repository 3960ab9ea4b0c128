"""One column's role, from its name and from what all its cells are like."""

import re
from dataclasses import dataclass
from enum import Enum

import numpy as np

from keyrow.data._logs import names
from keyrow.data._logs.block import Declared
from keyrow.data._logs.cells import numbers_in
from keyrow.data._logs.dates import has_counted_dates, has_written_dates
from keyrow.data._logs.lists import Split, has_nested_lists, may_be_grouped, splits_of
from keyrow.data._logs.survey import ColumnSurvey

_FEW_BAD_CELLS = 0.02  # So many are bad lines, and no reason to take numbers for ids.
_MANY_VALUES = 20
_FLOAT_LIMIT = 1e38  # Some programs write the largest float for "infinite".
_CURRENCY = re.compile(r"(?:US|R)?\$|[€£¥￥₹₩₽₺元円]")
_WITH_UNIT = re.compile(
    r"[-+]?\d[\d.,]{0,30} ?[^\W\d_][^\d]{0,11}|(?:[A-Z]{3} ?|[<>~≈≤≥]=? ?)[-+]?\d[\d.,]{0,30}"
)
_VERSION = re.compile(r"\d+(\.\d+){2,}.*|\d+\.\d+[-_ ]?[a-z]+\d+", re.IGNORECASE)


class Kind(Enum):
    NUMBERS = "numbers"
    IDS = "ids"
    BAGS = "bags"
    LEFT_OUT = "left out"


@dataclass(frozen=True)
class Role:
    kind: Kind
    why: str = ""  # It is left out.
    separator: str | None = None  # Between a list's items.
    width: int | None = None  # Of a list of numbers.
    is_guess: bool = False  # Of whole numbers under a name that says nothing.


class DoubtError(Exception):
    """The cells support no role. `cell` shows why, and `rest` follows its place in a message."""

    def __init__(self, cell: str | None, rest: str) -> None:
        self.cell, self.rest = cell, rest


def left_out(why: str) -> Role:
    return Role(Kind.LEFT_OUT, why)


def named_role(column: ColumnSurvey, kind: Kind, bag_separator: str | None) -> Role:
    """The details of a role that the user has named."""
    if column.lengths:
        if kind is Kind.NUMBERS:
            return _vector(column.lengths, None, None)
        return Role(Kind.BAGS, separator=_bag_separator(column, bag_separator))
    if kind is Kind.BAGS:
        return Role(kind, separator=_bag_separator(column, bag_separator))
    if column.profile.words == 0:
        return Role(kind)
    if kind is Kind.NUMBERS:
        for split in splits_of(column.words):
            is_numbers = not np.isnan(numbers_in(list(split.items))).any()
            is_most = column.profile.words > column.profile.numbers.count
            if is_numbers and is_most and split.separator in "|^;, " and split.others:
                return _vector(split.lengths, split.separator, None)
        return Role(kind)
    # Ids, unless they are plainly lists with the usual bar.
    split = Split(list(column.examples), bag_separator or "|")
    has_it = any(split.separator in text for text in column.examples)
    if has_it and split.others and not split.is_compound and (split.varies or split.overlap > 0):
        return Role(Kind.BAGS, separator=split.separator)
    return Role(kind)


def inferred_role(
    column: ColumnSurvey, bag_separator: str | None, file_separator: str | None
) -> Role:
    profile, name = column.profile, column.name
    if column.lengths:
        if column.has_floats and (len(column.lengths) == 1 or column.items.fractions):
            return _vector(column.lengths, None, None)
        return Role(Kind.BAGS, separator=_bag_separator(column, bag_separator))
    if profile.cells == profile.marks and (profile.distinct < 2 or not names.is_id(name)):
        return left_out("empty")
    if names.is_row_name(name) and _is_unique(column):
        return left_out("names the row")
    if column.declared in (Declared.IDS, Declared.NUMBERS):
        kind = Kind.BAGS if column.declared is Declared.IDS else Kind.NUMBERS
        return named_role(column, kind, bag_separator or " ")
    if has_written_dates(column):
        return left_out("timestamp")
    if has_nested_lists(column.examples):
        return left_out("nested")
    if role := _list_role(column, bag_separator, file_separator):
        return role
    if all(text.lower() in ("true", "false") for text in column.values):
        return Role(Kind.NUMBERS)
    if column.declared is Declared.ID or (names.is_id(name) and column.declared is None):
        return Role(Kind.IDS)
    if profile.words > _FEW_BAD_CELLS * (profile.cells - profile.marks):
        _refuse_spoilt_numbers(column)
        return Role(Kind.IDS)
    return _number_role(column)


def _is_unique(column: ColumnSurvey) -> bool:
    counts = column.examples.values()
    return len(counts) >= max(0.99 * sum(counts), 5)


def _vector(lengths: set[int], separator: str | None, cell: str | None) -> Role:
    if len(lengths) > 1:
        raise DoubtError(
            cell,
            f"holds lists of {min(lengths)} to {max(lengths)} numbers, but a model needs one "
            "length. Pad the lists, or name the column with --bags or --ignore.",
        )
    return Role(Kind.NUMBERS, separator=separator, width=max(lengths))


def _bag_separator(column: ColumnSurvey, given: str | None) -> str:
    splits = [] if given else splits_of(column.examples)
    usual = [split for split in splits if split.separator in "\x02|^;, "]
    return given or next((s.separator for s in [*filter(Split.is_convincing, splits), *usual]), "|")


def _list_role(column: ColumnSurvey, given: str | None, file_separator: str | None) -> Role | None:
    profile = column.profile
    are_numbers = profile.words <= _FEW_BAD_CELLS * profile.cells
    for split in splits_of(column.values, given):
        if are_numbers and split.separator in ", " and split.separator != given:
            if _are_bags_that_read_as_numbers(column, split, file_separator):
                return Role(Kind.BAGS, separator=split.separator)
        elif are_numbers and _is_measured(column) and not names.is_list(column.name):
            return None
        elif split.is_convincing() or (split.separator == given and split.others):
            if split.has_fractions and (not split.varies or len(split.items) > 100):
                return _vector(split.lengths, split.separator, None)
            return Role(Kind.BAGS, separator=split.separator)
    return None


def _are_bags_that_read_as_numbers(
    column: ColumnSurvey, split: Split, file_separator: str | None
) -> bool:
    """Cells such as 12,7 or 120,455,310."""
    if not split.others or may_be_grouped(split) or names.is_number(column.name):
        return False
    if len(split.others) >= 100 or names.is_list(column.name):
        return True
    shared = len(split.firsts & split.others) / len(split.items)
    if shared < 0.8 or len(split.lists) < _MANY_VALUES or file_separator == ";":
        return False
    raise DoubtError(
        next(text for text in column.examples if split.separator in text),
        "is a number, or a list of ids? Name the column with --dense or --bags.",
    )


def _is_measured(column: ColumnSurvey) -> bool:
    """Whether its numbers are plainly amounts."""
    profile = column.profile
    joined = "\0".join(column.examples)
    is_money = "%" in joined or bool(_CURRENCY.search(joined))
    return (
        profile.fractions > 0.1 * profile.numbers.count
        or (is_money and profile.words < profile.numbers.count)
        or names.is_number(column.name)
        or column.declared is Declared.NUMBER
    )


def _crowds_near_zero(column: ColumnSurvey) -> bool:
    """As counts do, with a long tail. Ids are few, or spread out."""
    profile = column.profile
    is_skewed = profile.numbers.min <= 1 and profile.median <= profile.numbers.max / 10
    return profile.distinct > _MANY_VALUES and is_skewed and profile.median < 2**31


def _refuse_spoilt_numbers(column: ColumnSurvey) -> None:
    """As ids, amounts would lose their order without a word."""
    profile, words = column.profile, column.words
    is_varied = profile.distinct > _MANY_VALUES
    with_units = list(filter(_WITH_UNIT.fullmatch, words))
    if is_varied and with_units and len(with_units) > 0.9 * len(column.examples):
        has_fractions = sum(bool(re.search(r"\d[.,]\d", text)) for text in with_units)
        if has_fractions > len(with_units) / 10 or names.is_number(column.name):
            raise DoubtError(
                with_units[0],
                "is a number with a unit. Remove the units, or name the column with --sparse or "
                "--ignore.",
            )
    numbers = len(column.values) - len(words)
    if numbers <= len(words) or (words and all(map(_VERSION.fullmatch, words))):
        return
    has_order = _is_measured(column) or (_crowds_near_zero(column) and len(words) <= 3)
    if has_order and not profile.padded and (is_varied or len(words) <= 1):
        raise DoubtError(
            words[0] if words else None,
            "is no number, in a column of numbers. If it marks a missing one, name it with "
            "--missing; if the column holds ids, name that with --sparse.",
        )


def _number_role(column: ColumnSurvey) -> Role:
    profile, numbers = column.profile, column.profile.numbers
    if numbers.count == 0:
        return Role(Kind.NUMBERS)  # They are all ambiguous, as reading them will say.
    if has_counted_dates(column):
        return left_out("timestamp")
    if numbers.count > 21 and numbers.counts_up and numbers.min.is_integer():
        return left_out("numbers the rows")
    currencies = {sign[0]: text for text in column.examples if (sign := _CURRENCY.search(text))}
    if len(currencies) > 1:
        raise DoubtError(
            list(currencies.values())[1],
            "is in another currency than other cells. Convert them, or name the column with "
            "--sparse or --ignore.",
        )
    if _is_measured(column) and (profile.fractions or not profile.padded):
        return Role(Kind.NUMBERS)
    if profile.padded or profile.median > 2**53:
        return Role(Kind.IDS)
    if profile.fractions or max(numbers.max, -numbers.min) >= _FLOAT_LIMIT:
        return Role(Kind.NUMBERS)
    kind = Kind.NUMBERS if _crowds_near_zero(column) else Kind.IDS
    return Role(kind, is_guess=profile.distinct > _MANY_VALUES and not profile.rounded)
