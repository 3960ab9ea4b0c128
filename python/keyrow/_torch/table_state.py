"""A table's contents as a dict of tensors, for `state_dict` and pickling."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from keyrow._base import _core
from keyrow._tables.config import TableConfig
from keyrow._torch.tensors import adopt, check_tensor, export

COUNTERS = ("inserts", "evictions", "misses")
ENTRIES = ("keys", "rows", "seed", "usage", "waiting", *COUNTERS)


def read_state(native: _core.Table, config: TableConfig) -> dict[str, torch.Tensor]:
    keys, rows, usage, waiting, seed, counters = _core.table_snapshot(native)
    return {
        "keys": adopt(keys),
        "rows": adopt(rows).view(config.dtype).view(-1, config.dim),
        "seed": torch.tensor(seed - (seed >> 63 << 64), device="cpu"),
        "usage": adopt(usage).view(-1, 3),
        "waiting": adopt(waiting).view(-1, 3),
        **{name: torch.tensor(n, device="cpu") for name, n in zip(COUNTERS, counters, strict=True)},
    }


class Restoration:
    """A state that has been checked against a table. Entries other than keys and rows may be
    missing."""

    def __init__(self, native: _core.Table, config: TableConfig, state: Mapping[str, Any]) -> None:
        def entry(name: str, *shape: int) -> torch.Tensor:
            where = f"table {config.name!r}: {name}"
            tensor = check_tensor("load", where, state[name]).detach().cpu()
            if not (tensor.is_floating_point() if name == "rows" else tensor.dtype is torch.int64):
                raise TypeError(f"[load] {where} cannot be {tensor.dtype}")
            if tensor.dim() != len(shape) or any(
                size not in (-1, actual) for size, actual in zip(shape, tensor.shape, strict=True)
            ):
                wanted = ", ".join("any" if size == -1 else str(size) for size in shape)
                raise ValueError(
                    f"[load] {where} has shape {list(tensor.shape)}, and must have [{wanted}]"
                )
            return tensor.reshape(-1).contiguous()

        nothing = torch.empty(0, dtype=torch.int64, device="cpu")
        keys = entry("keys", -1)
        saved = entry("rows", len(keys), config.dim)
        rows = saved.to(config.dtype)
        if saved.dtype != rows.dtype and rows.isinf().sum() > saved.isinf().sum():
            raise ValueError(
                f"[load] table {config.name!r} has values that overflow {config.dtype}. Give it "
                "dtype=torch.float32"
            )
        self._native = native
        self._tensors = (
            keys,
            rows.view(torch.uint8) if len(keys) else nothing.to(torch.uint8),
            entry("usage", -1, 3) if "usage" in state else nothing,
            entry("waiting", -1, 3) if "waiting" in state else nothing,
        )
        self.seed = (int(entry("seed")) if "seed" in state else config.seed or 0) % 2**64
        counters = [int(entry(name)) if name in state else 0 for name in COUNTERS]
        if min(counters) < 0:
            raise ValueError(f"[load] table {config.name!r}: a counter in {counters} is negative")
        self._counters = counters
        self._restore(only_check=True)

    def apply(self) -> None:
        self._restore(only_check=False)

    def _restore(self, only_check: bool) -> None:
        arrays = (export("load", "the state", tensor) for tensor in self._tensors)
        _core.restore_table(self._native, (*arrays, self.seed, self._counters), only_check)


def to_arrays(state: Mapping[str, Any]) -> dict[str, Any]:
    """For pickling. `multiprocessing` would pass a tensor as a handle to shared memory, which is
    gone before a spawned child opens it if the tensor is a temporary one."""
    return {
        name: (value.view(_same_size_int(value.dtype)).numpy(), value.dtype)
        if isinstance(value, torch.Tensor)
        else value
        for name, value in state.items()
    }


def from_arrays(state: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: torch.from_numpy(np.require(value[0], requirements="W")).view(value[1])
        if isinstance(value, tuple)
        else value
        for name, value in state.items()
    }


def _same_size_int(dtype: torch.dtype) -> torch.dtype:
    return {2: torch.int16, 4: torch.int32, 8: torch.int64}[
        dtype.itemsize
    ]  # NumPy has no bfloat16.
