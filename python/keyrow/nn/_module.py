"""The base of the modules that own tables."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

import torch

from keyrow import _core
from keyrow._arrays import as_float32, capsule, empty, export
from keyrow._config import TableConfig
from keyrow._devices import CPU, Device, resolve, with_torchs_spare_memory
from keyrow._eager import refuse_tracing
from keyrow._table import Table
from keyrow._table_state import ENTRIES
from keyrow.nn._autograd import attach

if TYPE_CHECKING:
    from typing_extensions import Self

_Model = TypeVar("_Model", bound=torch.nn.Module)

# The bounds of the bags, their format, the numbers of inputs and of samples, and those of each
# input's ids if they are known.
Layout = tuple[torch.Tensor | None, _core.BagFormat, int, int, Sequence[int]]

_INSERT, _PREVIEW, _FIND = _core.LookupMode.INSERT, _core.LookupMode.PREVIEW, _core.LookupMode.FIND
_LENGTHS = _core.BagFormat.LENGTHS
_tables_in_state = ContextVar("tables_in_state", default=True)


class TableModule(torch.nn.Module):
    """Owns tables, which are not among its `parameters()`."""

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

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_bound": None}  # type: ignore[no-any-return, no-untyped-call]

    def __getattr__(self, name: str) -> Any:
        if name == "weight":
            raise AttributeError(
                f"{type(self).__name__} has no dense weight. Read rows with table.get(keys); for "
                "tied output weights or sampled negatives, call the module with insert=False"
            )
        return super().__getattr__(name)

    @property
    def device(self) -> torch.device:
        """That of the tables."""
        return next(iter(self._tables.values()))._device

    def requires_grad_(self, requires_grad: bool = True) -> "Self":
        """Freezes or thaws this module's tables."""
        for table in self._tables.values():
            table.requires_grad_(requires_grad)
        return super().requires_grad_(requires_grad)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> "Self":
        place = self.device if self._destination is None else self._destination.device
        moved = fn(torch.empty(0, dtype=self._output_dtype, device=place))
        if self._destination is not None:
            self._destination = torch.empty(0, device=CPU if moved.is_meta else moved.device)
        elif moved.device != place:
            self._move_tables(resolve(moved.device))
        self._output_dtype = moved.dtype
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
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

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for table in self._tables.values() if _tables_in_state.get() else ():
            for name, tensor in table._state().items():
                destination[prefix + self._state_prefix(table) + name] = tensor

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
        unexpected: list[str] = []
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected, error_msgs
        )
        checked = []
        own: set[str] = set()
        for table in self._tables.values() if _tables_in_state.get() else ():
            paths = {name: prefix + self._state_prefix(table) + name for name in ENTRIES}
            state = {name: state_dict[path] for name, path in paths.items() if path in state_dict}
            missing_keys += [path for name, path in paths.items() if name not in state]
            own.update(paths.values())
            if "keys" in state and "rows" in state:
                checked.append((table, table._check_state(state)))
        unexpected_keys += [path for path in unexpected if path not in own]
        for table, restoration in checked:
            table._restore(restoration)

    def _mode(self, insert: bool) -> _core.LookupMode:
        if not (insert and self.training):
            return _FIND
        return _INSERT if torch.is_grad_enabled() else _PREVIEW

    @with_torchs_spare_memory
    def _pool(
        self,
        features: _core.Features,
        width: int,
        ids: torch.Tensor,
        layout: Layout,
        weights: torch.Tensor | None,
        insert: bool,
    ) -> torch.Tensor:
        home = self.device
        if weights is not None:
            weights = as_float32("lookup", "weights", weights)
            weights = weights if weights.is_meta else weights.to(home)
        batch = _batch(ids, layout, weights, home)
        output = empty((layout[3], width), device=home)
        plan = features.lookup(batch, capsule(output), self._mode(insert))
        return self._deliver(attach(plan, output, 0, weights), ids)

    @with_torchs_spare_memory
    def _read_rows(
        self,
        features: _core.Features,
        shapes: Iterable[tuple[int, int]],
        ids: torch.Tensor,
        layout: Layout,
        insert: bool,
    ) -> list[torch.Tensor]:
        home = self.device
        batch = _batch(ids, layout, None, home)
        outputs = [empty(shape, device=home) for shape in shapes]
        exported = [capsule(output) for output in outputs]
        plan = features.lookup_sequences(batch, exported, self._mode(insert))
        return [
            self._deliver(attach(plan, output, index), ids) for index, output in enumerate(outputs)
        ]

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
            place = module.device if module._destination is None else module._destination.device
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


def _batch(
    ids: torch.Tensor, layout: Layout, weights: torch.Tensor | None, home: torch.device
) -> tuple[Any, ...]:
    refuse_tracing("lookup")
    bags, form, inputs, samples, counts = layout
    name = "lengths" if form is _LENGTHS else "offsets"
    return (
        export("lookup", "ids", ids, home),
        None if bags is None else export("lookup", name, bags, home),
        form,
        inputs,
        samples,
        None if weights is None else export("lookup", "weights", weights, home),
        counts,
    )
