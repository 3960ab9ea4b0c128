"""Works out each column's decimal mark from its first cells."""

import re

from keyrow._core import Decimal

_NUMBER = re.compile(r"[\d.,' \u00a0\u202f\u2019]+(e[-+]?\d+)?", re.IGNORECASE)
_ADDRESS = re.compile(r"\d{1,3}(\.\d{1,3}){3}")


def decimals_of(
    rows: list[list[str]], columns: int, separator: str, given: str | None
) -> tuple[Decimal, ...]:
    """A column that shows no mark follows the others only toward the one that is usual with the
    separator. So a column of versions or addresses cannot turn 1.125 into 1,125."""
    if given is not None:
        return (Decimal.POINT if given == "." else Decimal.COMMA,) * columns
    shown = [_shown([row[column] for row in rows]) for column in range(columns)]
    if separator == ";":
        rest = Decimal.COMMA if set(shown) - {None} == {Decimal.COMMA} else Decimal.UNKNOWN
    elif Decimal.COMMA in shown:
        rest = Decimal.LIKELY_POINT if Decimal.POINT in shown else Decimal.UNKNOWN
    else:
        rest = Decimal.POINT if Decimal.POINT in shown else Decimal.LIKELY_POINT
    return tuple(rest if own is None else own for own in shown)


def _shown(column: list[str]) -> Decimal | None:
    cells = [cell.strip().lstrip("+-\u2212") for cell in column]
    marked = {cell for cell in cells if "." in cell or "," in cell}
    if not marked or all(map(_ADDRESS.fullmatch, marked)):
        return None
    # Words with no digit may stand for missing cells.
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
    if numbers < 0.9 * sum(bool(re.search(r"\d", cell)) or len(cell) > 4 for cell in cells):
        return None

    def shows(point: str, group: str) -> bool:
        """Some cell is a number with this decimal mark, and cannot be one with the other."""
        grouped = rf"[1-9]\d{{0,2}}(\{group}\d{{3}})+"
        number = re.compile(rf"(\d+|{grouped})\{point}\d+|{grouped}\{group}\d{{3}}")
        either = re.compile(rf"[1-9]\d{{0,2}}\{point}\d{{3}}")
        return any(number.fullmatch(cell) and not either.fullmatch(cell) for cell in marked)

    point, comma = shows(".", ","), shows(",", ".")
    return None if point == comma else Decimal.POINT if point else Decimal.COMMA
