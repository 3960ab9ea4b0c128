"""The distributions of a row's first value."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar

from keyrow._base import _core
from keyrow._base.arguments import real
from keyrow._base.public import public


@dataclass(frozen=True)
class Initializer:
    _native_type: ClassVar[Any]

    def __post_init__(self) -> None:
        for field in fields(self):
            value = real(type(self).__name__, field.name, getattr(self, field.name))
            object.__setattr__(self, field.name, value)
        options = _core.TableOptions()
        options.dim = 1
        options.init = self._native()
        options.validate()

    def _native(self) -> Any:
        return self._native_type(*(getattr(self, field.name) for field in fields(self)))

    def _largest_magnitude(self) -> float:
        raise NotImplementedError


@public("keyrow")
@dataclass(frozen=True)
class Uniform(Initializer):
    """Uniform between `low` and `high`."""

    low: float = -0.01
    high: float = 0.01
    _native_type = _core.Uniform

    def _largest_magnitude(self) -> float:
        return max(abs(self.low), abs(self.high))


@public("keyrow")
@dataclass(frozen=True)
class Normal(Initializer):
    """Normal with this mean and standard deviation."""

    mean: float = 0.0
    std: float = 1.0
    _native_type = _core.Normal

    def _largest_magnitude(self) -> float:
        return abs(self.mean) + 5.3 * self.std  # The engine's 23 random bits reach no farther.


@public("keyrow")
@dataclass(frozen=True)
class TruncatedNormal(Initializer):
    """Normal, cut at two standard deviations from the mean."""

    mean: float = 0.0
    std: float = 1.0
    _native_type = _core.TruncatedNormal

    def _largest_magnitude(self) -> float:
        return abs(self.mean) + 2 * self.std


@public("keyrow")
@dataclass(frozen=True)
class Constant(Initializer):
    """The same value in every column."""

    value: float = 0.0
    _native_type = _core.Constant

    def _largest_magnitude(self) -> float:
        return abs(self.value)
