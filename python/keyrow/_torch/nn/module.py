"""The base of the modules that own tables."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import torch
from torch.compiler import is_dynamo_compiling

from keyrow._base import _core
from keyrow._base.public import public
from keyrow._tables.config import TableConfig
from keyrow._tables.excess_rows import local_excess, warn_of_excess
from keyrow._torch.devices import CPU, Device, resolve
from keyrow._torch.distributed.module import ModuleShards
from keyrow._torch.eager import eager, refuse_export
from keyrow._torch.frozen.lookup import FrozenTables
from keyrow._torch.internals.ddp import is_in_backward, is_in_ddp_forward
from keyrow._torch.internals.module import AnchoredModule, StateDict
from keyrow._torch.nn.anchor import Anchor
from keyrow._torch.nn.autograd import attach
from keyrow._torch.nn.batch import Layout
from keyrow._torch.nn.dense_tools import keep_anchors_from_dense_tools
from keyrow._torch.nn.local import native_features, pool, read_rows
from keyrow._torch.nn.operators import new_handle, traced_lookup
from keyrow._torch.nn.state_entry import StateEntry
from keyrow._torch.table import Table
from keyrow._torch.table_state import ENTRIES
from keyrow._torch.tensors import as_float32

_Model = TypeVar("_Model", bound=torch.nn.Module)
_Forward = TypeVar("_Forward", bound=Callable[..., Any])

_INSERT, _PREVIEW, _FIND = _core.LookupMode.INSERT, _core.LookupMode.PREVIEW, _core.LookupMode.FIND
_tables_in_state = ContextVar("tables_in_state", default=True)
_SHARDED = (
    "A lookup in sharded Keyrow tables breaks the graph. Compile without fullgraph=True, or only "
    "the dense layers; to export, pass kr.nn.freeze a model that is not sharded"
)

# The engine's features; or, for a module that is frozen or being compiled, the position of each
# feature's input in the batch.
Features = _core.Features | list[int]

keep_anchors_from_dense_tools()


def lookup_call(forward: _Forward) -> _Forward:
    """Decorates a module's `forward`. A compiler sees all of it or none. A sharded module's is a
    collective call, so that one rank's bad input raises on all."""
    untraced = eager(forward)

    @partial(torch.compiler.disable, reason=_SHARDED)
    def collective(shards: ModuleShards, /, *arguments: Any, **keywords: Any) -> Any:
        refuse_export("lookup")
        with shards.communicator.collective():
            return forward(*arguments, **keywords)

    @wraps(forward)
    def call(module: "TableModule", /, *arguments: Any, **keywords: Any) -> Any:
        if module._shards is not None:
            return collective(module._shards, module, *arguments, **keywords)
        if is_dynamo_compiling() and module._is_traceable():
            return forward(module, *arguments, **keywords)
        return untraced(module, *arguments, **keywords)

    # The compiler limits the number of compilations of a code object, so each class gets its own.
    call.__code__ = call.__code__.replace(co_name=forward.__qualname__)  # type: ignore[attr-defined]
    return cast(_Forward, call)


