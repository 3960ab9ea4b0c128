"""A model's tables and dense entries, under names that ignore wrappers."""

from itertools import chain
from typing import Any

import torch

from keyrow._base.processes import Processes, SingleProcess
from keyrow._checkpoint.loading import DenseLoad
from keyrow._checkpoint.stored_arrays import StoredArray
from keyrow._torch.checkpoint.tensors import read_all, read_into
from keyrow._torch.internals.state_dict_keys import (
    EXTRA_STATE,
    copy_with_metadata,
    without_wrappers,
)
from keyrow._torch.nn.module import TableModule, without_tables
from keyrow._torch.nn.pooling import PoolingModule
from keyrow._torch.table import Table


class ModelView:
    def __init__(self, operation: str, model: torch.nn.Module) -> None:
        if not isinstance(model, torch.nn.Module):
            raise TypeError(f"[{operation}] model must be a module, not {type(model).__name__}")
        self._model = model
        self.paths: dict[Table, str] = {}
        self.pooling_modules: dict[str, PoolingModule] = {}
        for path, module in model.named_modules():
            if isinstance(module, PoolingModule):
                self.pooling_modules[self._plain(path)] = module
            for table in module._tables.values() if isinstance(module, TableModule) else ():
                self.paths.setdefault(table, self._plain(path))
        shared = [table._shard.communicator for table in self.paths if table._shard is not None]
        if len({(communicator.rank, communicator.size) for communicator in shared}) > 1:
            raise ValueError(f"[{operation}] the model's tables are sharded over different groups")
        self.processes: Processes = shared[0] if shared else SingleProcess()
        self.parameter_names = {p: self._plain(name) for name, p in model.named_parameters()}
        with without_tables():
            self._state = model.state_dict()
        self._keys = {self._plain(key): key for key in self._state}

    def dense(self) -> dict[str, Any]:
        return {name: self._state[key] for name, key in self._keys.items()}

    def match(self, saved: dict[str, Any], match: DenseLoad) -> list[str]:
        """Returns a message for each tensor that was saved with another shape."""
        misfits, fitting = [], {}
        for name, current in self.dense().items():
            other = saved.get(name)
            if name not in saved:
                match.missing.append(name)
            elif _has_shape(current) and current.is_meta:
                raise ValueError(
                    f"{name} is on the meta device; call to_empty() on the model first"
                )
            elif (
                _has_shape(current)
                and current.numel() > 0  # An empty buffer may take its size from what it loads.
                and not name.endswith(EXTRA_STATE)
                and _shape_of(other) != list(current.shape)
            ):
                match.missing.append(name)
                misfits.append(
                    f"{name} was saved with shape {_shape_of(other)}, and has "
                    f"{list(current.shape)} here"
                )
            else:
                fitting[self._keys[name]] = other
        match.unexpected += [name for name in saved if name not in self._keys]
        match.steps.append(lambda: self._fill(fitting))
        return misfits

    def _fill(self, saved: dict[str, Any]) -> None:
        """Parameters and buffers are filled in place. Torch's own loading still runs, for hooks
        and extra state."""
        tensors = filter(_has_shape, chain(self._model.parameters(), self._model.buffers()))
        live = {(t.data_ptr(), t.shape) for t in tensors}
        state = copy_with_metadata(self._state)
        for key, current in self._state.items():
            if key not in saved:
                del state[key]
            elif (
                isinstance(saved[key], StoredArray)
                and _has_shape(current)
                and (current.data_ptr(), current.shape) in live
                and saved[key].shape == current.shape
            ):
                read_into(saved[key], current)
            else:
                state[key] = read_all(saved[key])
        with without_tables():
            self._model.load_state_dict(state, strict=False)

    def _plain(self, path: str) -> str:
        return without_wrappers(self._model, path)


def _has_shape(value: object) -> bool:
    return isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value)


def _shape_of(value: object) -> list[int] | None:
    return list(value.shape) if isinstance(value, StoredArray) else None
