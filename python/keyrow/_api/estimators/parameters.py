"""An estimator's arguments, and the settings of `keyrow train` that they stand for."""

import dataclasses
import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, TypeAlias, TypeVar

from keyrow._base import arguments
from keyrow._base.errors import UserError
from keyrow._readers.options import ReadOptions, comma_separated
from keyrow._runs.record import Record
from keyrow._runs.settings import TORCH_SETTINGS, ModelName, Place, Settings

ColumnList: TypeAlias = "str | int | Iterable[str | int] | None"
_Self = TypeVar("_Self", bound="Parameters")

ROLES = ("dense", "sparse", "bags", "ignore")
_SETTINGS = {field.name for field in dataclasses.fields(Settings)}
_REALS = ("lr", "dense_lr", "decay_power")
_STEPS = ("warmup_steps", "decay_start", "decay_steps", "shuffle_buffer")
_RANGES = {
    "dim": (1, 8192),
    "cross_layers": (1, 100),
    "cross_rank": (0, 2**20),
    "bottom": (1, 999_999),
    "top": (1, 999_999),
    "seed": (0, 2**63 - 1),
} | dict.fromkeys(_STEPS, (0, 2**62))


@dataclass(kw_only=True, eq=False, repr=False)
class Parameters:
    """As scikit-learn requires, they are kept as given, and checked only when they are used."""

    dense: ColumnList = None
    sparse: ColumnList = None
    bags: ColumnList = None
    ignore: ColumnList = None
    missing: str | float | Iterable[str | float] | None = None
    bag_separator: str | None = None
    skip_bad_lines: bool = False
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    model: str = "auto"
    dim: int | None = None
    bottom: Sequence[int] | None = None
    top: Sequence[int] | None = None
    cross_layers: int | None = None
    cross_rank: int | None = None
    row_dtype: str = Settings.row_dtype.value
    min_count: int = Settings.min_count
    max_rows: int | None = None
    eviction: str = Settings.eviction.value
    ttl_steps: int | None = None
    optimizer: str = Settings.optimizer.value
    lr: float | None = None
    dense_optimizer: str = Settings.dense_optimizer.value
    dense_lr: float | None = None
    warmup_steps: int = Settings.warmup_steps
    decay_start: int = Settings.decay_start
    decay_steps: int = Settings.decay_steps
    decay_power: float = Settings.decay_power
    amp: bool | None = None
    batch_size: int | None = None
    epochs: int | None = None
    shuffle_buffer: int = Settings.shuffle_buffer
    seed: int = Settings.seed
    device: str = Place.device
    tables_on_cpu: bool = False
    verbose: bool = False

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def set_params(self: _Self, **params: Any) -> _Self:
        known = self.get_params()
        for name in params.keys() - known:
            raise ValueError(
                f"{type(self).__name__} has no parameter {name!r}. It has {', '.join(known)}."
            )
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        shown = (
            f"{field.name}={text}"
            for field in dataclasses.fields(self)
            if (text := repr(getattr(self, field.name))) != repr(field.default)
        )
        return f"{type(self).__name__}({', '.join(shown)})"


def flags_of(parameters: Parameters) -> dict[str, Any]:
    """The settings that are not left open, as `Job.flags`."""
    flags = {
        name: _setting(type(parameters).__name__, name, value)
        for name, value in parameters.get_params().items()
        if name in _SETTINGS and value is not None
    }
    if flags.get("model") is ModelName.AUTO:
        del flags["model"]
    return flags | {"no_test": True}


def place_of(parameters: Parameters) -> Place:
    return Place(str(parameters.device), bool(parameters.tables_on_cpu))


def cell_options_of(parameters: Parameters) -> ReadOptions:
    """The options that apply to all data that a model reads, unlike the roles."""
    texts: dict[str, Any] = {}
    for name in ("separator", "decimal", "encoding", "bag_separator"):
        if not isinstance(text := getattr(parameters, name), str | None):
            raise TypeError(f"[{type(parameters).__name__}] {name} must be text, not {text!r}")
        texts[name] = text
    missing = tuple(map(str, _as_list(parameters.missing)))
    return checked(
        ReadOptions(missing=missing, skip_bad_lines=bool(parameters.skip_bad_lines), **texts)
    )


def checked(options: ReadOptions) -> ReadOptions:
    if error := options.find_error():
        raise UserError(f"{error[0]}: {error[1]}")
    return options


def roles_of(parameters: Parameters, names: Sequence[str]) -> dict[str, Any]:
    """Each role's columns by name. An integer that names no column of `names` is a position."""

    def names_of(role: str, column: object) -> tuple[str, ...]:
        if str(column) in names:
            return (str(column),)
        if isinstance(column, str):
            return comma_separated([column])
        is_position = isinstance(column, numbers.Integral) and not isinstance(column, bool)
        if is_position and -len(names) <= (place := int(str(column))) < len(names):
            return (names[place],)
        raise UserError(f"{role}: {column!r} is neither the name nor the position of a column")

    return {
        role: tuple(
            name
            for column in _as_list(getattr(parameters, role))
            for name in names_of(role, column)
        )
        for role in ROLES
    }


def parameters_in(record: Record) -> dict[str, Any]:
    """The arguments that stand for a run's settings, without those that it left open."""
    saved, usual = record.settings.to_json(), Settings(model=record.settings.model).to_json()
    left_open = {name for name, value in saved.items() if value == usual[name]} - {"model"}
    if record.settings.model is ModelName.COUNTNET:
        numbers_given = {"epochs", "batch_size", "dim", "lr", "dense_lr"}
        left_open = left_open - numbers_given | {*record.recipe["chosen"], *TORCH_SETTINGS}
    names = (field.name for field in dataclasses.fields(Parameters))
    given = {name: saved[name] for name in names if name in _SETTINGS - left_open}
    conventions = record.columns.conventions
    if conventions.missing and conventions.version > 1:  # The first version lists the usual marks.
        given["missing"] = list(conventions.missing)
    return given


def _setting(owner: str, name: str, value: Any) -> Any:
    kind = type(getattr(Settings, name))
    if issubclass(kind, Enum):
        for choice in kind:
            if isinstance(value, str) and choice.value == value.lower().replace("_", "-"):
                return choice
        choices = ", ".join(repr(choice.value) for choice in kind)
        raise UserError(f"{name}: {value!r} must be one of {choices}")
    if kind is bool:
        return bool(value)
    if kind is tuple:
        return tuple(_whole(owner, name, size) for size in _as_list(value))
    return arguments.real(owner, name, value) if name in _REALS else _whole(owner, name, value)


def _whole(owner: str, name: str, value: Any) -> int:
    low, high = _RANGES.get(name, (1, 2**62))
    if not low <= (number := arguments.integer(owner, name, value)) <= high:
        bound = f"at least {low}" if number < low else f"at most {high:,}"
        raise UserError(f"{name}: {number} must be {bound}")
    return number


def _as_list(value: Any) -> list[Any]:
    is_single = isinstance(value, str | bytes) or not isinstance(value, Iterable)
    return [] if value is None else [value] if is_single else list(value)
