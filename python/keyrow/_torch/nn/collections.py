"""The counterparts of TorchRec's collections: many tables, one native call."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, cast

import torch
from torch.compiler import is_dynamo_compiling

from keyrow._base import _core
from keyrow._base.public import public
from keyrow._tables.config import TableConfig
from keyrow._torch.devices import Device
from keyrow._torch.eager import is_traced
from keyrow._torch.internals.symbolic_sizes import can_trace_values
from keyrow._torch.jagged.jagged_tensor import JaggedTensor
from keyrow._torch.jagged.keyed_jagged_tensor import VARIABLE_BATCH, KeyedJaggedTensor, position_of
from keyrow._torch.jagged.keyed_tensor import KeyedTensor
from keyrow._torch.nn.batch import LENGTHS, Layout
from keyrow._torch.nn.local import native_features
from keyrow._torch.nn.module import Features, TableModule, lookup_call
from keyrow._torch.nn.pooling import PoolingModule
from keyrow._torch.nn.torchrec import as_table_config
from keyrow._torch.table import Table

if TYPE_CHECKING:
    from keyrow._torch.distributed.module import ModuleShards


class _Collection(TableModule):
    def __init__(self, tables: Iterable[TableConfig | Any], device: Device) -> None:
        configs = [as_table_config(config) for config in tables]
        if not configs:
            raise ValueError("[table] a collection needs at least one table")
        super().__init__(configs, device)
        # The name of each feature and of its table, in the order of the output.
        self._uses = [(name, c.name) for c in configs for name in c.feature_names]
        uses = Counter(name for name, _ in self._uses)
        self._names = [f"{name}@{table}" if uses[name] > 1 else name for name, table in self._uses]
        self._dims = [self._tables[table].dim for _, table in self._uses]
        for name in self._names:
            position_of(name, self._names)

    @property
    def tables(self) -> Mapping[str, Table]:
        return MappingProxyType(self._readable_tables)

    def extra_repr(self) -> str:
        return "\n".join(map(repr, self.tables.values()))

    def _state_prefix(self, table: Table) -> str:
        return f"tables.{table.name}."

    def _bind(self, keys: list[str], uses: list[tuple[str, str]]) -> Features:
        """The features for a batch with these keys. The engine's are cached by `keys` alone, so a
        module must always give the same `uses`."""
        if is_dynamo_compiling() or not self._tables:
            return [position_of(name, keys) for name, _ in uses]
        bound = self._bound
        if bound is None or bound[0] != keys:
            tables = [self._tables[table] for _, table in uses]
            inputs = [position_of(name, keys) for name, _ in uses]
            bound = self._bound = list(keys), native_features(tables, inputs)
        return bound[1]

    @staticmethod
    def _layout(features: KeyedJaggedTensor) -> Layout:
        is_ours = isinstance(features, KeyedJaggedTensor)
        if not is_ours:
            _check_foreign(features)
        keys = features.keys()
        bags, form = features.lengths_or_none(), LENGTHS
        if bags is None:
            bags, form = features.offsets(), _core.BagFormat.OFFSETS
        counts: Sequence[int] = ()  # A graph must not depend on them.
        if bags.is_cuda and len(keys) > 1 and not is_traced():
            # A batch remembers these once they have been read, which spares the engine a wait.
            counts = features.length_per_key()
        elif not is_ours and not is_traced():
            # For the engine to check.
            counts = cast(Any, features).length_per_key_or_none() or ()
        return bags, form, len(keys), features.stride(), counts


def _check_foreign(features: Any) -> None:
    """It may be TorchRec's."""
    if not hasattr(features, "offsets_or_none") or not hasattr(features, "keys"):
        raise TypeError(
            f"[lookup] features must be a KeyedJaggedTensor, not {type(features).__name__}"
        )
    inverse = getattr(features, "inverse_indices_or_none", None)
    if features.variable_stride_per_key() or (inverse is not None and inverse()):
        raise ValueError(f"[lookup] {VARIABLE_BATCH}")


