"""The update rules by name, with the values and defaults of include/keyrow/rules.h."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from keyrow._base import _core
from keyrow._base.arguments import real

_ADAGRAD = {
    "lr": 1e-2,
    "lr_decay": 0.0,
    "weight_decay": 0.0,
    "initial_accumulator_value": 0.0,
    "eps": 1e-10,
    "maximize": False,
}
_ADAM = {
    "lr": 1e-3,
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "weight_decay": 0.0,
    "amsgrad": False,
    "maximize": False,
}
_RULES: dict[str, tuple[Any, Mapping[str, float]]] = {
    "sgd": (_core.Sgd, {"lr": 1e-3, "weight_decay": 0.0, "maximize": False}),
    "adagrad": (_core.Adagrad, _ADAGRAD),
    "rowwise_adagrad": (_core.RowwiseAdagrad, _ADAGRAD),
    "adam": (_core.Adam, _ADAM),
    "adamw": (_core.AdamW, _ADAM | {"lr": 1e-2, "weight_decay": 0.004}),
    "ftrl": (_core.Ftrl, {"lr": 0.1, "beta": 1.0, "l1": 0.0, "l2": 0.0, "initial_n": 0.0}),
}


@dataclass(frozen=True)
class Rule:
    name: str
    values: Mapping[str, float]  # All of them, in the engine's order.

    @staticmethod
    def of(name: str, given: Mapping[str, Any]) -> "Rule":
        if name not in _RULES:
            raise ValueError(f"[optimizer] rule = {name!r} must be one of {', '.join(_RULES)}")
        values = dict(_RULES[name][1])
        rule = Rule(name, values)
        rule.check_names(given)
        for key, value in given.items():
            is_flag = isinstance(values[key], bool)
            values[key] = bool(value) if is_flag else real("optimizer", key, value)
        _core.validate_rule(rule.native())
        return rule

    def check_names(self, given: Mapping[str, Any]) -> None:
        if unknown := given.keys() - self.values.keys():
            raise TypeError(f"[optimizer] {self.name} has no {', '.join(sorted(unknown))}")

    def native(self) -> Any:
        return _RULES[self.name][0](*self.values.values())

    def has_state_of(self, other: "Rule | None") -> bool:
        return (
            other is not None
            and self.name == other.name
            and self.values.get("amsgrad") == other.values.get("amsgrad")
        )
