"""Keeps the tables' anchors away from torch's optimizers, DDP and `AveragedModel`.

They take every one of `model.parameters()` for a dense tensor. An optimizer would clear and unscale
a table's gradient behind the back of the table's own, and would number its state differently. DDP
would wait for a gradient that never comes. Nothing here changes a model without tables.
"""

from typing import Any

import torch
from torch.nn.modules.module import register_module_module_registration_hook
from torch.optim import Optimizer
from torch.optim.swa_utils import AveragedModel

from keyrow._base import _core
from keyrow._base.escaping import shortened
from keyrow._torch.eager import eager
from keyrow._torch.internals.ddp import make_ddp_ignore
from keyrow._torch.internals.param_groups import register_param_group_hook
from keyrow._torch.nn.anchor import Anchor
from keyrow._torch.table import Table

_Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class _UntrainedTableCheck:
    """A hook for a dense optimizer's step. It raises if a table that the optimizer was given has a
    gradient, and nothing to apply it."""

    def __init__(self, tables: list[Table]) -> None:
        self._tables = tables

    def __call__(self, optimizer: Optimizer, args: Any, kwargs: Any) -> _Arguments | None:
        return self._before_step(optimizer, args, kwargs) if self._tables else None

    @eager
    def _before_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> _Arguments | None:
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


def _remove_anchors(optimizer: Optimizer, group: dict[str, Any]) -> None:
    params = group["params"]
    if tables := [param.table for param in params if isinstance(param, Anchor)]:
        for key in group.keys() & {"params", "param_names"}:
            pairs = zip(params, group[key], strict=True)
            group[key] = [item for param, item in pairs if not isinstance(param, Anchor)]
        optimizer.register_step_pre_hook(_UntrainedTableCheck(tables))


def _anchor_names(module: torch.nn.Module) -> set[str]:
    params = module.named_parameters(remove_duplicate=False)
    return {name for name, param in params if isinstance(param, Anchor)}


def _refuse_averaging(parent: torch.nn.Module, _: str, child: torch.nn.Module | None) -> None:
    """Raises as an `AveragedModel` is made. Its first update may come only late in training."""
    if isinstance(parent, AveragedModel) and child is not None and _anchor_names(child):
        raise RuntimeError(
            "[AveragedModel] a table's rows cannot be averaged. Average a part without tables, as "
            "in AveragedModel(model.top)"
        )


def keep_anchors_from_dense_tools() -> None:
    register_module_module_registration_hook(_refuse_averaging)
    register_param_group_hook(_remove_anchors)
    make_ddp_ignore(_anchor_names)
