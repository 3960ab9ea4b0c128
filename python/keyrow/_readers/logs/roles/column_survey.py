"""What a survey knows of one column."""

import math
from dataclasses import dataclass, field
from functools import cached_property

from keyrow._base import _core
from keyrow._readers.logs.cells import numbers_in
from keyrow._readers.logs.formats.log_file import DeclaredType


@dataclass
class ColumnSurvey:
    name: str
    declared: DeclaredType | None
    profile: _core.Profile
    # For a column of lists:
    items: _core.Profile
    lengths: set[int] = field(default_factory=set)  # Each block's minimum and maximum length.
    has_floats: bool = False

    @cached_property
    def examples(self) -> dict[str, int]:
        """An unbiased sample of the distinct cells, with their counts."""
        return {text.decode(errors="replace"): count for text, count in self.profile.examples()}

    @cached_property
    def values(self) -> dict[str, float]:
        """Maps the examples, except marks such as NA, to their number or NaN, most frequent
        first."""
        texts = sorted(self.examples, key=self.examples.__getitem__, reverse=True)
        numbers = numbers_in(texts, missing=-math.inf).tolist()
        return {text: x for text, x in zip(texts, numbers, strict=True) if x != -math.inf}

    @cached_property
    def words(self) -> list[str]:
        """The `values` that are not numbers."""
        return [text for text, x in self.values.items() if math.isnan(x)]

    def for_block(self, block: int) -> "ColumnSurvey":
        """An empty survey for a later block, to be merged into this one."""
        profile, items = self.profile.for_block(block), self.items.for_block(block)
        return ColumnSurvey(self.name, self.declared, profile, items)

    def merge(self, later: "ColumnSurvey") -> None:
        self.profile.merge(later.profile)
        self.items.merge(later.items)
        self.lengths |= later.lengths
        self.has_floats |= later.has_floats
