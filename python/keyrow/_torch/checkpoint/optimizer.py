"""An optimizer's settings and dense state, by the names of its parameters and tables."""

from functools import partial
from typing import Any

import torch

from keyrow._base import _core
from keyrow._checkpoint.loading import DenseLoad
from keyrow._checkpoint.named_tables import NamedTable
from keyrow._checkpoint.stored_arrays import StoredArray
from keyrow._torch.checkpoint.model import ModelView
from keyrow._torch.checkpoint.tensors import read_all, read_into
from keyrow._torch.optim.combined import Combined
from keyrow._torch.optim.rules import AdamW
from keyrow._torch.optim.sparse import SparseOptimizer
from keyrow._torch.table import Table


class OptimizerView:
    def __init__(self, operation: str, optimizer: object, model: ModelView) -> None:
        if not isinstance(optimizer, torch.optim.Optimizer | None):
            raise TypeError(
                f"[{operation}] optimizer must be one optimizer, not {type(optimizer).__name__}; "
                "join several with kr.optim.Combined"
            )
        self._model = model
        single = () if optimizer is None else (optimizer,)
        self._parts = optimizer.optimizers if isinstance(optimizer, Combined) else single
        self._owners: dict[Table, _core.Optimizer] = {}
        self._names: dict[torch.Tensor, str] = {}
        outside = 0
        for part in self._parts:
            for member in (p for group in part.param_groups for p in group["params"]):
                if isinstance(part, SparseOptimizer):
                    table = member.table
                    if table not in model.paths:
                        raise ValueError(
                            f"[{operation}] the optimizer has a table {table.name!r} that is not "
                            "in the model"
                        )
                    self._owners[table] = part._native
                    self._names[member] = f"{model.paths[table]}/{table.name}"
                elif member in model.parameter_names:
                    self._names[member] = model.parameter_names[member]
                else:
                    self._names[member] = f"#{outside} of shape {list(member.shape)}"
                    outside += 1

    def named_tables(self) -> list[NamedTable]:
        """All of the model's tables, each with its optimizer if that is among these."""
        return [
            NamedTable.of(table, module, self._owners.get(table), table._shard is not None)
            for table, module in self._model.paths.items()
        ]

    def parameters_left_out(self) -> set[str]:
        """The names of the model's dense parameters that the optimizer does not have."""
        names = self._model.parameter_names
        return {name for p, name in names.items() if p not in self._names} & {*self._model.dense()}

    def contents(self) -> dict[str, Any]:
        groups, state = [], {}
        for part in self._parts:
            current = _state_dict(part)
            for live, group in zip(part.param_groups, current["param_groups"], strict=True):
                names = [self._names[member] for member in live["params"]]
                settings = {k: v for k, v in group.items() if k not in ("params", "param_names")}
                groups.append(
                    {
                        "kind": _kind(part),
                        "tables": isinstance(part, SparseOptimizer),
                        "members": names,
                        "settings": settings,
                    }
                )
                for name, number in zip(names, group["params"], strict=True):
                    if number in current["state"]:
                        state[name] = current["state"][number]
        return {"groups": groups, "state": state}

    def match(self, saved: dict[str, Any] | None, strict: bool, match: DenseLoad) -> None:
        """A group takes the settings of the saved one that held its first member."""
        groups = saved["groups"] if saved else []
        homes = {name: group for group in groups for name in group["members"]}
        unloaded = set(match.missing)
        for part in self._parts:
            sparse, settings = isinstance(part, SparseOptimizer), []
            states: dict[torch.Tensor, Any] = {}
            for group in part.param_groups:
                sources = []
                for member in group["params"]:
                    name = self._names[member]
                    source = homes.get(name)
                    if source is None or source["kind"] != _kind(part) or name in unloaded:
                        _note_missing(name, source, part, sparse, strict, match)
                        continue
                    sources.append(source)
                    if saved and name in saved["state"]:
                        states[member] = saved["state"][name]
                if strict and any(source is not sources[0] for source in sources):
                    raise ValueError("the optimizer was saved with other groups")
                settings.append(read_all(sources[0]["settings"]) if sources else {})
            if isinstance(part, SparseOptimizer):
                for group, values in zip(part.param_groups, settings, strict=True):
                    match.steps.append(part._check_settings(group, values))
            else:
                match.steps.append(partial(_load_dense, part, settings, states))
        known = {*self._names.values(), *match.unexpected}
        dense = (name for group in groups if not group["tables"] for name in group["members"])
        match.unexpected += [f"optimizer:{name}" for name in dense if name not in known]


def _kind(part: torch.optim.Optimizer) -> str:
    """The name of the library's class, of which this may be an alias or a user's subclass."""
    if isinstance(part, AdamW):
        return "AdamW"
    classes = (
        c for c in type(part).__mro__ if c.__module__.startswith(("torch.optim.", "keyrow."))
    )
    name = next(classes).__name__
    return type(part).__name__ if name == "Optimizer" else name


def _note_missing(
    name: str,
    source: dict[str, Any] | None,
    part: torch.optim.Optimizer,
    sparse: bool,
    strict: bool,
    match: DenseLoad,
) -> None:
    if strict and source is not None and source["kind"] != _kind(part):
        raise ValueError(f"{name} was saved with {source['kind']}, and has {_kind(part)} here")
    if not sparse and name not in match.missing:  # The engine reports a table's state.
        match.missing.append(f"optimizer:{name}")


def _state_dict(part: torch.optim.Optimizer) -> dict[str, Any]:
    if isinstance(part, SparseOptimizer):
        return {"state": {}, "param_groups": part._group_values()}
    current = part.state_dict()
    if current.keys() != {"state", "param_groups"}:
        raise TypeError(
            f"[save] the state of {_kind(part)} has {sorted(current)}, not torch's 'state' and "
            "'param_groups'; put its state_dict() into extra"
        )
    return current


def _load_dense(
    part: torch.optim.Optimizer, settings: list[dict[str, Any]], states: dict[torch.Tensor, Any]
) -> None:
    current = part.state_dict()
    state = {}
    for live, group, values in zip(
        part.param_groups, current["param_groups"], settings, strict=True
    ):
        group.update(values)
        for member, number in zip(live["params"], group["params"], strict=True):
            if member in states:
                present = current["state"].get(number, {})
                state[number] = {k: _read(v, present.get(k)) for k, v in states[member].items()}
    part.load_state_dict({"state": state, "param_groups": current["param_groups"]})


def _read(value: Any, present: Any) -> Any:
    """Into the memory of the present state, where that fits."""
    if (
        isinstance(value, StoredArray)
        and isinstance(present, torch.Tensor)
        and value.shape == present.shape
    ):
        return read_into(value, present)
    return read_all(value)