class TableModule(AnchoredModule):
    """Owns tables. Among its `parameters()` is an anchor for each, which is not in its state.

    A copy that `freeze` has made owns none, and has `frozen_tables` instead.
    """

    frozen_tables: FrozenTables
    _was_under_ddp = False

    def __init__(self, configs: Iterable[TableConfig], device: Device) -> None:
        super().__init__()
        self._tables: dict[str, Table] = {}
        for config in configs:
            if config.name in self._tables:
                raise ValueError(f"[table] two tables are named {config.name!r}")
            self._tables[config.name] = Table(config, device)
        self._output_dtype = torch.float32
        # While the tables are kept on the CPU: an empty tensor on the device of the outputs.
        self._destination: torch.Tensor | None = None
        # The keys or the positions of the last batch's inputs, and the engine's features for them.
        self._bound: tuple[list[str] | list[int], _core.Features] | None = None
        self._shards: ModuleShards | None = None
        self._graph_handle = new_handle(self)
        self._add_anchors()

    def __getstate__(self) -> dict[str, Any]:
        shards = self._shards and SimpleNamespace(**self._shards.settings())
        state = super().__getstate__()
        del state["_graph_handle"]
        return state | {"_bound": None, "_was_under_ddp": False, "_shards": shards}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if (shards := state["_shards"]) is not None:
            self._shards = ModuleShards(self._feature_tables(), **vars(shards))
        self._graph_handle = new_handle(self)
        self._add_anchors()

    def __getattr__(self, name: str) -> Any:
        if name == "weight":
            raise AttributeError(
                f"{type(self).__name__} has no dense weight. Read rows with table.get(keys); for "
                "tied output weights or sampled negatives, call the module with insert=False"
            )
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if value is not vars(self).get("_anchors", {}).get(name, value):
            raise RuntimeError(
                f"[parameters] {name} stands for a table, and cannot be replaced. For FSDP, write "
                "fully_shard(kr.distributed.shard(model), "
                "ignored_params={p for p in model.parameters() if not p.numel()})"
            )
        super().__setattr__(name, value)

    @property
    def device(self) -> torch.device:
        """The device of the tables."""
        if not self._tables:
            return self.frozen_tables.device
        return next(iter(self._tables.values()))._device

    @property
    def _readable_tables(self) -> Mapping[str, Table]:
        """A frozen copy's have only the calls that read."""
        return self._tables or self.frozen_tables.tables  # type: ignore[return-value]

    @property
    def _output_device(self) -> torch.device:
        return self.device if self._destination is None else self._destination.device

    def _add_anchors(self) -> None:
        self._register_anchors(
            ("anchor_" + name.replace(".", "_"), Anchor.of(table))  # Torch allows no dots.
            for name, table in self._tables.items()
        )
        self._place_anchors()

    def _place_anchors(self) -> None:
        for table in self._tables.values():
            Anchor.of(table)._place(self._output_dtype, self._output_device)

    def _convert(self, convert: Callable[[torch.Tensor], torch.Tensor]) -> None:
        """A new device moves the tables, and a new dtype is that of the outputs."""
        device = self._output_device
        probe = convert(torch.empty(0, dtype=self._output_dtype, device=device))
        if self._destination is not None:
            self._destination = torch.empty(0, device=CPU if probe.is_meta else probe.device)
        elif probe.device != device and self._tables:
            self._move_tables(resolve(probe.device))
        self._output_dtype = probe.dtype
        self._place_anchors()

    def _move_tables(self, device: torch.device) -> None:
        """Moves all, or none if they do not fit."""
        origins = {table: table.device for table in self._tables.values()}
        try:
            for table in origins:
                table.to(device)
        except MemoryError:
            for table, origin in origins.items():
                table.to(origin)
            raise

    def _state_prefix(self, table: Table) -> str:
        raise NotImplementedError

    def _feature_tables(self) -> list[Table]:
        """The table of each feature, in the order of the output."""
        return [table for table in self._tables.values() for _ in table.config.feature_names]

    def _save_entries(self, state_dict: StateDict, prefix: str) -> None:
        for table in self._tables.values() if _tables_in_state.get() else ():
            state = table._state()
            # First comes an entry of fixed shape, so that torch.distributed.checkpoint's `load`
            # meets its refusal before any mismatch of sizes.
            for name, tensor in ({"seed": state["seed"]} | state).items():
                entry = tensor.as_subclass(StateEntry)
                state_dict[prefix + self._state_prefix(table) + name] = entry

    def _load_entries(self, state_dict: StateDict, prefix: str) -> tuple[list[str], set[str]]:
        missing: list[str] = []
        known: set[str] = set()
        checked = []
        for table in self._tables.values() if _tables_in_state.get() else ():
            keys = {name: prefix + self._state_prefix(table) + name for name in (*ENTRIES, "shard")}
            state = {name: state_dict[key] for name, key in keys.items() if key in state_dict}
            missing += [keys[name] for name in ENTRIES if name not in state]
            known.update(keys.values())
            if "keys" in state and "rows" in state:
                checked.append((table, table._check_state(state)))
        for table, restoration in checked:
            table._restore(restoration)
        warn_of_excess(local_excess(table for table, _ in checked))
        return missing, known

    def _is_traceable(self) -> bool:
        """Whether the compiler that is running can record this module's lookup."""
        return True

    def _features_at(self, inputs: list[int]) -> Features:
        """For a batch that has each feature's input at this position."""
        if is_dynamo_compiling() or not self._tables:
            return inputs
        bound = self._bound
        if bound is None or bound[0] != inputs:
            bound = self._bound = inputs, native_features(self._feature_tables(), inputs)
        return bound[1]

    def _mode(self, insert: bool) -> _core.LookupMode:
        if not (insert and self.training):
            return _FIND
        return _INSERT if torch.is_grad_enabled() else _PREVIEW

    def _check_ddp(self, grad_enabled: bool) -> None:
        if is_in_ddp_forward():
            self._was_under_ddp = True
        elif not (self._was_under_ddp and is_in_backward()):
            return  # But reentrant checkpointing repeats a lookup in the backward pass.
        for table in self._tables.values() if grad_enabled else ():
            if table.requires_grad and table._shard is None:
                raise RuntimeError(
                    f"[lookup] table {table.name!r} is not sharded, so under DDP each rank would "
                    "train a copy of its own. Call kr.distributed.shard(model) first, or freeze it"
                )

    def _pool(
        self,
        features: Features,
        width: int,
        ids: torch.Tensor,
        layout: Layout,
        weights: torch.Tensor | None,
        insert: bool,
    ) -> torch.Tensor:
        device, mode = self.device, self._mode(insert)
        if weights is not None:
            weights = as_float32("lookup", "weights", weights)
            weights = weights if weights.is_meta else weights.to(device)
        if isinstance(features, list):
            if self._tables:
                shapes = [(layout[3], width)]
                [output] = traced_lookup(self, features, shapes, ids, layout, weights, mode, True)
            else:
                output = self.frozen_tables.pool(features, ids, layout, weights)
        elif self._shards is not None:
            output = self._shards.pool(features, ids, layout, weights, mode)
        else:
            self._check_ddp(torch.is_grad_enabled())
            plan, output = pool(features, width, ids, layout, weights, mode, device)
            output = attach(plan, output, 0, weights)
        return self._finish_output(output, ids)

    def _read_rows(
        self,
        features: Features,
        shapes: Sequence[tuple[int, int]],
        ids: torch.Tensor,
        layout: Layout,
        insert: bool,
    ) -> list[torch.Tensor]:
        mode = self._mode(insert)
        if isinstance(features, list):
            if self._tables:
                outputs = traced_lookup(self, features, shapes, ids, layout, None, mode, False)
            else:
                outputs = self.frozen_tables.read_rows(features, shapes, ids, layout)
        elif self._shards is not None:
            outputs = self._shards.read_rows(features, shapes, ids, layout, mode)
        else:
            self._check_ddp(torch.is_grad_enabled())
            plan, outputs = read_rows(features, shapes, ids, layout, mode, self.device)
            outputs = [attach(plan, output, index) for index, output in enumerate(outputs)]
        return [self._finish_output(output, ids) for output in outputs]

    def _finish_output(self, output: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        """Gives an output the module's dtype. From CPU tables, it goes to the GPU of the ids or of
        the rest of the model."""
        if output.is_cpu:
            target = ids if ids.is_cuda else self._destination
            output = output if target is None else output.to(target.device)
        return output if self._output_dtype is torch.float32 else output.to(self._output_dtype)


@public("keyrow.nn")
def keep_on_cpu(model: _Model, keep: bool = True) -> _Model:
    """Leaves the model's tables in host memory when the model is moved, and sends only their
    outputs to its device. With `keep=False`, the tables join the model again. Returns the model."""
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"[keep_on_cpu] model must be a module, not {type(model).__name__}")
    for module in model.modules():
        if isinstance(module, TableModule) and keep == (module._destination is None):
            device = module._output_device
            module._move_tables(CPU if keep else device)
            module._destination = torch.empty(0, device=device) if keep else None
    return model


@contextmanager
def without_tables() -> Iterator[None]:
    """Leaves the tables out of `state_dict` and `load_state_dict`, on this thread."""
    token = _tables_in_state.set(False)
    try:
        yield
    finally:
        _tables_in_state.reset(token)


def tables_in(module: torch.nn.Module) -> list[Table]:
    """The tables of a module and of all its descendants."""
    owners = (child for child in module.modules() if isinstance(child, TableModule))
    return list(dict.fromkeys(table for owner in owners for table in owner._tables.values()))
