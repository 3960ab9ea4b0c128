"""A model's copy for `torch.export` and ONNX."""

import copy
from typing import Any, TypeVar

import torch

from keyrow._base.escaping import shortened
from keyrow._base.public import public
from keyrow._torch.frozen.lookup import FrozenTables
from keyrow._torch.nn.module import TableModule
from keyrow._torch.nn.table_attributes import items_in, table_attributes

_Model = TypeVar("_Model", bound=torch.nn.Module)


@public("keyrow.nn")
def freeze(model: _Model) -> _Model:
    """A copy of the model, in eval mode and without gradients, whose tables are buffers and whose
    lookups are torch's own operators. It takes the same inputs and gives the same outputs, and
    unknown keys read as zeros. The model itself is not changed."""
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"[freeze] model must be a module, not {type(model).__name__}")
    owners = [m for m in model.modules() if isinstance(m, TableModule) and m._tables]
    for table in (table for owner in owners for table in owner._tables.values()):
        if table._shard is not None:
            raise ValueError(
                f"[freeze] table '{shortened(table.name)}' is sharded. Call kr.save(path, model), "
                "then kr.load(path, model) with a model that is not sharded, and freeze that"
            )
    with torch.inference_mode(False):
        # The copies keep their classes, and so a subclass's own code, but get no tables.
        copies: dict[int, Any] = {id(owner._tables): {} for owner in owners}
        result = copy.deepcopy(model, copies)
        for owner in owners:
            copies[id(owner)].frozen_tables = FrozenTables(owner._tables, owner._feature_tables())
        for module in list(result.modules()):
            _freeze_attributes(module)
    return result.eval().requires_grad_(False)


def _freeze_attributes(module: torch.nn.Module) -> None:
    if not (tables := table_attributes(module)):
        return
    module.frozen_attributes = frozen = FrozenTables(tables, [])
    copies = {id(tables[name]): table for name, table in frozen.tables.items()}
    for name in {name.partition(".")[0] for name in tables}:
        value = vars(module)[name]
        items = {key: copies.get(id(item), item) for key, item in items_in(value)}
        if isinstance(value, tuple):
            vars(module)[name] = tuple.__new__(type(value), items.values())
        elif isinstance(value, list | dict):
            for key, item in items.items():
                value[key] = item
        else:
            vars(module)[name] = copies[id(value)]
