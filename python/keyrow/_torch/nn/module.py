"""The base of the modules that own tables."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, cast

import torch
from torch.nn.parallel import DistributedDataParallel

from keyrow._base import _core
from keyrow._tables.config import TableConfig
from keyrow._tables.excess_rows import local_excess, warn_of_excess
from keyrow._torch.devices import CPU, Device, resolve
from keyrow._torch.eager import eager
from keyrow._torch.nn.anchor import Anchor, anchor_of
from keyrow._torch.nn.batch import Layout
from keyrow._torch.nn.dense_tools import keep_anchors_from_dense_tools
from keyrow._torch.nn.local import pool, read_rows
from keyrow._torch.nn.state_entry import StateEntry, refuse_distributed_checkpoint
from keyrow._torch.table import Table
from keyrow._torch.table_state import ENTRIES
from keyrow._torch.tensors import as_float32

if TYPE_CHECKING:
    from typing_extensions import Self

    from keyrow._torch.distributed.module import ModuleShards

_Model = TypeVar("_Model", bound=torch.nn.Module)
_Forward = TypeVar("_Forward", bound=Callable[..., Any])

_INSERT, _PREVIEW, _FIND = _core.LookupMode.INSERT, _core.LookupMode.PREVIEW, _core.LookupMode.FIND
_tables_in_state = ContextVar("tables_in_state", default=True)

keep_anchors_from_dense_tools()


def lookup_call(forward: _Forward) -> _Forward:
    """For a module's `forward`. If one rank refuses its input, the others must hear of it."""

    @wraps(forward)
    def call(module: "TableModule", /, *arguments: Any, **keywords: Any) -> Any:
        if module._shards is None:
            return forward(module, *arguments, **keywords)
        with module._shards.communicator.collective():
            return forward(module, *arguments, **keywords)

    return cast(_Forward, eager(call))


