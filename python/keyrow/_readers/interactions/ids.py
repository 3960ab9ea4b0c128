"""A column of ids as keys, and what is needed to give the ids back as they came."""

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from keyrow._base import _core
from keyrow._base.arrow import cells_of
from keyrow._readers.logs.cells import is_list, keys_of
from keyrow._readers.logs.raw_cells import as_text

SIDES = {"user": _core.Side.USER, "item": _core.Side.ITEM}
STRING, INT64, UINT64 = "string", "int64", "uint64"  # The types that ids come back in.

_LOST_DIGITS = (
    "is an id that has lost digits as a floating-point number, so different ids may have become "
    "one. Give the ids as text or as integers"
)


@dataclass(frozen=True)
class Ids:
    keys: npt.NDArray[np.int64]
    texts: pa.Array | None  # Valid UTF-8, unless the keys are the ids themselves.
    missing: npt.NDArray[np.bool_]
    problem: tuple[int, str] | None  # A cell that no option can skip, and what is wrong with it.

    @staticmethod
    def of(cells: pa.Array, rules: _core.CellRules) -> "Ids":
        """`cells` are as `as_cells` gives them."""
        if is_list(cells):
            keys = np.zeros(len(cells), np.int64)
            return Ids(keys, None, keys != 0, (0, "is a list, and must be one id"))
        keys, rounded = keys_of(cells, rules)
        missing = keys == rules.missing_key
        values = cells_of(cells)[0]
        are_integers = pa.types.is_integer(cells.type) or (
            pa.types.is_floating(cells.type) and bool(((values == keys) | missing).all())
        )
        problem = None if rounded is None else (rounded, _LOST_DIGITS)
        return Ids(keys, None if are_integers else as_text(cells), missing, problem)


def common_type(types: set[str]) -> str:
    return next(iter(types)) if len(types) == 1 else STRING
