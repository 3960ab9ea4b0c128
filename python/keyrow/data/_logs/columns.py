"""Which columns of a log are used for what."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from keyrow._errors import UserError
from keyrow.data._logs.block import LogFile
from keyrow.data._logs.names import listed, plain


@dataclass(frozen=True)
class Columns:
    """`dense` and `sparse` are in the order of a batch. `bags` are those sparse ones in which an
    empty cell has no id. `ignored` says why each other column is left out."""

    label: str | None
    dense: tuple[str, ...] = ()
    sparse: tuple[str, ...] = ()
    bags: tuple[str, ...] = ()
    ignored: Mapping[str, str] = field(default_factory=dict, compare=False)

    def __post_init__(self) -> None:
        for name in ("dense", "sparse", "bags"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        if len(set(names := list(map(plain, self.used())))) < len(names):
            raise ValueError(f"[Columns] a column is used twice among {self.used()}")

    def used(self) -> list[str]:
        return [*([] if self.label is None else [self.label]), *self.dense, *self.sparse]

    def __str__(self) -> str:
        groups = {
            "Label": [] if self.label is None else [self.label],
            "Numbers": self.dense,
            "Ids": [name for name in self.sparse if name not in self.bags],
            "Bags of ids": self.bags,
            "Left out": [f"{listed([name])} ({why})" for name, why in self.ignored.items()],
        }
        return "\n".join(
            f"{title}: {listed(list(own), 60)}" for title, own in groups.items() if own
        )


def positions_in(file: LogFile, names: Sequence[str]) -> list[int]:
    places: dict[str, list[int]] = {}
    for position, name in enumerate(file.names):
        places.setdefault(plain(name), []).append(position)
    for name in names:
        if (found := places.get(plain(name))) is None:
            raise UserError(
                f"{file.path}: has no column {name!r}. It has {listed(file.names, 45)}."
            )
        if len(found) > 1:
            raise UserError(
                f"{file.path}: columns {found[0] + 1} and {found[1] + 1} are both named "
                f"{name!r}; rename one"
            )
    return [places[plain(name)][0] for name in names]
