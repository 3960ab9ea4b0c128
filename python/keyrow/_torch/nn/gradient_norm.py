"""Lets tools that work on `parameter.grad`, such as loss scalers and clipping, reach a table.

The `grad` of a table's anchor is one number, the norm of the pending gradient, worked out only when
it is read. Scaling that number scales the gradient. So 2-norms, checks for infinity and scaling all
give what they would for a dense parameter, and any other use raises.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from keyrow._base import _core
from keyrow._torch.eager import eager
from keyrow._torch.internals.dispatch import operator_name
from keyrow._torch.internals.loss_scaling import UNSCALE_OPERATOR
from keyrow._torch.table import Table
from keyrow._torch.torch_function import call_plainly, first_argument, listed, written_by

SKIP_TABLES = "leave the tables out with [p for p in model.parameters() if p.numel()]"

_MULTIPLICATIONS = {"mul_", "multiply_", "__imul__"}
_DIVISIONS = {"div_", "divide_", "true_divide_", "__idiv__", "__itruediv__"}
_NORMS = {"norm", "linalg_norm", "linalg_vector_norm"}
_COLLECTIVES = {"all_reduce", "all_reduce_coalesced", "broadcast", "reduce"}


class PendingGradient:
    """A table's pending gradient as it was when its norm was read."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._version_read = table._gradient_version()

    def is_current(self) -> bool:
        return self._version_read == self._table._gradient_version()

    def norm(self, device: torch.device) -> torch.Tensor | None:
        if (norm := self._table._gradient_norm()) is None:
            return None
        return _norm(torch.tensor([norm], dtype=torch.float32, device=device), self)

    def scale(self, factor: float) -> None:
        if factor == 0:  # Multiplying would turn an infinite gradient into NaN.
            self._table._drop_gradient()
        else:
            _core.scale_gradients([self._table._native], factor)
        self._version_read = self._table._gradient_version()


class GradientNorm(torch.Tensor):
    """The `grad` of an anchor."""

    pending: PendingGradient

    @classmethod
    @eager
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return call_plainly(_intercept, (func, args, kwargs or {}))

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A copy is a plain number, and takes no table with it."""
        return self.clone().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return self.clone()

    def __format__(self, spec: str) -> str:
        return format(self.clone(), spec)


def _intercept(func: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> Any:
    """Runs a call on norms, and scales the tables' gradients as it has scaled those."""
    name = operator_name(func)
    # `grad.data /= n` scales, and then assigns the tensor to itself.
    if name == "__set__" and _is_same_number(*args):
        return None
    _check_call(name, args, kwargs)
    scalings = list(_scalings(name, args, kwargs))
    result = func(*args, **kwargs)
    for norm, factor in scalings:
        norm.pending.scale(factor)
    # `data`, `detach()` and views are other ways to write to the same number.
    source = first_argument(args, kwargs)
    if (
        isinstance(source, GradientNorm)
        and type(result) is torch.Tensor
        and result.data_ptr() == source.data_ptr()
    ):
        return _norm(result, source.pending)
    return result


def _is_same_number(norm: torch.Tensor, other: object) -> bool:
    return isinstance(other, GradientNorm) and other.data_ptr() == norm.data_ptr()


def _norm(value: torch.Tensor, pending: PendingGradient) -> GradientNorm:
    norm = value.as_subclass(GradientNorm)
    norm.pending = pending
    return norm


def _scalings(name: str, args: Sequence[Any], kwargs: Any) -> Iterator[tuple[GradientNorm, float]]:
    """The norms that a call is about to change, each with its factor."""
    for i, norm in enumerate(written_by(name, args, kwargs)):
        if not isinstance(norm, GradientNorm):
            continue
        if name == "zero_":
            factor = 0.0
        elif name == UNSCALE_OPERATOR:
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()  # The scaler's copies to the host have only been queued.
            factor = float(args[2])
        elif name in _MULTIPLICATIONS | _DIVISIONS and len(args) == 2 and not kwargs:
            operand = args[1][i] if isinstance(args[1], list | tuple) else args[1]
            value = torch.tensor(float(operand), dtype=torch.float64, device="cpu")
            factor = float(value if name in _MULTIPLICATIONS else 1 / value)
        else:
            action = "assigning to it" if name in ("__set__", "__setitem__") else name
            raise refusal("writing to it with out=" if "out" in kwargs else action)
        if not norm.pending.is_current():
            raise RuntimeError("[grad] the table's gradient has changed since this grad was read")
        yield norm, factor


def _check_call(name: str, args: Sequence[Any], kwargs: Any) -> None:
    order = args[1] if len(args) > 1 else kwargs.get("ord", kwargs.get("p"))
    if name in _NORMS and order not in (None, 2, "fro"):
        raise refusal(f"a norm of order {order}")
    if name in _COLLECTIVES and any(
        isinstance(tensor, GradientNorm) for tensor in listed(first_argument(args, kwargs))
    ):
        raise RuntimeError(
            f"[grad] {name} cannot send a table's gradient. Call kr.distributed.shard(model), "
            f"which joins the ranks' gradients itself, and {SKIP_TABLES}"
        )


def refusal(what: str) -> RuntimeError:
    return RuntimeError(
        f"[grad] a table's gradient can only be scaled, or measured by its 2-norm; {what} is not "
        f"supported. Clip with clip_grad_norm_(model.parameters(), max_norm), or {SKIP_TABLES}"
    )
