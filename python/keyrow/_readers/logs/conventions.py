"""How a log's cells were read when its columns got their roles."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from keyrow._base import _core
from keyrow._readers.logs.block import LogFile
from keyrow._readers.logs.names import plain
from keyrow._readers.options import Reading


@dataclass(frozen=True)
class Conventions:
    """A run saves them, so that later files are read alike. Mappings are by plain names."""

    version: int = 2  # For 1, see version_1.py.
    missing: tuple[str, ...] = ()
    threshold: float | None = None
    encoding: str | None = None  # For files that are not UTF-8.
    separator: str | None = None
    decimal: str | None = None  # As the user named it, for files with that separator.
    decimals: Mapping[str, str] = field(default_factory=dict)  # As the cells showed them.
    list_separators: Mapping[str, str] = field(default_factory=dict)
    widths: Mapping[str, int] = field(default_factory=dict)  # Of the lists of numbers.
    like_labels: tuple[str, ...] = ()  # Of a log without a header: what could pass for a label.

    def __post_init__(self) -> None:
        for name in ("missing", "like_labels"):
            object.__setattr__(self, name, tuple(getattr(self, name)))

    def to_json(self) -> dict[str, Any]:
        """The arguments that make these again."""
        usual = asdict(Conventions()) | {"version": None}
        values = {name: value for name, value in asdict(self).items() if value != usual[name]}
        return {name: list(v) if isinstance(v, tuple) else v for name, v in values.items()}

    def updated(self, reading: Reading) -> "Conventions":
        return replace(
            self,
            missing=tuple(dict.fromkeys([*self.missing, *reading.missing])),
            threshold=self.threshold if reading.threshold is None else reading.threshold,
            encoding=reading.encoding or self.encoding,
        )

    def list_separator(self, name: str) -> str:
        return self.list_separators.get(plain(name), "|")

    def rules(self, decimal: _core.Decimal) -> _core.CellRules:
        return _core.CellRules(self.missing, decimal, self.version > 1)

    def decimal_in(self, file: LogFile, position: int) -> _core.Decimal:
        """What the file itself shows comes first."""
        own = file.decimals[position]
        saved = self.decimals.get(plain(file.names[position])) if self.decimals else None
        if saved is None or own in (_core.Decimal.POINT, _core.Decimal.COMMA):
            return own
        if file.separator == self.separator:
            return _core.Decimal.POINT if saved == "." else _core.Decimal.COMMA
        return own if saved == "." else _core.Decimal.UNKNOWN
