"""The base of the optimizers for tables."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, overload

import torch

from keyrow import _core
from keyrow._table import Table
from keyrow.nn._module import tables_in
from keyrow.optim._anchor import Anchor

Params = torch.nn.Module | Table | Mapping[str, Any] | Iterable[Any]

# A group may carry keys of its own, such as a name. These are settings of torch's optimizers,
# which must not be taken in silence and then have no effect.
_TORCH_SETTINGS = frozenset(
    "amsgrad betas capturable dampening decoupled_weight_decay differentiable eps foreach fused "  # noqa: SIM905
    "initial_accumulator_value lr_decay maximize momentum nesterov weight_decay".split()
)


class SparseOptimizer(torch.optim.Optimizer):
    """Updates the rows that got a gradient since the last step, each once, in one native call."""

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        self._native = _core.Optimizer()
        self.defaults = defaults
        _core.validate_rule(self._rule(defaults))
        # Taking over a table resets its state, so every group is checked before any is taken.
        groups = [self._checked(group) for group in _groups_of(params)]
        _check_distinct(anchor.table for group in groups for anchor in group["params"])
        super().__init__(groups, defaults)

    def _rule(self, group: Mapping[str, Any]) -> Any:
        """The engine's rule for a group's present values."""
        raise NotImplementedError

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        group = self._checked(param_group)
        tables = [anchor.table._native for anchor in group["params"]]
        self._native.add_group(tables, self._rule(group))
        self.param_groups.append(group)

    @overload
    def step(self, closure: None = None) -> None: ...
    @overload
    def step(self, closure: Callable[[], float]) -> float: ...
    def step(self, closure: Callable[[], float] | None = None) -> float | None:
        """Applies and consumes the pending gradients."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        for index, group in enumerate(self.param_groups):
            self._native.set_rule(index, self._rule(group))
        self._native.step()
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the pending gradients."""
        self._native.zero_grad()

    def _checked(self, group: Mapping[str, Any]) -> dict[str, Any]:
        name = type(self).__name__
        if not isinstance(group, Mapping) or "params" not in group:
            raise TypeError(f"[{name}] a group must be a dict with 'params', not {group!r}")
        if unsupported := sorted(_TORCH_SETTINGS.intersection(group).difference(self.defaults)):
            raise TypeError(f"[{name}] {unsupported[0]!r} is not one of its settings")
        tables = list(_tables_of(name, group["params"]))
        if not tables:
            raise ValueError(f"[{name}] there is no Keyrow table to optimize")
        checked = {**self.defaults, **group, "params": [Anchor.of(table) for table in tables]}
        _core.validate_rule(self._rule(checked))
        return checked


def _groups_of(params: Params) -> list[Mapping[str, Any]]:
    if isinstance(params, Mapping):
        is_group = "params" in params and not all(isinstance(v, Table) for v in params.values())
        return [params if is_group else {"params": params}]
    if isinstance(params, torch.nn.Module | torch.Tensor) or not isinstance(params, Iterable):
        return [{"params": params}]
    items: list[Any] = list(params)
    return (
        items
        if items and isinstance(items[0], dict) and "params" in items[0]
        else [{"params": items}]
    )


def _tables_of(name: str, params: object) -> Iterator[Table]:
    if isinstance(params, Table):
        yield params
    elif isinstance(params, Anchor):
        yield params.table
    elif isinstance(params, torch.nn.Module):
        yield from tables_in(params)
    elif isinstance(params, torch.Tensor):
        raise TypeError(
            f"[{name}] got a dense tensor of shape {list(params.shape)}. Pass the module itself, "
            "not its parameters(); give dense parameters to a torch optimizer, and join the two "
            "with kr.optim.Combined"
        )
    elif isinstance(params, Iterable) and not isinstance(params, str | bytes | set | frozenset):
        for item in params.values() if isinstance(params, Mapping) else params:
            yield from _tables_of(name, item)
    else:
        raise TypeError(f"[{name}] params must be modules or tables, in order, not {params!r}")


def _check_distinct(tables: Iterable[Table]) -> None:
    seen: set[Table] = set()
    for table in tables:
        if table in seen:
            raise ValueError(f"[optimizer] table {table.name!r} is given more than once")
        seen.add(table)
