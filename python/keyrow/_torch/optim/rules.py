"""The optimizers for tables.

The first argument of each is a module (all of its tables), tables, or groups of either. Values are
numbers, 0-d tensors or callables, and are read anew at each step.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import torch

from keyrow._base import _core
from keyrow._base.arguments import real
from keyrow._base.public import public
from keyrow._tables.config import check_name
from keyrow._torch.optim.params import Params
from keyrow._torch.optim.sparse import Group, SparseOptimizer

Value = float | torch.Tensor | Callable[[], float | torch.Tensor]


def _read(name: str, value: Any) -> float:
    return real("optimizer", name, value() if callable(value) else value)


def _values(group: Group, *names: str) -> list[Any]:
    return [_read(name, group[name]) for name in names]


@public("keyrow.optim")
class SGD(SparseOptimizer):
    """Stochastic gradient descent, without momentum."""

    def __init__(
        self, params: Params, lr: Value = 1e-3, *, weight_decay: Value = 0, maximize: bool = False
    ) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "maximize": maximize})

    def _rule(self, group: Group) -> Any:
        lr, weight_decay = _values(group, "lr", "weight_decay")
        return _core.Sgd(lr, weight_decay, bool(group["maximize"]))

    def _slots(self, group: Group, dim: int) -> dict[str, int]:
        return {}


class _AnyAdagrad(SparseOptimizer):
    _native_rule: ClassVar[Callable[..., Any]]

    def __init__(
        self,
        params: Params,
        lr: Value = 1e-2,
        lr_decay: Value = 0,
        weight_decay: Value = 0,
        initial_accumulator_value: float = 0,
        eps: Value = 1e-10,
        *,
        maximize: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "lr_decay": lr_decay,
            "weight_decay": weight_decay,
            "initial_accumulator_value": initial_accumulator_value,
            "eps": eps,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _rule(self, group: Group) -> Any:
        values = _values(
            group, "lr", "lr_decay", "weight_decay", "initial_accumulator_value", "eps"
        )
        return type(self)._native_rule(*values, bool(group["maximize"]))


@public("keyrow.optim")
class Adagrad(_AnyAdagrad):
    """`torch.optim.Adagrad` on the touched rows."""

    _native_rule = _core.Adagrad

    def _slots(self, group: Group, dim: int) -> dict[str, int]:
        return {"sum": dim}


@public("keyrow.optim")
class RowwiseAdagrad(_AnyAdagrad):
    """Adagrad with one accumulator per row: the running sum of the mean squared gradient."""

    _native_rule = _core.RowwiseAdagrad

    def _slots(self, group: Group, dim: int) -> dict[str, int]:
        return {"row_sum": 1}


class _AnyAdam(SparseOptimizer):
    _native_rule: ClassVar[Callable[..., Any]]

    def __init__(
        self,
        params: Params,
        lr: Value = 1e-3,
        betas: tuple[Value, Value] = (0.9, 0.999),
        eps: Value = 1e-8,
        weight_decay: Value = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _rule(self, group: Group) -> Any:
        betas = group["betas"]
        if not isinstance(betas, tuple | list) or len(betas) != 2:
            raise ValueError(f"[{type(self).__name__}] betas = {betas!r} must be a pair")
        return type(self)._native_rule(
            _read("lr", group["lr"]),
            _read("betas[0]", betas[0]),
            _read("betas[1]", betas[1]),
            *_values(group, "eps", "weight_decay"),
            bool(group["amsgrad"]),
            bool(group["maximize"]),
        )

    def _slots(self, group: Group, dim: int) -> dict[str, int]:
        largest = {"max_exp_avg_sq": dim} if group["amsgrad"] else {}
        return {"exp_avg": dim, "exp_avg_sq": dim, **largest}


@public("keyrow.optim")
class Adam(_AnyAdam):
    """`torch.optim.Adam` on the touched rows, with the table's step count for bias correction."""

    _native_rule = _core.Adam


@public("keyrow.optim")
class AdamW(_AnyAdam):
    """`torch.optim.AdamW` on the touched rows, with the table's step count for bias correction.

    `lr` and `weight_decay` lie in [0, 10]; the betas and `eps` in [0, 1).
    """

    _native_rule = _core.AdamW

    def __init__(
        self,
        params: Params,
        lr: Value = 0.01,
        betas: tuple[Value, Value] = (0.9, 0.999),
        eps: Value = 1e-8,
        weight_decay: Value = 0.004,
        amsgrad: bool = False,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize)


@public("keyrow.optim")
class AdamWOptimizer(AdamW):
    """`AdamW` under the names of Huawei's RecSDK. Its groups use `AdamW`'s."""

    def __init__(
        self,
        params: Params,
        learning_rate: Value = 0.01,
        weight_decay: Value = 0.004,
        beta_1: Value = 0.9,
        beta_2: Value = 0.999,
        epsilon: Value = 1e-8,
        name: str = "AdamWOptimizer",
    ) -> None:
        check_name("AdamWOptimizer", "name", name)
        self.name = name
        super().__init__(params, learning_rate, (beta_1, beta_2), epsilon, weight_decay)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"name": self.name}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.name = state["name"]
        super().__setstate__(state)


@public("keyrow.optim")
class FTRL(SparseOptimizer):
    """FTRL-Proximal (McMahan et al., 2013). `l1` sets small weights to exactly zero."""

    def __init__(
        self, params: Params, lr: Value = 0.1, beta: Value = 1, l1: Value = 0, l2: Value = 0
    ) -> None:
        super().__init__(params, {"lr": lr, "beta": beta, "l1": l1, "l2": l2})

    def _rule(self, group: Group) -> Any:
        return _core.Ftrl(*_values(group, "lr", "beta", "l1", "l2"), 0)

    def _slots(self, group: Group, dim: int) -> dict[str, int]:
        return {"z": dim, "n": dim}
