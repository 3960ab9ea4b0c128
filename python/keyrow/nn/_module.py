"""The base of the modules that own tables."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import torch

from keyrow import _core
from keyrow._arrays import as_float32, capsule, empty, export
from keyrow._config import TableConfig
from keyrow._eager import refuse_tracing
from keyrow._table import Table
from keyrow._table_state import ENTRIES
from keyrow.nn._autograd import attach

if TYPE_CHECKING:
    from typing_extensions import Self

Device = torch.device | str | int | None

# The bounds of the bags, their format, and the numbers of inputs and of samples.
Layout = tuple[torch.Tensor | None, _core.BagFormat, int, int]

_INSERT, _PREVIEW, _FIND = _core.LookupMode.INSERT, _core.LookupMode.PREVIEW, _core.LookupMode.FIND
_LENGTHS = _core.BagFormat.LENGTHS


class TableModule(torch.nn.Module):
    """Owns tables, which are not among its `parameters()`."""

    def __init__(self, configs: Iterable[TableConfig], device: Device) -> None:
        super().__init__()
        if device is not None:
            _check_device(torch.device(device))
        self._tables: dict[str, Table] = {}
        for config in configs:
            if config.name in self._tables:
                raise ValueError(f"[table] two tables are named {config.name!r}")
            self._tables[config.name] = Table(config)
        self._output_dtype = torch.float32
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

    def requires_grad_(self, requires_grad: bool = True) -> "Self":
        """Freezes or thaws this module's tables."""
        for table in self._tables.values():
            table.requires_grad_(requires_grad)
        return super().requires_grad_(requires_grad)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> "Self":
        moved = fn(torch.empty(0, dtype=self._output_dtype, device="cpu"))
        _check_device(moved.device)
        self._output_dtype = moved.dtype
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        return self

    def _state_prefix(self, table: Table) -> str:
        raise NotImplementedError

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for table in self._tables.values():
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
        for table in self._tables.values():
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

    def _pool(
        self,
        features: _core.Features,
        width: int,
        ids: torch.Tensor,
        layout: Layout,
        weights: torch.Tensor | None,
        insert: bool,
    ) -> torch.Tensor:
        if weights is not None:
            weights = as_float32("lookup", "weights", weights)
        batch = _batch(ids, layout, weights)
        output = empty((layout[3], width))
        plan = features.lookup(batch, capsule(output), self._mode(insert))
        return self._cast(attach(plan, output, 0, weights))

    def _read_rows(
        self,
        features: _core.Features,
        shapes: Iterable[tuple[int, int]],
        ids: torch.Tensor,
        layout: Layout,
        insert: bool,
    ) -> list[torch.Tensor]:
        batch = _batch(ids, layout, None)
        outputs = [empty(shape) for shape in shapes]
        exported = [capsule(output) for output in outputs]
        plan = features.lookup_sequences(batch, exported, self._mode(insert))
        return [self._cast(attach(plan, output, index)) for index, output in enumerate(outputs)]

    def _cast(self, output: torch.Tensor) -> torch.Tensor:
        return output if self._output_dtype is torch.float32 else output.to(self._output_dtype)


def tables_in(module: torch.nn.Module) -> list[Table]:
    """The tables of a module and of all its descendants."""
    owners = (child for child in module.modules() if isinstance(child, TableModule))
    return list(dict.fromkeys(table for owner in owners for table in owner._tables.values()))


def _batch(ids: torch.Tensor, layout: Layout, weights: torch.Tensor | None) -> tuple[Any, ...]:
    refuse_tracing("lookup")
    bags, form, inputs, samples = layout
    name = "lengths" if form is _LENGTHS else "offsets"
    return (
        export("lookup", "ids", ids),
        None if bags is None else export("lookup", name, bags),
        form,
        inputs,
        samples,
        None if weights is None else export("lookup", "weights", weights),
    )


def _check_device(device: torch.device) -> None:
    if device.type not in ("cpu", "meta"):
        raise RuntimeError(f"[table] cannot be on {device}: this build has only the CPU back end")
