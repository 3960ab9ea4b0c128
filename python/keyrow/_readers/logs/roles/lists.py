"""Detects whether a column's text cells are lists, and what separates their items."""

import re
from collections.abc import Collection, Iterable
from functools import cached_property
from itertools import pairwise

import numpy as np

from keyrow._base.arrow import array_of
from keyrow._readers.logs.cells import lists_of, numbers_in

_USUAL = ("\x02", "|", "^", ";", ",", " ")
_RARE = ("-", "_", ":", "/", "+", "#", "&", "~", "\t", "\n", "，", "、")  # noqa: RUF001
_NESTED = re.compile(r"\[\s*[\[{]")


class SplitCells:
    """Some distinct cells of a column, split at one separator."""

    def __init__(self, cells: list[str], separator: str, is_bracketed: bool = False) -> None:
        self.separator, self.is_bracketed = separator, is_bracketed
        offsets, items = lists_of(array_of(cells), separator)
        texts = [item.decode(errors="replace").strip() for item in items.to_pylist()]
        lists = (list(filter(None, texts[a:b])) for a, b in pairwise(offsets))
        self.lists = list(filter(None, lists))
        self.lengths = set(map(len, self.lists))
        self.firsts = {row[0] for row in self.lists}
        self.others = {item for row in self.lists for item in row[1:]}
        self.items = self.firsts | self.others

    @cached_property
    def overlap(self) -> float:
        """The fraction of items that occur both first in a list and later in one."""
        return len(self.firsts & self.others) / max(min(len(self.firsts), len(self.others)), 3)

    @cached_property
    def are_alike(self) -> bool:
        """Whether nearly all items share one pattern with digits, such as 123, N123 or a hash."""
        patterns = list(map(_pattern, self.items))
        usual = max(set(patterns[:50]), key=patterns.count, default="")
        return "0" in usual and patterns.count(usual) >= 0.9 * len(patterns)

    @cached_property
    def has_fractions(self) -> bool:
        """Whether all items are numbers, and not all are integers."""
        numbers = numbers_in(list(self.items))
        return bool(np.isfinite(numbers).all() and (numbers % 1 != 0).any())

    @property
    def are_written_as_floats(self) -> bool:
        return all(re.fullmatch(r"-?\d+\.\d*", item) for item in self.items)

    @cached_property
    def is_compound(self) -> bool:
        """Whether a cell is one id with parts of different kinds, such as `auth0|111`."""
        several = [row for row in self.lists if len(row) > 1]
        firsts = {row[0] for row in several}
        if len(set(map(len, several))) != 1 or firsts & self.others:
            return False
        has_other_patterns = set(map(_pattern, firsts)).isdisjoint(map(_pattern, self.others))
        return has_other_patterns or 3 * len(firsts) <= len(self.others)

    @property
    def varies(self) -> bool:
        return len(self.lengths) > 1

    def is_certain(self) -> bool:
        """Whether the evidence for lists overrules a name or a flag that says "one id"."""
        is_one_kind = self.overlap >= 0.5 or self.are_alike
        return self.separator in _USUAL and self.varies and is_one_kind and self.is_likely()

    def is_likely(self) -> bool:
        """Whether the cells are lists. Separators that are common in names need more evidence."""
        if self.is_bracketed:
            return True
        # 5,0 is how a file with decimal commas writes the id 5.
        if self.others <= ({"0", "00"} if self.separator == "," else set()) or self.is_compound:
            return False
        if self.separator in "\x02|":
            return True
        if sum(len(row) > 1 for row in self.lists) < 0.05 * len(self.lists):
            return False
        if self.has_fractions and not self.varies:
            return self.separator in _USUAL
        if self.separator in "^;":
            return self.are_alike or self.overlap >= 0.3 or (self.separator == "^" and self.varies)
        if self.separator in ",，、":  # noqa: RUF001
            return self.are_alike or (self.overlap >= 0.5 and len(self.lists) >= 3)
        if self.separator == " ":
            if self.are_alike:
                return self.varies or self.overlap >= 0.5 or max(self.lengths) >= 5
            return self.varies and self.overlap >= 0.8 and len(self.lists) >= 20
        return len(self.lengths) >= (3 if self.overlap >= 0.3 else 4) and (
            self.are_alike or (self.overlap >= 0.9 and len(self.lists) >= 20)
        )


def _pattern(item: str) -> str:
    if len(item) >= 6 and re.fullmatch(r"[\da-f]*\d[\da-f]*", item[:64], re.IGNORECASE):
        return "0"
    return re.sub(r"[^\W\d_]+", "a", re.sub(r"(^-)?\d+(\.\d+)?", "0", item[:64]))


def splits_of(examples: Iterable[str], given: str | None = None) -> list[SplitCells]:
    """The cells split at each separator that occurs in them, the likeliest first."""
    cells = list(examples)
    bracketed = [cell for cell in cells if cell[:1] + cell[-1:] in ("[]", "{}", "()")]
    if len(bracketed) >= max(0.9 * len(cells), 1):
        is_object = any(re.match(r'\{\s*"[^"]*"\s*:', cell) for cell in bracketed)
        inner = [
            sign for sign in (given, *"|^;") if sign and any(sign in cell for cell in bracketed)
        ]
        has_commas = any("," in cell for cell in bracketed)
        if not is_object and (has_commas or bracketed[0][0] == "["):
            is_plain = has_commas or not inner or any(cell[1] in "\"'" for cell in bracketed)
            return [SplitCells(cells, "," if is_plain else inner[0], True)]
        return []
    joined = "\0".join(cells)
    separators = dict.fromkeys([given or _USUAL[0], *_USUAL, *_RARE])
    return [SplitCells(cells, separator) for separator in separators if separator in joined]


def has_nested_lists(examples: Collection[str]) -> bool:
    """Whether most cells are JSON arrays of objects or of arrays."""
    return len(list(filter(_NESTED.match, examples))) > len(examples) / 2


def may_be_grouped(split: SplitCells) -> bool:
    """Whether cells such as 12,05 or 1,234,056 are numbers and not lists of ids. In numbers, one
    digit group in ten starts with 0, and no id does."""
    return any(len(item) > 1 and item[0] == "0" for item in split.others) or not all(
        item.isdigit() for item in split.items
    )
