"""The call that spreads a model's tables over the ranks."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from keyrow._base import _core
from keyrow._base.public import public
from keyrow._torch.distributed.communicator import Communicator
from keyrow._torch.distributed.module import ModuleShards
from keyrow._torch.distributed.placement import Placement, owners_of
from keyrow._torch.distributed.scatter import scatter_table
from keyrow._torch.nn.module import TableModule
from keyrow._torch.table import Table

_Model = TypeVar("_Model", bound=torch.nn.Module)


@public("keyrow.distributed")
def shard(
    model: _Model,
    placement: Placement = "rows",
    *,
    inputs: str = "local",
    group: dist.ProcessGroup | None = None,
    gradient: str = "mean",
    replicate_small: bool = True,
) -> _Model:
    """Spreads the model's tables over the ranks, and returns the model. All ranks call it, before
    they make optimizers. The tables start with rank 0's seeds and rows.

    Args:
        placement: `"rows"` gives each key an owner. `"tables"` balances whole tables over the
            ranks, and a dict from table name to rank places them.
        inputs: With `"local"` a rank passes its own samples of all features. With `"global"`, for
            whole tables, it passes all samples of its own features. It gets its own samples'
            outputs.
        group: The ranks; by default all. Keyrow makes a group of its own from them.
        gradient: `"mean"` averages the ranks' gradients, as DDP does, and `"sum"` adds them.
        replicate_small: For whole tables and local inputs. In training, a table in which the
            batches have few distinct keys sends each rank those rows, and not pooled vectors.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"[shard] model must be a module, not {type(model).__name__}")
    if not dist.is_available() or not dist.is_initialized():
        raise RuntimeError(
            "[shard] call torch.distributed.init_process_group first, and start the job "
            "with torchrun"
        )
    if dist.get_rank(group) < 0:
        raise ValueError("[shard] this process is not in the group")
    modules = {path: m for path, m in model.named_modules() if isinstance(m, TableModule)}
    # A lookup's header has up to four sizes, and a number for each feature.
    communicator = Communicator(
        group, 4 + max((len(m._feature_tables()) for m in modules.values()), default=0)
    )
    with communicator.collective():
        _check(modules, placement, inputs, gradient, communicator.size)
        owners = owners_of(modules, placement, communicator.size)
        if not isinstance(replicate_small, bool):
            raise TypeError(f"[shard] replicate_small = {replicate_small!r} must be True or False")
        plan = [inputs, gradient, f"replicate_small={replicate_small}"]
        plan += [_described(modules, table, owner) for table, owner in owners.items()]
        initial_states = [[table.config.seed, table.requires_grad] for table in owners]
        everyone = communicator.all_gather("shard", [plan, initial_states])
        for rank, (other, _) in enumerate(everyone):
            _check_same(everyone[0][0], rank, other)
        parts = [
            scatter_table(communicator, table, owner, *initial)
            for (table, owner), initial in zip(owners.items(), everyone[0][1], strict=True)
        ]
        communicator.exchange_headers("shard")  # The model changes only if all have come this far.

    for table, part in zip(owners, parts, strict=True):
        vars(table).update(vars(part))
    scale = 1 / communicator.size if gradient == "mean" else 1
    for path, module in modules.items():
        name = path or type(module).__name__
        module._shards = ModuleShards(
            module._feature_tables(), name, inputs == "global", scale, replicate_small
        )
        module._bound = None
    return model


def _check(
    modules: Mapping[str, TableModule], placement: Placement, inputs: str, gradient: str, size: int
) -> None:
    if inputs not in ("local", "global"):
        raise ValueError(f"[shard] inputs = {inputs!r} must be 'local' or 'global'")
    if gradient not in ("mean", "sum"):
        raise ValueError(f"[shard] gradient = {gradient!r} must be 'mean' or 'sum'")
    if inputs == "global" and placement == "rows":
        raise ValueError("[shard] inputs='global' needs whole tables, not placement='rows'")
    if not modules:
        raise ValueError("[shard] the model has no Keyrow table")
    for table in (table for module in modules.values() for table in module._tables.values()):
        if table._shard is not None:
            raise ValueError(f"[shard] table {table.name!r} is sharded already")
        if _core.has_optimizer(table._native):
            raise ValueError(f"[shard] table {table.name!r} has an optimizer; make it after shard")
        if placement == "rows" and (table.config.max_rows or size) < size:
            raise ValueError(
                f"[shard] table {table.name!r} has max_rows = {table.config.max_rows}, too few "
                f"for {size} ranks"
            )


def _described(modules: Mapping[str, TableModule], table: Table, owner: int | None) -> str:
    path = next(path for path, m in modules.items() if m._tables.get(table.name) is table)
    place = "" if owner is None else f" on rank {owner}"
    config = dataclasses.replace(table.config, seed=None)
    return f"{config} in {type(modules[path]).__name__} {path!r}{place}"


def _check_same(first: list[Any], rank: int, other: list[Any]) -> None:
    for ours, theirs in zip([*first, "no more tables"], [*other, "no more tables"], strict=False):
        if ours != theirs:
            raise ValueError(f"[shard] rank 0 has {ours}, and rank {rank} has {theirs}")
