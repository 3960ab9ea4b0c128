"""The base of the optimizers for tables."""

import weakref
from collections.abc import Callable, Mapping
from functools import partial
from operator import is_
from typing import TYPE_CHECKING, Any

import torch

from keyrow._base import _core
from keyrow._base.arguments import integer, real
from keyrow._tables.skipped_updates import warn_of_skipped_updates
from keyrow._torch.devices import with_torchs_spare_memory
from keyrow._torch.eager import eager
from keyrow._torch.nn.anchor import Anchor
from keyrow._torch.optim.base import BaseOptimizer, StateDict
from keyrow._torch.optim.params import Params, check_distinct, groups_of, tables_of
from keyrow._torch.table import Table
from keyrow._torch.table_shard import check_mark, mark_of
from keyrow._torch.table_state import from_arrays, to_arrays
from keyrow._torch.tensors import adopt, as_float32, check_tensor, export

if TYPE_CHECKING:
    from keyrow._torch.distributed.communicator import Communicator

Group = Mapping[str, Any]

# A group may carry keys of its own, such as a name. These are settings of optimizers, which must
# not be taken in silence and then have no effect.
_KNOWN_SETTINGS = frozenset(
    "amsgrad beta betas capturable dampening decoupled_weight_decay differentiable eps foreach "  # noqa: SIM905
    "fused initial_accumulator_value l1 l2 lr_decay maximize momentum nesterov weight_decay "
    "beta_1 beta_2 epsilon learning_rate".split()
)