@public("keyrow.nn")
class EmbeddingBagCollection(_Collection, PoolingModule):
    """Pools the bags of many features, in many tables, into one tensor.

    The output is in table order, then feature order. A feature that is in several tables is named
    `feature@table`. With `is_weighted`, each row is multiplied by its id's weight.
    """

    def __init__(
        self, tables: Iterable[TableConfig | Any], is_weighted: bool = False, device: Device = None
    ) -> None:
        if not isinstance(is_weighted, bool):
            raise TypeError(f"[table] is_weighted must be True or False, not {is_weighted!r}")
        super().__init__(tables, device)
        self._is_weighted = is_weighted
        self._width = sum(self._dims)

    @lookup_call
    def forward(self, features: KeyedJaggedTensor, *, insert: bool = True) -> KeyedTensor:
        layout, uses, shards = self._layout(features), self._uses, self._shards
        if shards is not None and shards.is_global:
            uses = [
                u for u, o in zip(uses, shards.owners, strict=True) if o == shards.communicator.rank
            ]
        native = self._bind(features.keys(), uses)
        weights = features.weights_or_none() if self._is_weighted else None
        if self._is_weighted and weights is None and uses:
            raise ValueError("[lookup] the collection is weighted, and the batch has no weights")
        output = self._pool(native, self._width, features.values(), layout, weights, insert)
        return KeyedTensor._of(self._names, self._dims, output)

    def embedding_bag_configs(self) -> list[TableConfig]:
        return [table.config for table in self._readable_tables.values()]

    def is_weighted(self) -> bool:
        return self._is_weighted


@public("keyrow.nn")
class EmbeddingCollection(_Collection):
    """One row per id, for many features in many tables: sequences.

    The tables may differ in `dim`, and their `pooling` is not read. With `need_indices`, each
    result carries its ids as its weights, as in TorchRec.
    """

    def __init__(
        self,
        tables: Iterable[TableConfig | Any],
        *,
        need_indices: bool = False,
        device: Device = None,
    ) -> None:
        super().__init__(tables, device)
        self._need_indices = bool(need_indices)

    @lookup_call
    def forward(
        self, features: KeyedJaggedTensor, *, insert: bool = True
    ) -> dict[str, JaggedTensor]:
        if self._shards is not None and self._shards.is_global:
            features = self._local_samples(self._shards, features)
        layout = self._layout(features)
        native = self._bind(features.keys(), self._uses)
        if not isinstance(features, KeyedJaggedTensor):
            features = KeyedJaggedTensor(
                features.keys(),
                features.values(),
                lengths=features.lengths(),
                length_per_key=layout[4] or None,
            )
        positions = native if isinstance(native, list) else native.inputs()
        if not self._tables and features.values().is_cpu:
            features._check()  # A frozen copy's lookup cannot name the bag that is wrong.
        indices: Sequence[torch.Tensor | None] = [None] * len(positions)
        if self._need_indices:
            indices = parts = [features._tensors(p, p + 1)[0] for p in positions]
            counts = [part.shape[0] for part in parts]
        else:
            counts = features._counts_at(positions)
        shapes = list(zip(counts, self._dims, strict=True))
        outputs = self._read_rows(native, shapes, features.values(), layout, insert)
        # The results must outlive the batch's buffers.
        device = outputs[0].device
        copies = features._copied_lengths(positions, device)
        return {
            name: JaggedTensor._from_leaves(
                {
                    "values": rows,
                    "weights": None if ids is None else ids.to(device, copy=True),
                    "lengths": lengths,
                }
            )
            for name, rows, ids, lengths in zip(self._names, outputs, indices, copies, strict=True)
        }

    def _is_traceable(self) -> bool:
        return bool(can_trace_values())  # The outputs' sizes are sums of lengths.

    def _local_samples(
        self, shards: "ModuleShards", features: KeyedJaggedTensor
    ) -> KeyedJaggedTensor:
        """From all samples of this rank's features to this rank's samples of all features."""
        layout = self._layout(features)
        # A feature of several tables comes from the rank that has the last.
        sources = {name: owner for (name, _), owner in zip(self._uses, shards.owners, strict=True)}
        provided = [name for name, owner in sources.items() if owner == shards.communicator.rank]
        inputs = [position_of(name, features.keys()) for name in provided]
        local = shards.local_samples(features.values(), layout, inputs)
        lengths, _, _, samples, counts = local.layout
        names = sorted(sources, key=sources.__getitem__)
        return KeyedJaggedTensor(
            names, local.ids, lengths=lengths, stride=samples, length_per_key=list(counts)
        ).to(features.values().device)

    def embedding_configs(self) -> list[TableConfig]:
        return [table.config for table in self._readable_tables.values()]

    def embedding_dim(self) -> int:
        if len(dims := sorted(set(self._dims))) > 1:
            raise ValueError(f"[embedding_dim] the tables have several dims: {dims}")
        return dims[0]

    def embedding_names_by_table(self) -> list[list[str]]:
        pairs = list(zip(self._names, self._uses, strict=True))
        return [[name for name, use in pairs if use[1] == table] for table in self.tables]

    def need_indices(self) -> bool:
        return self._need_indices
