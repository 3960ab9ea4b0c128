"""Detects each column's decimal mark from a sample of its cells."""

import re
from collections.abc import Sequence

import numpy as np

from keyrow._base import _core
from keyrow._readers.logs.cells import numbers_in

_ADDRESS = re.compile(r"\d{1,3}(\.\d{1,3}){3}")


def decimals_of(
    rows: list[list[str]], columns: int, separator: str, given: str | None
) -> tuple[_core.Decimal, ...]:
    """Each column's decimal mark. A column without evidence adopts the other columns' mark only if
    that is the usual one for the separator. So a column of versions or IP addresses cannot turn
    1.125 into 1,125."""
    if given is not None:
        return (_core.Decimal.POINT if given == "." else _core.Decimal.COMMA,) * columns
    shown = [detect_decimal([row[column] for row in rows]) for column in range(columns)]
    if separator == ";":
        rest = (
            _core.Decimal.COMMA
            if set(shown) - {None} == {_core.Decimal.COMMA}
            else _core.Decimal.UNKNOWN
        )
    elif _core.Decimal.COMMA in shown:
        rest = _core.Decimal.LIKELY_POINT if _core.Decimal.POINT in shown else _core.Decimal.UNKNOWN
    else:
        rest = _core.Decimal.POINT if _core.Decimal.POINT in shown else _core.Decimal.LIKELY_POINT
    return tuple(rest if mark is None else mark for mark in shown)


def detect_decimal(column: Sequence[str]) -> _core.Decimal | None:
    """The mark that some cell needs to parse as a number, unless another cell needs the other."""
    marked = [cell.strip() for cell in column if "." in cell or "," in cell]
    if not marked or all(map(_ADDRESS.fullmatch, marked)):
        return None
    # A short word with no digit may stand for a missing cell.
    cells = [cell for cell in column if len(cell.strip()) > 4 or re.search(r"\d", cell)]
    by_point, by_comma = (
        np.isfinite(numbers_in(cells, decimal))
        for decimal in (_core.Decimal.POINT, _core.Decimal.COMMA)
    )
    point, comma = (by_point & ~by_comma).any(), (by_comma & ~by_point).any()
    if point == comma or (by_point | by_comma).mean() < 0.9:
        return None
    return _core.Decimal.POINT if point else _core.Decimal.COMMA
