"""Parses a block of a log into users, items, weights and times, and finds its bad lines."""

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from keyrow._base import _core
from keyrow._base.errors import UserError
from keyrow._readers.interactions.dates import Seconds, seconds_in
from keyrow._readers.interactions.ids import SIDES, Ids
from keyrow._readers.logs.cells import amounts_of, is_list, numbers_of
from keyrow._readers.logs.columns import positions_in
from keyrow._readers.logs.conventions import Conventions
from keyrow._readers.logs.formats.log_file import Block, LogFile, describe_cell
from keyrow._readers.logs.raw_cells import as_text
from keyrow._readers.options import ReadOptions

_AMBIGUOUS = "is ambiguous: a fraction, or thousands? Name the decimal mark with --decimal."
_PROBLEMS = {
    "user": "is no id, and every row needs a user",
    "item": "is no id, and every row needs an item",
    "time": "is neither a number nor a date, such as 2024-03-01 10:00",
    "weight": "is not a weight: a finite number, 0 or more",
}


@dataclass(frozen=True)
class ParsedPairs:
    ids: dict[str, Ids]  # By role.
    weights: npt.NDArray[np.float32] | None
    numbers: Seconds | None  # The times, with NaN for any that is not a number.
    dates: Seconds | None  # If any of them is a date, as `seconds_in` gives them.
    valid: npt.NDArray[np.bool_]
    bad_lines: int
    first_problem: str | None


class PairParser:
    """Parses the blocks of one file, on any thread. `names` are the columns by their roles."""

    def __init__(self, file: LogFile, names: dict[str, str], options: ReadOptions) -> None:
        self._file, self._roles = file, list(names)
        self.positions = positions_in(file, list(names.values()))
        conventions = Conventions(missing=options.missing)
        self._rules = [conventions.rules(file.decimals[at]) for at in self.positions]

    def parse(self, block: Block) -> ParsedPairs:
        cells = dict(zip(self._roles, block.cells(), strict=True))
        rules = dict(zip(self._roles, self._rules, strict=True))

        def describe(role: str, row: int) -> str:
            position = self.positions[self._roles.index(role)]
            return describe_cell(self._file, block.lines[row], position, cells[role][row])

        ids = {role: Ids.of(cells[role], rules[role]) for role in SIDES if role in cells}
        for role, column in ids.items():
            if column.problem is not None and len(block.lines):
                raise UserError(f"{describe(role, column.problem[0])} {column.problem[1]}.")
        bad = {role: column.missing for role, column in ids.items()}
        weights = numbers = dates = None
        if "weight" in cells:
            weights = amounts_of(cells["weight"], rules["weight"])
            bad["weight"] = ~(weights >= 0)
        if "time" in cells:
            numbers, dates = _times_of(cells["time"], rules["time"])
            bad["time"] = np.isnan(numbers) & (dates is None or np.isnan(dates).all(0))
        for role, values in (("weight", weights), ("time", numbers)):
            for row in () if values is None else np.flatnonzero(np.isinf(values))[:1]:
                raise UserError(f"{describe(role, row)} {_AMBIGUOUS}")

        invalid = np.logical_or.reduce(list(bad.values()))
        problems = [
            (line, f"{self._file.path}, line {line}, {why}") for line, why in block.broken[:1]
        ]
        for row in np.flatnonzero(invalid)[:1]:
            role = next(role for role in bad if bad[role][row])
            problems.append((block.lines[row], f"{describe(role, row)} {_PROBLEMS[role]}"))
        count, first = int(invalid.sum()) + len(block.broken), min(problems, default=(0, None))[1]
        return ParsedPairs(ids, weights, numbers, dates, ~invalid, count, first)


def _times_of(cells: pa.Array, rules: _core.CellRules) -> tuple[Seconds, Seconds | None]:
    if is_list(cells):
        return np.full(len(cells), np.nan), None
    numbers = numbers_of(cells, rules, np.nan)
    if not np.isnan(numbers).any():
        return numbers, None
    dates = seconds_in(as_text(cells))
    dates[:, ~np.isnan(numbers)] = np.nan
    return numbers, None if np.isnan(dates).all() else dates