class TableModule(torch.nn.Module):
    """Owns tables. Among its `parameters()` is an anchor for each, which is not in its state."""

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
        self._bound: tuple[list[str], _core.Features] | None = None
        self._shards: ModuleShards | None = None
        self._add_anchors()

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        dense = {name: p for name, p in self._parameters.items() if name not in self._anchors}
        del state["_anchors"]
        return state | {"_parameters": dense, "_bound": None, "_was_under_ddp": False}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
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
        """That of the tables."""
        return next(iter(self._tables.values()))._device

    @property
    def _output_device(self) -> torch.device:
        return self.device if self._destination is None else self._destination.device

    def _add_anchors(self) -> None:
        self._anchors: dict[str, Anchor] = {}
        for table in self._tables.values():
            name = "anchor_" + table.name.replace(".", "_")  # A parameter's name has no dots.
            while name in self._anchors or name in self._parameters:
                name += "_"
            self._anchors[name] = anchor_of(table)
        self._parameters = {**self._anchors, **self._parameters}
        self._place_anchors()

    def _place_anchors(self) -> None:
        for anchor in self._anchors.values():
            anchor.place(self._output_dtype, self._output_device)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> "Self":
        place = self._output_device
        moved = fn(torch.empty(0, dtype=self._output_dtype, device=place))
        if self._destination is not None:
            self._destination = torch.empty(0, device=CPU if moved.is_meta else moved.device)
        elif moved.device != place:
            self._move_tables(resolve(moved.device))
        self._output_dtype = moved.dtype
        self._place_anchors()
        self._parameters.update(dict.fromkeys(self._anchors))  # Torch passes over what is None.
        try:
            super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        finally:
            self._parameters.update(self._anchors)
        return self

    def _move_tables(self, device: torch.device) -> None:
        homes = {table: table.device for table in self._tables.values()}
        try:
            for table in homes:
                table.to(device)
        except MemoryError:
            for table, home in homes.items():
                table.to(home)
            raise

    def _state_prefix(self, table: Table) -> str:
        raise NotImplementedError

    def _feature_tables(self) -> list[Table]:
        """In the order of the output."""
        return [table for table in self._tables.values() for _ in table.config.feature_names]

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name in self._anchors:
            del destination[prefix + name]
        for table in self._tables.values() if _tables_in_state.get() else ():
            state = table._state()
            # First comes an entry of fixed shape, so that torch.distributed.checkpoint's `load`
            # meets its refusal before any mismatch of sizes.
            for name, tensor in ({"seed": state["seed"]} | state).items():
                entry = tensor.as_subclass(StateEntry)
                destination[prefix + self._state_prefix(table) + name] = entry

    def _fqn_modifiers(self) -> NoReturn:
        """`get_state_dict` of torch.distributed.checkpoint asks each module for this."""
        refuse_distributed_checkpoint()

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        missing: list[str] = []
        unexpected: list[str] = []
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing, unexpected, error_msgs
        )
        missing_keys += [path for path in missing if path[len(prefix) :] not in self._anchors]
        checked = []
        own: set[str] = set()
        for table in self._tables.values() if _tables_in_state.get() else ():
            paths = {
                name: prefix + self._state_prefix(table) + name for name in (*ENTRIES, "shard")
            }
            state = {name: state_dict[path] for name, path in paths.items() if path in state_dict}
            missing_keys += [paths[name] for name in ENTRIES if name not in state]
            own.update(paths.values())
            if "keys" in state and "rows" in state:
                checked.append((table, table._check_state(state)))
        unexpected_keys += [path for path in unexpected if path not in own]
        for table, restoration in checked:
            table._restore(restoration)
        warn_of_excess(local_excess(table for table, _ in checked))

    def _mode(self, insert: bool) -> _core.LookupMode:
        if DistributedDataParallel._active_ddp_module is not None and self._shards is None:
            self._was_under_ddp = True
            self._refuse_copies()
        elif self._was_under_ddp and torch._C._current_graph_task_id() >= 0:
            self._refuse_copies()  # Reentrant checkpointing looks up again in the backward pass.
        if not (insert and self.training):
            return _FIND
        return _INSERT if torch.is_grad_enabled() else _PREVIEW

    def _refuse_copies(self) -> None:
        for table in self._tables.values() if torch.is_grad_enabled() else ():
            if table.requires_grad and table._shard is None:
                raise RuntimeError(
                    f"[lookup] table {table.name!r} is not sharded, so under DDP each rank would "
                    "train a copy of its own. Call kr.distributed.shard(model) first, or freeze it"
                )

    def _pool(
        self,
        features: _core.Features,
        width: int,
        ids: torch.Tensor,
        layout: Layout,
        weights: torch.Tensor | None,
        insert: bool,
    ) -> torch.Tensor:
        home, mode = self.device, self._mode(insert)
        if weights is not None:
            weights = as_float32("lookup", "weights", weights)
            weights = weights if weights.is_meta else weights.to(home)
        if self._shards is not None:
            return self._deliver(self._shards.pool(features, ids, layout, weights, mode), ids)
        return self._deliver(pool(features, width, ids, layout, weights, mode, home), ids)

    def _read_rows(
        self,
        features: _core.Features,
        shapes: Sequence[tuple[int, int]],
        ids: torch.Tensor,
        layout: Layout,
        insert: bool,
    ) -> list[torch.Tensor]:
        mode = self._mode(insert)
        if self._shards is not None:
            outputs = self._shards.read_rows(features, shapes, ids, layout, mode)
        else:
            outputs = read_rows(features, shapes, ids, layout, mode, self.device)
        return [self._deliver(output, ids) for output in outputs]

    def _deliver(self, output: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        if output.is_cpu:
            place = ids if ids.is_cuda else self._destination
            output = output if place is None else output.to(place.device)
        return output if self._output_dtype is torch.float32 else output.to(self._output_dtype)


def keep_on_cpu(model: _Model, keep: bool = True) -> _Model:
    """Leaves the model's tables in host memory when the model is moved, and sends only their
    outputs to its device. With `keep=False`, the tables join the model again. Returns the model."""
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"[keep_on_cpu] model must be a module, not {type(model).__name__}")
    for module in model.modules():
        if isinstance(module, TableModule) and keep == (module._destination is None):
            place = module._output_device
            module._move_tables(CPU if keep else place)
            module._destination = torch.empty(0, device=place) if keep else None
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