class SparseOptimizer(BaseOptimizer):
    """Updates the rows that got a gradient since the last step, each once, in one native call."""

    _is_checked = False  # True during a step that a `Combined` has checked already.

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        self._native = _core.Optimizer()
        self._report_skips: Callable[[list[str]], None] = warn_of_skipped_updates
        # For each group, the settings that the engine has; None if one is a tensor or a callable,
        # which must be read at each step.
        self._known_values: dict[int, list[Any] | None] = {}
        self._tables: weakref.WeakSet[Table] = weakref.WeakSet()
        self._sharded_over: dict[Communicator, None] = {}
        self.defaults = defaults
        _core.validate_rule(self._rule(defaults))
        # Taking over a table resets its state, so every group is checked before any is taken.
        groups = [self._checked(group) for group in groups_of(params)]
        check_distinct(anchor.table for group in groups for anchor in group["params"])
        super().__init__(groups, defaults)

    def _rule(self, group: Group) -> Any:
        """The engine's rule for a group's present values."""
        raise NotImplementedError

    def _slots(self, group: Group, dim: int) -> dict[str, int]:
        """The names and widths of a row's optimizer state, in the engine's order."""
        raise NotImplementedError

    @with_torchs_spare_memory
    def add_param_group(self, param_group: dict[str, Any]) -> None:
        group = self._checked(param_group)
        tables = [anchor.table._native for anchor in group["params"]]
        self._native.add_group(tables, self._rule(group))
        self.param_groups.append(group)
        for anchor in group["params"]:
            self._tables.add(anchor.table)
            anchor.table._measured_with = self._tables
        self._sharded_over |= {
            a.table._shard.communicator: None for a in group["params"] if a.table._shard
        }

    @eager
    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the pending gradients."""
        self._native.zero_grad()

    def _checked(self, group: Group) -> dict[str, Any]:
        name = type(self).__name__
        if not isinstance(group, Mapping) or "params" not in group:
            raise TypeError(f"[{name}] a group must be a dict with 'params', not {group!r}")
        if unsupported := sorted(_KNOWN_SETTINGS.intersection(group).difference(self.defaults)):
            raise TypeError(f"[{name}] {unsupported[0]!r} is not one of its settings")
        tables = list(tables_of(name, group["params"]))
        if not tables:
            raise ValueError(
                f"[{name}] there is no Keyrow table to optimize. Pass a module that has some"
            )
        checked = {**self.defaults, **group, "params": [Anchor.of(table) for table in tables]}
        _core.validate_rule(self._rule(checked))
        return checked

    def _members(self) -> list[tuple[Table, dict[str, Any]]]:
        return [(anchor.table, group) for group in self.param_groups for anchor in group["params"]]

    def _communicators(self) -> list["Communicator"]:
        return [] if self._is_checked else list(self._sharded_over)

    def _skip(self) -> None:
        self._native.zero_grad()

    @eager
    def _step_or_skip(self) -> None:
        if self._sharded_over or "found_inf" in (scaler := vars(self)) or "grad_scale" in scaler:
            return super()._step_or_skip()
        if not self._is_checked:
            self._read_settings()  # The engine's step makes the other checks itself.
        return self._apply_step()

    def _check_step(self) -> None:
        if not self._is_checked:
            self._native.check()
            self._read_settings()

    def _read_settings(self) -> None:
        for index, group in enumerate(self.param_groups):
            values = list(map(group.get, self.defaults))
            known = self._known_values.get(index)
            if known is None or not all(map(is_, values, known)):
                self._native.set_rule(index, self._rule(group))
                self._known_values[index] = values if all(map(_is_constant, values)) else None

    def _step_as_checked(self) -> None:
        """Runs `step`, with its hooks, on the values that `_check_step` has just read."""
        self._is_checked = True
        try:
            self.step()
        finally:
            self._is_checked = False

    def _scale(self, factor: float) -> None:
        _core.scale_gradients([table._native for table, _ in self._members()], factor)

    @with_torchs_spare_memory
    def _apply_step(self) -> None:
        skipping = self._native.step()
        for table, _ in self._members() if self._sharded_over else ():
            table._note_no_gradient()
        if skipping:
            self._report_skips(skipping)

    def _group_values(self) -> list[dict[str, Any]]:
        groups, first = [], 0
        for group in self.param_groups:
            numbers = list(range(first, first + len(group["params"])))
            settings = {name: _plain(group[name]) for name in self.defaults if name in group}
            groups.append({**group, **settings, "params": numbers})
            first += len(numbers)
        return groups

    @with_torchs_spare_memory
    def _state_dict(self) -> StateDict:
        states = [self._read_state(*member) for member in self._members()]
        return {"state": dict(enumerate(states)), "param_groups": self._group_values()}

    def _read_state(self, table: Table, group: Group) -> dict[str, Any]:
        keys, values, steps = _core.state_snapshot(self._native, table._native)
        state = {"table": table.name, "step": torch.tensor(steps, device="cpu")}
        if (mark := mark_of(table._shard)) is not None:
            state["shard"] = mark
        if slots := self._slots(group, table.dim):
            columns = adopt(values).view(-1, sum(slots.values())).split(list(slots.values()), 1)
            state |= {"keys": adopt(keys), **dict(zip(slots, columns, strict=True))}
        return state

    def _check_state(self, state: StateDict) -> list[Callable[[], None]]:
        steps: list[Callable[[], None]] = []
        for group, saved in zip(self.param_groups, state["param_groups"], strict=True):
            initial = _plain((group | _settings(group, saved)).get("initial_accumulator_value", 0))
            for anchor, number in zip(group["params"], saved["params"], strict=True):
                restore = self._restorer(
                    anchor.table, group, state["state"].get(number, {}), initial
                )
                restore(True)
                steps.append(partial(restore, False))
            steps.append(self._check_settings(group, saved))
        return steps

    def _check_settings(self, group: dict[str, Any], saved: Group) -> Callable[[], None]:
        """Returns the call that gives a group these saved values."""
        self._checked(group | _settings(group, saved))
        return partial(group.update, _settings(group, saved))

    def _restorer(
        self, table: Table, group: Group, state: Group, initial: float
    ) -> Callable[[bool], None]:
        """Returns a call that loads a table's state or, given True, only checks it."""
        where, slots = f"table {table.name!r}", self._slots(group, table.dim)
        check_mark(table.name, table._shard, state.get("shard"))
        if set(state) - {"shard"} != (
            names := {"table", "step", *slots, *(["keys"] if slots else [])}
        ):
            raise ValueError(
                f"[load] the state of {where} has {sorted(state)}, "
                f"and {type(self).__name__} needs {sorted(names)}"
            )
        if state["table"] != table.name:
            raise ValueError(
                f"[load] the state for {where} is that of table {state['table']!r}; "
                "give the optimizer its tables in the order that they were saved in"
            )
        keys = state.get("keys", torch.empty(0, dtype=torch.int64))
        keys = check_tensor("load", f"{where}: keys", keys).cpu()
        columns = [torch.empty(keys.numel(), 0, dtype=torch.float32, device="cpu")]
        for name, width in slots.items():
            columns.append(as_float32("load", f"{where}: {name}", state[name]).cpu())
            if columns[-1].shape != (keys.numel(), width):
                raise ValueError(
                    f"[load] {where}: {name} has shape {list(columns[-1].shape)}, "
                    f"and must have {[keys.numel(), width]}"
                )
        values = torch.cat(columns, 1).view(-1)
        if (steps := integer("load", f"{where}: step", state["step"])) < 0:
            raise ValueError(f"[load] {where}: step = {steps} is negative")

        @with_torchs_spare_memory
        def restore(only_check: bool) -> None:
            arrays = export("load", "keys", keys), export("load", "state", values), steps
            _core.restore_state(self._native, table._native, arrays, initial, only_check)

        return restore

    def __getstate__(self) -> dict[str, Any]:
        saved = self._state_dict()
        saved["state"] = {number: to_arrays(state) for number, state in saved["state"].items()}
        groups = [g | {"params": [a.table for a in g["params"]]} for g in self.param_groups]
        return {"defaults": self.defaults, "groups": groups, "saved": saved}

    def __setstate__(self, state: dict[str, Any]) -> None:
        SparseOptimizer.__init__(self, state["groups"], state["defaults"])
        tables = {number: from_arrays(one) for number, one in state["saved"]["state"].items()}
        for step in self._check_state(state["saved"] | {"state": tables}):
            step()

    def __copy__(self) -> "SparseOptimizer":
        twin = object.__new__(type(self))  # It shares the tables, so it must not take them over.
        vars(twin).update(vars(self))
        return twin


def _settings(group: Group, saved: Group) -> dict[str, Any]:
    """A saved group's settings. A callable stays, since only one value of it was saved."""
    return {k: v for k, v in saved.items() if k != "params" and not _has_callable(group.get(k))}


def _is_constant(value: Any) -> bool:
    return (
        all(map(_is_constant, value)) if type(value) is tuple else type(value) in (float, int, bool)
    )


def _has_callable(value: Any) -> bool:
    return any(map(callable, value if isinstance(value, tuple | list) else [value]))


def _plain(value: Any) -> Any:
    """A setting as a number, or a pair of them."""
    if isinstance(value, tuple | list):
        return tuple(map(_plain, value))
    if isinstance(value, bool):
        return value
    return real("optimizer", "a setting", value() if callable(value) else value)
