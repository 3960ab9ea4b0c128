"""The counterparts of TorchRec's collections: many tables, one native call."""

from collections import Counter
from collections.abc import Iterable, Mapping
from types import MappingProxyType

from keyrow import _core
from keyrow._config import POOLINGS, TableConfig
from keyrow._keyed import KeyedTensor
from keyrow._keyed_jagged import VARIABLE_BATCH, KeyedJaggedTensor, position_of
from keyrow._table import Table
from keyrow.nn._module import Device, Layout, TableModule


class _Collection(TableModule):
    def __init__(self, tables: Iterable[TableConfig], device: Device) -> None:
        configs = list(tables)
        for config in configs:
            if not isinstance(config, TableConfig):
                raise TypeError(f"[table] tables must be kr.TableConfigs, not {config!r}")
        if not configs:
            raise ValueError("[table] a collection needs at least one table")
        super().__init__(configs, device)
        # One entry per feature, in the order of the output.
        self._uses = [(name, c.name) for c in configs for name in c.feature_names]
        uses = Counter(name for name, _ in self._uses)
        self._names = [f"{name}@{table}" if uses[name] > 1 else name for name, table in self._uses]
        self._dims = [self._tables[table].dim for _, table in self._uses]
        for name in self._names:
            position_of(name, self._names)
        self._bound: tuple[list[str], _core.Features] | None = None

    @property
    def tables(self) -> Mapping[str, Table]:
        return MappingProxyType(self._tables)

    def extra_repr(self) -> str:
        return "\n".join(map(repr, self._tables.values()))

    def _bind(self, features: KeyedJaggedTensor) -> tuple[_core.Features, Layout]:
        """Matches this collection's features to a batch's keys, and reads its layout."""
        if not hasattr(features, "offsets_or_none") or not hasattr(features, "keys"):
            raise TypeError(
                f"[lookup] features must be a KeyedJaggedTensor, not {type(features).__name__}"
            )
        if features.variable_stride_per_key():
            raise ValueError(f"[lookup] {VARIABLE_BATCH}")
        keys = features.keys()
        bound = self._bound
        if bound is None or bound[0] != keys:
            native = _core.Features()
            for name, table_name in self._uses:
                table = self._tables[table_name]
                native.add(table._native, position_of(name, keys), POOLINGS[table.config.pooling])
            bound = self._bound = list(keys), native
        bags, form = features.lengths_or_none(), _core.BagFormat.LENGTHS
        if bags is None:
            bags, form = features.offsets(), _core.BagFormat.OFFSETS
        return bound[1], (bags, form, len(keys), features.stride())


class EmbeddingBagCollection(_Collection):
    """Pools the bags of many features, in many tables, into one tensor.

    The output is in table order, then feature order. A feature that is in several tables is named
    `feature@table`. With `is_weighted`, each row is multiplied by its id's weight.
    """

    def __init__(
        self, tables: Iterable[TableConfig], is_weighted: bool = False, device: Device = None
    ) -> None:
        super().__init__(tables, device)
        self._is_weighted = bool(is_weighted)
        self._width = sum(self._dims)

    def forward(self, features: KeyedJaggedTensor, *, insert: bool = True) -> KeyedTensor:
        native, layout = self._bind(features)
        weights = features.weights_or_none() if self._is_weighted else None
        if self._is_weighted and weights is None:
            raise ValueError("[lookup] the collection is weighted, and the batch has no weights")
        output = self._pool(native, self._width, features.values(), layout, weights, insert)
        return KeyedTensor(self._names, self._dims, output)

    def embedding_bag_configs(self) -> list[TableConfig]:
        return [table.config for table in self._tables.values()]

    def is_weighted(self) -> bool:
        return self._is_weighted
