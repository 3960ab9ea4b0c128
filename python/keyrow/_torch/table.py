"""Direct access to one table."""

import dataclasses
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from keyrow._base import _core
from keyrow._base.public import public
from keyrow._tables.base import BaseTable
from keyrow._tables.config import TableConfig, check_new_table
from keyrow._tables.keys import integer_array
from keyrow._torch import devices
from keyrow._torch.devices import CPU, Device, with_torchs_spare_memory
from keyrow._torch.distributed.communicator import Communicator
from keyrow._torch.eager import eager, refuse_export
from keyrow._torch.table_shard import TableShard, check_mark, mark_of
from keyrow._torch.table_state import Restoration, from_arrays, read_state, to_arrays
from keyrow._torch.tensors import as_float32, capsule, check_tensor, export

Keys = torch.Tensor | npt.NDArray[Any] | Sequence[int] | int


@public("keyrow")
class Table(BaseTable):
    """Maps any 64-bit key to its own row, and grows as keys arrive.

    Modules make their own tables: see `module.table` and `collection.tables`. Keys are given as an
    int32 or int64 tensor or array of any shape, or as Python integers. Arguments may be on the CPU
    or on a GPU; results are on the table's device.
    """

    _shard: TableShard | None = None
    # The tables whose gradients are measured together with its own: those of its optimizer.
    _measured_with: Iterable["Table"] = ()
    _norm: tuple[object, float | None] = None, None  # A `_gradient_version`, and the norm at it.

    def __init__(self, config: TableConfig, device: Device = None) -> None:
        check_new_table(config)
        self._start(config, device)

    @with_torchs_spare_memory
    def _start(self, config: TableConfig, device: Device) -> None:
        """Without the checks for a new table, which a stored one need not pass."""
        seed = (
            int(torch.randint(2**63 - 1, (), device="cpu")) if config.seed is None else config.seed
        )
        dtype = getattr(torch, config._dtype_name)
        self._config = config = dataclasses.replace(config, seed=seed, dtype=dtype)
        self._device = devices.resolve(device)
        self._native = _core.Table(config._native(), devices.native(self._device))
        self._requires_grad = True  # As the engine has it, but where a compiler can read it.

    @staticmethod
    def _sharded(
        config: TableConfig, device: Device, communicator: Communicator, owner: int | None
    ) -> "Table":
        """This rank's part, empty."""
        max_rows = config.max_rows
        if max_rows is not None and owner is None:
            max_rows = (max_rows + communicator.size - 1 - communicator.rank) // communicator.size
        table = Table.__new__(Table)
        table._start(dataclasses.replace(config, max_rows=max_rows), device)
        table._config, table._shard = config, TableShard(communicator, owner, table._native)
        return table

    @property
    def device(self) -> torch.device:
        return self._device

    @eager
    @with_torchs_spare_memory
    def to(self, device: Device) -> "Table":
        """Moves this table, with its optimizer state and counts. Pending gradients are dropped."""
        if (device := devices.resolve(device)) == self._device:
            return self
        had_gradient = _core.has_gradient(self._native)
        self._native.move_to(devices.native(device))
        self._device = device
        if had_gradient:
            warnings.warn(f"table {self.name!r} has lost its gradient by moving", stacklevel=2)
        return self

    @property
    def requires_grad(self) -> bool:
        return self._requires_grad

    @requires_grad.setter
    def requires_grad(self, flag: bool) -> None:
        self.requires_grad_(flag)

    @eager
    def requires_grad_(self, flag: bool = True) -> "Table":
        """With `False`, freezes the table: no lookup or step changes it."""
        self._native.set_frozen(not flag)
        self._requires_grad = bool(flag)
        return self

    __len__, stats = eager(BaseTable.__len__), eager(BaseTable.stats)

    def __contains__(self, key: int) -> bool:
        return bool(self.contains(key))

    def __getstate__(self) -> dict[str, Any]:
        # As a tensor, the device follows `torch.load`'s `map_location`.
        place = None if self._device == CPU else torch.empty(0, device=self._device)
        return {
            "config": self._config,
            "requires_grad": self.requires_grad,
            "contents": to_arrays(self._state()),
            "place": place,
            "share": self._shard and (self._shard.communicator.handle, self._shard.owner),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        device = None if state["place"] is None else state["place"].device
        if state["share"] is None:
            self._start(state["config"], device)
        else:
            communicator, owner = Communicator.find(state["share"][0]), state["share"][1]
            vars(self).update(vars(Table._sharded(state["config"], device, communicator, owner)))
        self._restore(self._check_state(from_arrays(state["contents"])))
        self.requires_grad_(state["requires_grad"])

    @eager
    @with_torchs_spare_memory
    def keys(self) -> torch.Tensor:
        """All keys, ascending."""
        return torch.from_numpy(self._native.keys()).to(self._device)

    @eager
    @with_torchs_spare_memory
    def contains(self, keys: Keys) -> torch.Tensor:
        """Whether each key has a row."""
        flat, shape = _flatten("contains", keys, self._device)
        found = torch.empty(shape.numel(), dtype=torch.bool, device=self._device)
        self._native.contains(flat, capsule(found))
        return found.view(shape)

    @eager
    @with_torchs_spare_memory
    def get(self, keys: Keys) -> torch.Tensor:
        """A float32 copy of each key's row, zeros for an unknown key. Never inserts."""
        flat, shape = _flatten("get", keys, self._device)
        rows = torch.empty(shape.numel(), self.dim, dtype=torch.float32, device=self._device)
        self._native.get(flat, capsule(rows))
        return rows.view(*shape, self.dim)

    @eager
    @with_torchs_spare_memory
    def set(self, keys: Keys, values: torch.Tensor | npt.NDArray[Any]) -> None:
        """Writes a row of finite values for each key. An existing row keeps its optimizer state,
        unless that is not finite; the last of several equal keys wins."""
        flat, shape = _flatten("set", keys, self._device)
        if isinstance(values, np.ndarray):
            values = torch.from_numpy(values.copy(order="C"))
        values = as_float32("set", "values", values)
        self._check_rows_shape(tuple(shape), tuple(values.shape))
        values = values.reshape(-1, self.dim)
        if self._shard is not None:
            given = as_keys("set", keys).reshape(-1)
            local = self._owners(given) == self._shard.communicator.rank
            flat, values = _flatten("set", given[local], self._device)[0], values[local]
        self._native.set(flat, export("set", "values", values, self._device))

    @eager
    @with_torchs_spare_memory
    def erase(self, keys: Keys) -> int:
        """Removes these keys with their optimizer state, and returns how many there were."""
        with self._shard.local_change() if self._shard else nullcontext():
            return self._native.erase(_flatten("erase", keys, self._device)[0])

    @with_torchs_spare_memory
    def _state(self) -> dict[str, torch.Tensor]:
        mark = mark_of(self._shard)
        return read_state(self._native, self._config) | ({} if mark is None else {"shard": mark})

    def _owners(self, keys: torch.Tensor) -> torch.Tensor:
        owners = torch.empty(len(keys), dtype=torch.int32, device="cpu")
        _core.find_owners(self._native, export("shard", "keys", keys), capsule(owners))
        return owners

    def _gradient_version(self) -> object:
        share = self._shard
        return _core.gradient_version(self._native) if share is None else share.gradient_version()

    def _gradient_norm(self) -> float | None:
        """For a sharded table, over all ranks, and so collective."""
        if self._shard is not None:
            return self._shard.gradient_norm()
        if self._norm[0] != self._gradient_version():
            tables = (t for t in (self, *self._measured_with) if t._shard is None)
            stale = {t: now for t in tables if (now := t._gradient_version()) != t._norm[0]}
            norms = with_torchs_spare_memory(_core.gradient_norms)([t._native for t in stale])
            for (table, version), norm in zip(stale.items(), norms, strict=True):
                table._norm = version, norm
        return self._norm[1]

    def _has_gradient(self) -> bool:
        """For a sharded table the same on all ranks, without asking them."""
        if self._shard is not None:
            return self._shard.last_backward is not None
        return _core.has_gradient(self._native)

    def _drop_gradient(self) -> None:
        _core.drop_gradients([self._native])
        self._note_no_gradient()

    def _note_no_gradient(self) -> None:
        """So that reading a sharded table's `grad`, as `zero_grad` does, needs no exchange."""
        if self._shard is not None:
            self._shard.last_backward = None
            self._shard.forget_norm()

    def _check_state(self, state: Mapping[str, Any]) -> Restoration:
        check_mark(self.name, self._shard, state.get("shard"))
        return Restoration(self._native, self._config, state)

    @with_torchs_spare_memory
    def _restore(self, restoration: Restoration) -> None:
        restoration.apply()
        self._drop_gradient()
        self._note_seed(restoration.seed)


def as_keys(operation: str, keys: Keys) -> torch.Tensor:
    if isinstance(keys, np.ndarray):
        keys = torch.from_numpy(keys.copy(order="C"))
    elif isinstance(keys, int | np.integer | list | tuple | range):
        keys = torch.from_numpy(integer_array(operation, "keys", keys))
    return check_tensor(operation, "keys", keys)


def _flatten(operation: str, keys: Keys, home: torch.device) -> tuple[object, torch.Size]:
    refuse_export(operation)
    tensor = as_keys(operation, keys)
    return export(operation, "keys", tensor.reshape(-1), home), tensor.shape
