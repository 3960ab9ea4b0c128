"""The settings for reading a log's cells, fixed when its columns got their roles."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from keyrow._base import _core
from keyrow._base.errors import UserError
from keyrow._readers.logs.formats.log_file import LogFile
from keyrow._readers.logs.names import normalized
from keyrow._readers.options import ReadOptions, Task


@dataclass(frozen=True)
class Conventions:
    """A run saves them, so that later files are read the same way. The mappings' keys are
    normalized column names."""

    version: int = 2  # For 1, see conventions_v1.py.
    missing: tuple[str, ...] = ()
    threshold: float | None = None
    encoding: str | None = None  # For files that are not UTF-8.
    separator: str | None = None
    decimal: str | None = None  # The user's choice. It applies to files with `separator`.
    decimals: Mapping[str, str] = field(default_factory=dict)  # Detected from the cells.
    list_separators: Mapping[str, str] = field(default_factory=dict)
    widths: Mapping[str, int] = field(default_factory=dict)  # Of the lists of numbers.
    like_labels: tuple[str, ...] = ()  # Columns of a headerless log that hold only 0 and ±1.
    is_regression: bool = False
    classes: tuple[str, ...] = ()  # If the labels are words: the negative one, and the positive.
    weight: str | None = None  # The column of the samples' weights.
    missing_is_nan: bool = False  # A missing number, for a model that tells it from 0.

    def __post_init__(self) -> None:
        for name in ("missing", "like_labels", "classes"):
            object.__setattr__(self, name, tuple(getattr(self, name)))

    def to_json(self) -> dict[str, Any]:
        """The constructor's arguments, without those that have their default."""
        usual = asdict(Conventions()) | {"version": None}
        values = {name: value for name, value in asdict(self).items() if value != usual[name]}
        return {name: list(v) if isinstance(v, tuple) else v for name, v in values.items()}

    @property
    def task(self) -> Task:
        return Task.REGRESSION if self.is_regression else Task.BINARY

    @property
    def has_plain_labels(self) -> bool:
        """Whether the label's cells themselves say 0 or 1."""
        return not (self.is_regression or self.classes or self.threshold is not None)

    def check_task(self, read_options: ReadOptions) -> None:
        """Raises if the options ask for another task than the model with these conventions has."""
        if read_options.task not in (None, self.task):
            raise UserError(f"--task: the model's task is {self.task.value}, and cannot change")
        for name in ("positive", "threshold") if self.is_regression else ():
            if getattr(read_options, name) is not None:
                raise UserError(f"--{name}: the model is a regression, which has no classes")

    def for_another_label(self) -> "Conventions":
        return replace(self, threshold=None, classes=())

    def updated(self, read_options: ReadOptions) -> "Conventions":
        """With all options that can be applied without a look at the log."""
        names_classes = read_options.threshold is not None or read_options.positive is not None
        return replace(
            self,
            is_regression=self.is_regression or read_options.task is Task.REGRESSION,
            classes=self.classes if read_options.threshold is None else (),
            missing=tuple(dict.fromkeys([*self.missing, *read_options.missing])),
            threshold=read_options.threshold if names_classes else self.threshold,
            encoding=read_options.encoding or self.encoding,
        )

    def list_separator(self, name: str) -> str:
        return self.list_separators.get(normalized(name), "|")

    def reads_brackets(self, name: str) -> bool:
        """Whether text such as [1, 2] is a list in this column of ids."""
        return self.version > 1 or normalized(name) in self.list_separators

    def rules(self, decimal: _core.Decimal) -> _core.CellRules:
        return _core.CellRules(self.missing, decimal, self.version > 1)

    def decimal_in(self, file: LogFile, position: int) -> _core.Decimal:
        """A column's decimal mark. Evidence in the file takes precedence over the saved mark."""
        detected = file.decimals[position]
        saved = self.decimals.get(normalized(file.names[position])) if self.decimals else None
        if saved is None or detected in (_core.Decimal.POINT, _core.Decimal.COMMA):
            return detected
        if file.separator == self.separator:
            return _core.Decimal.POINT if saved == "." else _core.Decimal.COMMA
        return detected if saved == "." else _core.Decimal.UNKNOWN
