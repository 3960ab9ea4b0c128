"""The rules that give one column its role, from its name and the statistics of its cells."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

import numpy as np

from keyrow._readers.logs import names
from keyrow._readers.logs.cells import numbers_in
from keyrow._readers.logs.formats.log_file import DeclaredType
from keyrow._readers.logs.roles.column_survey import ColumnSurvey
from keyrow._readers.logs.roles.dates import has_numeric_dates, has_text_dates
from keyrow._readers.logs.roles.lists import SplitCells, has_nested_lists, may_be_grouped, splits_of

_FEW_BAD_CELLS = 0.02  # Up to this fraction of words in a column of numbers are just bad lines.
_MANY_VALUES = 20
_FLOAT_LIMIT = 1e38  # Some programs write the largest float for "infinite".
_CURRENCY = re.compile(r"(?:US|R)?\$|[€£¥￥₹₩₽₺元円]")
_WITH_UNIT = re.compile(
    r"[-+]?\d[\d.,]{0,30} ?[^\W\d_][^\d]{0,11}|"
    r"(?:[A-Z]{3}|[A-Z][a-z]\.|[<>~≈≤≥]=?|[A-Z]{0,2}[$€£¥₹]) ?[-+]?\d[\d.,]{0,30}"
)
_PLAIN_IDS = re.compile(r"[\da-f\0]*|(?:[A-Za-z][A-Za-z_]*\d+\0)*[A-Za-z][A-Za-z_]*\d+")
_VERSION = re.compile(r"\d+(\.\d+){2,}.*|\d+\.\d+[-_ ]?[a-z]+\d+", re.IGNORECASE)


class Kind(Enum):
    NUMBERS = "numbers"
    IDS = "ids"
    BAGS = "bags"
    LEFT_OUT = "left out"


@dataclass(frozen=True)
class Role:
    kind: Kind
    why: str = ""  # The reason, if the column is left out.
    separator: str | None = None  # Between a list's items.
    width: int | None = None  # Of a list of numbers.
    is_guess: bool = False  # For integers whose name gives no hint. The labels may overrule it.

    def splits(self, cell: str) -> bool:
        return self.separator is not None and self.separator in cell


class AmbiguousRoleError(Exception):
    """The cells fit no role. `cell` is an example, and `rest` is the message after its location."""

    def __init__(self, cell: str | None, rest: str) -> None:
        self.cell, self.rest = cell, rest


def left_out(why: str) -> Role:
    return Role(Kind.LEFT_OUT, why)


def named_role(column: ColumnSurvey, kind: Kind, bag_separator: str | None) -> Role:
    """Completes a role that the user has named, with the separator and width of its lists."""
    if column.lengths:
        if kind is Kind.NUMBERS:
            return _vector(column.lengths, None)
        return Role(Kind.BAGS, separator=_bag_separator(column, bag_separator))
    if kind is Kind.BAGS:
        return Role(kind, separator=_bag_separator(column, bag_separator))
    if column.profile.words == 0:
        return Role(kind)
    if kind is Kind.NUMBERS:
        for split in splits_of(column.words):
            is_numbers = not np.isnan(numbers_in(list(split.items))).any()
            is_majority = column.profile.words > column.profile.numbers.count
            if is_numbers and is_majority and split.separator in "|^;, " and split.others:
                return _vector(split.lengths, split.separator)
        return Role(kind)
    # Ids, unless they are clearly lists separated by `|`.
    separator = bag_separator or "|"
    if any(separator in text for text in column.examples):
        split = SplitCells(list(column.examples), separator)
        return Role(Kind.BAGS, separator=separator) if split.is_certain() else Role(kind)
    return Role(kind)


def inferred_role(
    column: ColumnSurvey, bag_separator: str | None, file_separator: str | None
) -> Role:
    profile, name = column.profile, column.name
    if column.lengths:
        items = column.items
        is_flags = (
            items.numbers.count == items.cells and 0 <= items.numbers.min <= items.numbers.max <= 1
        )
        has_fractions = column.has_floats and items.fractions > 0
        if has_fractions or _is_vector(name, column.lengths, column.has_floats, is_flags):
            return _vector(column.lengths, None)
        return Role(Kind.BAGS, separator=_bag_separator(column, bag_separator))
    if profile.cells == profile.marks:
        return left_out("empty") if profile.distinct < 2 else Role(Kind.IDS)
    if names.is_row_name(name) and _is_unique(column):
        return left_out("names the row")
    if column.declared in (DeclaredType.IDS, DeclaredType.NUMBERS):
        kind = Kind.BAGS if column.declared is DeclaredType.IDS else Kind.NUMBERS
        return named_role(column, kind, bag_separator or " ")
    is_id = column.declared is DeclaredType.ID or (column.declared is None and names.is_id(name))
    may_be_time = names.is_time(name) or not (is_id or names.is_number(name))
    is_text = profile.words > profile.numbers.count and not names.is_number(name)
    if is_text and _PLAIN_IDS.fullmatch("\0".join(column.examples)):
        return Role(Kind.IDS)  # A fast path: the checks below are slow on a wide log.
    if may_be_time and has_text_dates(column):
        return left_out("timestamp")
    if has_nested_lists(column.examples):
        return left_out("nested")
    if role := _list_role(column, bag_separator, file_separator):
        return role
    if column.values and all(text.lower() in ("true", "false") for text in column.values):
        return Role(Kind.NUMBERS)
    has_few_words = profile.words <= _FEW_BAD_CELLS * (profile.cells - profile.marks)
    is_continuous = profile.fractions > profile.cells / 4 and profile.distinct > _MANY_VALUES
    if is_id and (column.declared or names.is_code(name) or not is_continuous):
        return Role(Kind.IDS)
    if has_few_words:
        return _number_role(column)
    _reject_dirty_numbers(column)
    return Role(Kind.IDS)


def _is_vector(name: str, lengths: set[int], are_floats: bool, are_flags: bool) -> bool:
    """Whether lists of integers are numerical features and not bags. A data frame turns ids into
    floats, so the name counts too."""
    if len(lengths) > 1:
        return False
    is_of_ids = names.is_list(name) or names.is_key(name)
    return (are_flags and max(lengths) > 2) or (are_floats and not is_of_ids)


def _is_unique(column: ColumnSurvey) -> bool:
    counts = column.examples.values()
    return len(counts) >= max(0.99 * sum(counts), 5)


def _vector(lengths: set[int], separator: str | None) -> Role:
    if len(lengths) > 1:
        raise AmbiguousRoleError(
            None,
            f"holds lists of {min(lengths)} to {max(lengths)} numbers, but a model needs one "
            "length. Pad the lists, or name the column with --bags or --ignore.",
        )
    return Role(Kind.NUMBERS, separator=separator, width=max(lengths))


def _bag_separator(column: ColumnSurvey, given: str | None) -> str:
    splits = [] if given else splits_of(column.examples)
    usual = [split for split in splits if split.separator in "\x02|^;, "]
    return given or next(
        (s.separator for s in [*filter(SplitCells.is_likely, splits), *usual]), "|"
    )


def _list_role(column: ColumnSurvey, given: str | None, file_separator: str | None) -> Role | None:
    profile = column.profile
    are_numbers = profile.words <= _FEW_BAD_CELLS * profile.cells
    for split in splits_of(column.values, given):
        if are_numbers and split.separator in ", " and split.separator != given:
            if _are_bags_that_read_as_numbers(column, split, file_separator):
                return Role(Kind.BAGS, separator=split.separator)
        elif are_numbers and _holds_amounts(column) and not names.is_list(column.name):
            return None
        elif _is_list(column.name, split) or (split.separator == given and split.others):
            are_floats, are_flags = split.are_written_as_floats, split.items <= {"0", "1"}
            if (split.has_fractions and (not split.varies or len(split.items) > 100)) or _is_vector(
                column.name, split.lengths, are_floats, are_flags
            ):
                return _vector(split.lengths, split.separator)
            return Role(Kind.BAGS, separator=split.separator)
    return None


def _is_list(name: str, split: SplitCells) -> bool:
    if names.is_key(name) and not names.is_list(name) and not split.is_bracketed:
        return split.is_certain()
    return split.is_likely()


def _are_bags_that_read_as_numbers(
    column: ColumnSurvey, split: SplitCells, file_separator: str | None
) -> bool:
    """Whether cells such as 12,7 or 120,455,310 are lists of ids."""
    if not split.others or may_be_grouped(split):
        return False
    if len(split.others) >= 100 or names.is_list(column.name):
        return True
    shared = len(split.firsts & split.others) / len(split.items)
    is_usual = file_separator == ";" or (names.is_number(column.name) and len(split.others) < 30)
    if shared < 0.8 or len(split.lists) < _MANY_VALUES or is_usual:
        return False
    raise AmbiguousRoleError(
        next(text for text in column.examples if split.separator in text),
        "is a number, or a list of ids? Name the column with --dense or --bags.",
    )


def _is_money(cells: Iterable[str]) -> bool:
    """Whether some cell has a currency or a percent sign."""
    joined = "\0".join(cells)
    return "%" in joined or "Rs." in joined or bool(_CURRENCY.search(joined))


def _holds_amounts(column: ColumnSurvey) -> bool:
    """Whether its numbers are clearly amounts."""
    profile = column.profile
    return (
        profile.fractions > 0.1 * profile.numbers.count
        or (profile.words < profile.numbers.count and _is_money(column.examples))
        or names.is_number(column.name)
        or column.declared is DeclaredType.NUMBER
    )


def _crowds_near_zero(column: ColumnSurvey) -> bool:
    """Whether the values look like counts or differences: near zero, with a long tail. Ids are few,
    or spread out."""
    profile = column.profile
    is_signed = profile.numbers.min < -1 and profile.median < 1e6
    is_skewed = profile.numbers.min <= 1 and profile.median <= profile.numbers.max / 10
    return profile.distinct > _MANY_VALUES and (is_skewed or is_signed) and profile.median < 2**31


def _reject_dirty_numbers(column: ColumnSurvey) -> None:
    """Raises for amounts with units or stray words. Read as ids, they would silently lose their
    order."""
    profile, words = column.profile, column.words
    is_varied = profile.distinct > _MANY_VALUES
    with_units = list(filter(_WITH_UNIT.fullmatch, words))
    numbers = len(column.values) - len(words)
    if is_varied and len(with_units) > max(numbers, 0.9 * len(words)):
        has_fractions = sum(bool(re.search(r"\d[.,]\d", text)) for text in with_units)
        if (
            has_fractions > len(with_units) / 10
            or _is_money(with_units)
            or names.is_number(column.name)
        ):
            raise AmbiguousRoleError(
                with_units[0],
                "is a number with a unit. Remove the units, or name the column with --sparse or "
                "--ignore.",
            )
    if numbers <= len(words) or (words and all(map(_VERSION.fullmatch, words))):
        return
    has_order = _holds_amounts(column) or (_crowds_near_zero(column) and len(words) <= 3)
    if has_order and not profile.padded and (is_varied or len(words) <= 1):
        raise AmbiguousRoleError(
            words[0] if words else None,
            "is no number, in a column of numbers. If it marks a missing one, name it with "
            "--missing; if the column holds ids, name that with --sparse.",
        )


def _number_role(column: ColumnSurvey) -> Role:
    profile, numbers = column.profile, column.profile.numbers
    if numbers.count == 0:
        return Role(Kind.NUMBERS)  # They are all ambiguous, as reading them will say.
    if has_numeric_dates(column):
        return left_out("timestamp")
    if numbers.count > 21 and numbers.counts_up and numbers.min.is_integer():
        return left_out("numbers the rows")
    currencies = {sign[0]: text for text in column.examples if (sign := _CURRENCY.search(text))}
    if len(currencies) > 1:
        raise AmbiguousRoleError(
            list(currencies.values())[1],
            "is in another currency than other cells. Convert them, or name the column with "
            "--sparse or --ignore.",
        )
    if _holds_amounts(column) and (profile.fractions or not profile.padded):
        return Role(Kind.NUMBERS)
    if profile.padded or profile.median > 2**53:
        return Role(Kind.IDS)
    if profile.fractions or max(numbers.max, -numbers.min) >= _FLOAT_LIMIT:
        return Role(Kind.NUMBERS)
    kind = Kind.NUMBERS if _crowds_near_zero(column) else Kind.IDS
    return Role(kind, is_guess=profile.distinct > _MANY_VALUES and not profile.rounded)
