"""The role of each column of a log, and finding a column in a file by its name."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from keyrow._base.errors import UserError
from keyrow._base.escaping import shortened
from keyrow._base.public import public
from keyrow._readers.logs import conventions_v1
from keyrow._readers.logs.conventions import Conventions
from keyrow._readers.logs.formats.log_file import LogFile
from keyrow._readers.logs.names import format_names, normalized


@public("keyrow.data")
@dataclass(frozen=True)
class Columns:
    """`dense` and `sparse` are in the order of a batch. A list of numbers `v` is in `dense` as
    `v[0]`, `v[1]` and so on. `bags` are those sparse ones whose cells hold any number of ids.
    `ignored` says why each other column is left out, and `conventions` how cells are read."""

    label: str | None
    dense: tuple[str, ...] = ()
    sparse: tuple[str, ...] = ()
    bags: tuple[str, ...] = ()
    ignored: Mapping[str, str] = field(default_factory=dict, compare=False)
    conventions: Conventions = field(default_factory=Conventions, compare=False, repr=False)

    def __post_init__(self) -> None:
        for name in ("dense", "sparse", "bags"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        names = [*([] if self.label is None else [self.label]), *self.dense, *self.sparse]
        if len(set(map(normalized, names))) < len(names):
            raise ValueError(f"[Columns] a column is used twice among {format_names(names, 45)}")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"conventions": self.conventions.to_json()}  # Its class is private.

    def __setstate__(self, state: dict[str, Any]) -> None:
        saved = state.get("conventions")
        conventions = conventions_v1.CONVENTIONS if saved is None else Conventions(**saved)
        vars(self).update(state, conventions=conventions)

    @property
    def is_regression(self) -> bool:
        return self.conventions.is_regression

    def number_sources(self) -> dict[str, list[int]]:
        """Maps each column of numbers to its indices in `dense`. A list has several."""
        if not self.conventions.widths:
            return {name: [place] for place, name in enumerate(self.dense)}
        sources: dict[str, list[int]] = {}
        for place, name in enumerate(self.dense):
            item = re.fullmatch(r"(.*)\[\d+\]", name, re.DOTALL)
            is_item = item is not None and normalized(item[1]) in self.conventions.widths
            sources.setdefault(item[1] if item and is_item else name, []).append(place)
        return sources

    def used(self) -> list[str]:
        """The columns that are read: the label, the weights, the numbers and the ids."""
        label, weight = [] if self.label is None else [self.label], self.conventions.weight
        features = [*self.number_sources(), *self.sparse]
        if weight is None or normalized(weight) in map(normalized, [*label, *features]):
            return [*label, *features]
        return [*label, weight, *features]

    def __str__(self) -> str:
        conventions, bags = self.conventions, set(self.bags)
        label = "regression" * conventions.is_regression
        if conventions.threshold is not None:
            label = f"{conventions.threshold:g} and above"
        elif conventions.classes:
            label = " against ".join(f"'{shortened(c)}'" for c in conventions.classes[::-1] if c)
        separators = {name: self.conventions.list_separator(name) for name in self.bags}
        groups = {
            "Label": {} if self.label is None else {self.label: label},
            "Weights": {} if conventions.weight is None else {conventions.weight: ""},
            "Numbers": {
                name: f"a list of {len(places)}" * (normalized(name) in self.conventions.widths)
                for name, places in self.number_sources().items()
            },
            "Ids": {name: "" for name in self.sparse if name not in bags},
            "Bags of ids": {name: f"at {s!r}" * (s != "|") for name, s in separators.items()},
            "Left out": self.ignored,
        }
        return "\n".join(
            f"{title}: {_with_notes(notes)}" for title, notes in groups.items() if notes
        )


def _with_notes(notes: Mapping[str, str]) -> str:
    return format_names(
        [shortened(name, 50) + f" ({why})" * bool(why) for name, why in notes.items()], 60
    )


def positions_by_name(file: LogFile) -> dict[str, list[int]]:
    """Maps each normalized name, both bare and as written, to the columns that have it."""
    places: dict[str, list[int]] = {}
    for position, spellings in enumerate(zip(file.names, file.written_names, strict=True)):
        for name in set(map(normalized, set(spellings))):
            places.setdefault(name, []).append(position)
    return places


def positions_in(file: LogFile, names: Sequence[str]) -> list[int]:
    places = positions_by_name(file)
    for name in names:
        if (found := places.get(normalized(name))) is None:
            raise UserError(
                f"{file.path}: has no column '{shortened(name)}'. "
                f"It has {format_names(file.names, 45)}."
            )
        if len(found) > 1:
            raise UserError(
                f"{file.path}: columns {found[0] + 1} and {found[1] + 1} are both named "
                f"'{shortened(name)}'; rename one"
            )
    return [places[normalized(name)][0] for name in names]
