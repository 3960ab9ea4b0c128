"""Keeps the tables' anchors away from torch's optimizers, DDP and `AveragedModel`.

They take every one of `model.parameters()` for a dense tensor. An optimizer would clear and unscale
a table's gradient behind the back of the table's own, and would number its state differently. DDP
would wait for a gradient that never comes. Torch has no hook for those two, so this file wraps
`Optimizer.add_param_group` and the two ways to make a DDP. The wrappers do nothing to a model
without tables. `test_parameters.py` fails if torch stops going through them.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch.nn.modules.module import register_module_module_registration_hook
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.optim.swa_utils import AveragedModel

from keyrow._base import _core
from keyrow._base.escaping import shortened
from keyrow._torch.eager import eager
from keyrow._torch.nn.anchor import Anchor
from keyrow._torch.table import Table

_Call = tuple[tuple[Any, ...], dict[str, Any]]


class _TablesLeftOut:
    """A hook for a dense optimizer's step. It raises if a table that the optimizer was given has a
    gradient, and nothing to apply it."""

    def __init__(self, tables: list[Table]) -> None:
        self._tables = tables

    def __call__(self, optimizer: Optimizer, args: Any, kwargs: Any) -> _Call | None:
        return self._before_step(optimizer, args, kwargs) if self._tables else None

    @eager
    def _before_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> _Call | None:
        self._tables = [t for t in self._tables if not _core.has_optimizer(t._native)]
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if not (self._tables and callable(closure)):
            self._check(optimizer)
            return None

        def checked() -> Any:
            loss = closure()
            self._check(optimizer)
            return loss

        if len(args) > 1:
            return (args[0], checked, *args[2:]), kwargs
        return args, kwargs | {"closure": checked}

    def _check(self, optimizer: Optimizer) -> None:
        for table in self._tables:
            if table._has_gradient() and table.requires_grad:
                name = type(optimizer).__name__
                raise RuntimeError(
                    f"[step] {name} cannot train table '{shortened(table.name)}', which has no "
                    "optimizer. Write optimizer = kr.optim.Combined(kr.optim.Adam(model), "
                    "optimizer), or freeze the table with requires_grad_(False)"
                )


def _without_anchors(add_param_group: Callable[..., None]) -> Callable[..., None]:
    @wraps(add_param_group)
    def add(optimizer: Optimizer, /, param_group: dict[str, Any]) -> None:
        add_param_group(optimizer, param_group)
        members = param_group["params"]
        if tables := [member.table for member in members if isinstance(member, Anchor)]:
            for key in param_group.keys() & {"params", "param_names"}:
                pairs = zip(members, param_group[key], strict=True)
                param_group[key] = [own for member, own in pairs if not isinstance(member, Anchor)]
            optimizer.register_step_pre_hook(_TablesLeftOut(tables))

    return add


def _anchor_names(module: torch.nn.Module) -> set[str]:
    members = module.named_parameters(remove_duplicate=False)
    names = {name for name, member in members if isinstance(member, Anchor)}
    # DDP spells the root module's own parameters both with and without a leading dot.
    return names | {f".{name}" for name in names if "." not in name}


def _ignoring_anchors(init: Callable[..., None]) -> Callable[..., None]:
    @wraps(init)
    def start(ddp: Any, /, module: torch.nn.Module, *args: Any, **kwargs: Any) -> None:
        if names := _anchor_names(module):
            names.update(getattr(module, "_ddp_params_and_buffers_to_ignore", ()))
            DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(module, names)
        init(ddp, module, *args, **kwargs)

    return start


def _ignoring_restored_anchors(set_state: Callable[..., None]) -> Callable[..., None]:
    @wraps(set_state)
    def restore(ddp: Any, state: dict[str, Any]) -> None:
        if names := _anchor_names(state["_modules"]["module"]):
            state["parameters_to_ignore"] = names.union(state["parameters_to_ignore"])
        set_state(ddp, state)

    return restore


def _refuse_averaging(parent: torch.nn.Module, _: str, child: torch.nn.Module | None) -> None:
    """Its first update would raise too, but that may come only near the end of training."""
    if isinstance(parent, AveragedModel) and child is not None and _anchor_names(child):
        raise RuntimeError(
            "[AveragedModel] a table's rows cannot be averaged. Average a part without tables, as "
            "in AveragedModel(model.top)"
        )


def keep_anchors_from_dense_tools() -> None:
    register_module_module_registration_hook(_refuse_averaging)
    for owner, method, wrap in (
        (Optimizer, "add_param_group", _without_anchors),
        (DistributedDataParallel, "__init__", _ignoring_anchors),
        (DistributedDataParallel, "__setstate__", _ignoring_restored_anchors),
    ):
        setattr(owner, method, wrap(getattr(owner, method)))
