"""A table with its optimizer state as flat arrays, for TensorFlow's and Keras's own files."""

import json
import warnings
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
import numpy.typing as npt

from keyrow._base import _core
from keyrow._base.escaping import shortened
from keyrow._tables.config import TableConfig
from keyrow._tables.excess_rows import warn_of_excess
from keyrow._tensorflow.rules import Rule

# "header" is JSON. The others are those of the engine's snapshots.
DTYPES = {
    "header": np.uint8,
    "keys": np.int64,
    "rows": np.uint8,
    "usage": np.int64,
    "waiting": np.int64,
    "state_keys": np.int64,
    "state": np.float32,
}


class _Table(Protocol):
    _config: TableConfig
    _native: _core.Table
    _shared: _core.SharedTable
    _rule: Rule | None
    _owner: int

    def _note_seed(self, seed: int | None) -> None: ...


def snapshot(table: _Table, state: bool = True) -> dict[str, npt.NDArray[Any]]:
    """A copy of the keys, rows, counts and seed and, with `state`, of the optimizer's state."""
    keys, rows, usage, waiting, seed, counters = _core.table_snapshot(table._native)
    header = {"rows": _row_format(table), "seed": seed, "counters": counters, "optimizer": None}
    moments: list[Any] = [[], []]
    if state and (rule := table._rule) is not None:
        *moments, steps = _core.state_snapshot(table._shared.optimizer, table._native)
        header["optimizer"] = {"rule": rule.name, "values": rule.values, "steps": steps}
    text = np.frombuffer(json.dumps(header).encode(), np.uint8)
    arrays = zip(DTYPES.items(), (text, keys, rows, usage, waiting, *moments), strict=True)
    return {name: np.asarray(array, dtype) for (name, dtype), array in arrays}


def restore(table: _Table, arrays: Mapping[str, Any]) -> None:
    """Leaves the table with exactly what `snapshot` gave. If it has no optimizer yet, the first
    one of the saved rule goes on from the saved state."""
    name = shortened(table._config.name)
    try:
        text, keys, rows, usage, waiting, state_keys, state = (
            np.require(
                np.asarray(arrays[key]).astype(dtype, casting="equiv", copy=False), None, "C"
            )
            for key, dtype in DTYPES.items()
        )
        header = json.loads(text.tobytes())
        contents = (keys, rows, usage, waiting, header["seed"], header["counters"])
        saved_format, saved = header["rows"], header["optimizer"]
        rule = None if saved is None else Rule.of(saved["rule"], saved["values"])
        moments = (state_keys, state, 0 if saved is None else saved["steps"])
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"[load] what was saved for table '{name}' is not valid") from error
    if saved_format != _row_format(table):
        raise ValueError(
            f"[load] table '{name}' has rows of {_row_format(table)}, and the saved ones are of "
            f"{shortened(str(saved_format))}"
        )
    _core.restore_table(table._native, contents, True)
    if rule is not None and table._owner != 0 and not rule.has_state_of(table._rule):
        warnings.warn(
            f"[load] table '{name}' was saved with the state of another optimizer, {rule.name}; "
            "only its rows are loaded",
            stacklevel=2,
        )
        rule = None
    if rule is not None:
        _check_state(table._config, rule, moments)
        if table._owner == 0:
            table._shared.set_owner(0, rule.native())
            table._rule = rule
    _core.restore_table(table._native, contents, False)
    if rule is not None:
        _core.restore_state(table._shared.optimizer, table._native, moments, _initial(rule), False)
    table._note_seed(header["seed"])
    if excess := _core.rows_over_limit(table._native):
        warn_of_excess({table._config.name: excess})


def _row_format(table: _Table) -> str:
    return f"{table._config.dim} x {table._config.dtype}"


def _initial(rule: Rule) -> float:
    return rule.values.get("initial_accumulator_value", 0)


def _check_state(config: TableConfig, rule: Rule, moments: tuple[Any, Any, int]) -> None:
    """On an empty table, since the real one may not have an optimizer of this rule yet."""
    empty, optimizer = _core.Table(config._native(), _core.Device()), _core.Optimizer()
    optimizer.add_group([empty], rule.native())
    _core.restore_state(optimizer, empty, moments, _initial(rule), True)
