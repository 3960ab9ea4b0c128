"""What is known about a log's files before they are opened."""

from dataclasses import dataclass
from functools import cached_property

from keyrow._readers.logs.columns import Columns
from keyrow._readers.logs.conventions import Conventions
from keyrow._readers.logs.names import is_label, plain
from keyrow._readers.options import Reading


@dataclass(frozen=True)
class Hints:
    reading: Reading
    labelled: bool = True
    earlier: Columns | None = None  # Those of another log, or of a run.

    @property
    def saved(self) -> Conventions:
        return Conventions() if self.earlier is None else self.earlier.conventions

    @cached_property
    def names(self) -> frozenset[str]:
        """Plain ones, that the files should have."""
        earlier = [] if self.earlier is None else self.earlier.used()
        return frozenset(map(plain, [*self.reading.named_columns(), *earlier]))

    def is_wanted(self, name: str) -> bool:
        return plain(name) in self.names

    def is_known(self, name: str) -> bool:
        return is_label(name) or self.is_wanted(name)
