"""The description of a table."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, TypedDict

from keyrow._base import _core
from keyrow._base.arguments import integer
from keyrow._base.public import public
from keyrow._tables.initializers import Initializer, Uniform

POOLINGS = {"sum": _core.Pooling.SUM, "mean": _core.Pooling.MEAN}
_ROW_TYPES = {
    "float32": _core.RowType.FLOAT32,
    "float16": _core.RowType.FLOAT16,
    "bfloat16": _core.RowType.BFLOAT16,
}
_MAX_VALUES = {"float32": (2 - 2**-23) * 2**127, "float16": 65504, "bfloat16": (2 - 2**-7) * 2**127}
_EVICTIONS = {"lru": _core.Eviction.LRU, "lfu": _core.Eviction.LFU}
MAX_NAME_LENGTH = 128


class Options(TypedDict, total=False):
    """The options of `TableConfig` that the single-table modules take too."""

    dtype: Any
    init: Initializer
    seed: int | None
    padding_idx: int | None
    min_count: int
    max_rows: int | None
    eviction: str
    ttl_steps: int | None


@public("keyrow")
@dataclass(frozen=True)
class TableConfig:
    """A table's name, width and options.

    Args:
        name: Any text of 1 to 128 characters.
        dim: The width of a row, 1 to 8,192.
        features: The input keys that a collection looks up in this table; by default its name.
        pooling: `"sum"` or `"mean"`.
        dtype: How rows are stored: float32, float16 or bfloat16, as a type of torch or NumPy, or
            by name.
        init: The distribution of a row's first value.
        seed: With the name and the key, decides a row's first value. By default it is drawn when
            the table is made, from torch's generator or, for `kr.arrays`, from NumPy's.
        padding_idx: This key reads as zeros, gets no row and is left out of means.
        min_count: Above 1, a key reads as zeros, and gets its row at the end of the step in which
            it has occurred this often.
        max_rows: After each step there are at most this many rows, and four times as many keys
            that wait for one.
        eviction: Which rows are evicted first: `"lru"`, the least recently used, or `"lfu"`,
            the least often used.
        ttl_steps: A row, or a waiting key's count, goes when no step has touched it for longer.
    """

    name: str
    dim: int
    _: KW_ONLY
    features: Sequence[str] | None = None
    pooling: str = "sum"
    dtype: Any = "float32"
    init: Initializer = field(default_factory=Uniform)
    seed: int | None = None
    padding_idx: int | None = None
    min_count: int = 1
    max_rows: int | None = None
    eviction: str = "lru"
    ttl_steps: int | None = None

    def __post_init__(self) -> None:
        for name in ("dim", "min_count", "seed", "padding_idx", "max_rows", "ttl_steps"):
            if (value := getattr(self, name)) is not None or name in ("dim", "min_count"):
                value = integer("table", name, value, unsigned_too=name == "seed")
                object.__setattr__(self, name, value)
        check_name("table", "name", self.name)
        object.__setattr__(self, "features", self._checked_features())
        if not isinstance(self.pooling, str) or self.pooling not in POOLINGS:
            raise ValueError(f"[table] pooling = {self.pooling!r} must be 'sum' or 'mean'")
        if not isinstance(self.eviction, str) or self.eviction not in _EVICTIONS:
            raise ValueError(f"[table] eviction = {self.eviction!r} must be 'lru' or 'lfu'")
        if self._dtype_name not in _ROW_TYPES:
            raise TypeError(
                f"[table] dtype must be float32, float16 or bfloat16, not {self.dtype!r}"
            )
        if not isinstance(self.init, Initializer):
            raise TypeError(
                "[table] init must be a kr.Uniform, kr.Normal, kr.TruncatedNormal or kr.Constant, "
                f"not {self.init!r}"
            )
        self._native().validate()

    @property
    def feature_names(self) -> list[str]:
        """`features`, under TorchRec's name."""
        return list(self.features or [self.name])

    @property
    def embedding_dim(self) -> int:
        """`dim`, under TorchRec's name."""
        return self.dim

    def __eq__(self, other: object) -> bool:
        """It does not matter how `dtype` is spelt, or whether the default feature is named."""
        return isinstance(other, TableConfig) and self._values() == other._values()

    def __hash__(self) -> int:
        return hash(self._values())

    @property
    def _dtype_name(self) -> str:
        return str(getattr(self.dtype, "__name__", self.dtype)).removeprefix("torch.")

    def _values(self) -> tuple[object, ...]:
        values = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        values |= {"dtype": self._dtype_name, "features": tuple(self.feature_names)}
        return tuple(values.values())

    def _checked_features(self) -> list[str] | None:
        if self.features is None:
            return None
        if isinstance(self.features, str) or not isinstance(self.features, Sequence):
            raise TypeError(f"[table] features must be a list of names, not {self.features!r}")
        for feature in self.features:
            check_name("table", "a feature's name", feature)
        if not self.features or len(set(self.features)) < len(self.features):
            raise ValueError(f"[table] features = {self.features!r} must be distinct and not empty")
        return list(self.features)

    def _native(self) -> _core.TableOptions:
        options = _core.TableOptions()
        options.name = self.name
        options.dim = self.dim
        options.dtype = _ROW_TYPES[self._dtype_name]
        options.init = self.init._native()
        options.seed = (self.seed or 0) % 2**64
        options.padding_idx = self.padding_idx
        options.min_count = self.min_count
        options.max_rows = self.max_rows
        options.eviction = _EVICTIONS[self.eviction]
        options.ttl_steps = self.ttl_steps
        return options


def check_new_table(config: TableConfig) -> None:
    """What a new table's config must pass, and a stored table's need not."""
    if not isinstance(config, TableConfig):
        raise TypeError(f"[table] config must be a kr.TableConfig, not {config!r}")
    if config.init._largest_magnitude() > (largest := _MAX_VALUES[config._dtype_name]):
        raise ValueError(
            f"[table] init = {config.init} gives values beyond {largest:g}, the largest of "
            f"{config._dtype_name}. Choose a smaller init"
        )


def check_name(operation: str, what: str, name: object) -> None:
    if not isinstance(name, str):
        raise TypeError(f"[{operation}] {what} must be text, not {name!r}")
    if not 1 <= len(name) <= MAX_NAME_LENGTH:
        raise ValueError(f"[{operation}] {what} has {len(name)} characters, not 1 to 128")
    name.encode()  # A lone surrogate is a UnicodeEncodeError, which is a ValueError.
