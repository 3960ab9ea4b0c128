"""What is known about a log's files before they are opened."""

from dataclasses import dataclass
from functools import cached_property

from keyrow._readers.logs.columns import Columns
from keyrow._readers.logs.conventions import Conventions
from keyrow._readers.logs.names import is_label, normalized
from keyrow._readers.options import ReadOptions


@dataclass(frozen=True)
class Hints:
    read_options: ReadOptions
    labelled: bool = True
    earlier: Columns | None = None  # The columns of another log, or of a saved run.

    @property
    def saved(self) -> Conventions:
        return Conventions() if self.earlier is None else self.earlier.conventions

    @cached_property
    def has_plain_labels(self) -> bool:
        """Whether the label's cells must say 0 or 1."""
        options = self.read_options
        return options.positive is None and self.saved.updated(options).has_plain_labels

    @cached_property
    def names(self) -> frozenset[str]:
        """The normalized names of the columns that the files should have."""
        earlier = [] if self.earlier is None else self.earlier.used()
        return frozenset(map(normalized, [*self.read_options.named_columns(), *earlier]))

    def is_wanted(self, name: str) -> bool:
        return normalized(name) in self.names

    def is_known(self, name: str) -> bool:
        return is_label(name) or self.is_wanted(name)
