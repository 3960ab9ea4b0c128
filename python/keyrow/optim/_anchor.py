"""Lets tools that work on `parameter.grad`, such as loss scalers and clipping, reach a table.

An anchor stands for a table in an optimizer's groups. Its `grad` is one number, the norm of the
table's pending gradient, worked out only when it is read. Scaling that number scales the gradient.
So 2-norms, checks for infinity and scaling all come out true, and whatever would not is refused.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from keyrow import _core
from keyrow._table import Table


class Anchor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    table: Table
    _read: "_Reading | None"
    _norm: "_Norm | None"

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return anchor_of, (self.table,)

    __deepcopy__ = None  # type: ignore[assignment]  # So that deepcopy goes by __reduce_ex__.

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Anchor({self.table!r})"

    @property
    def grad(self) -> torch.Tensor | None:
        if self._read is None or not self._read.is_current():
            self._read = _Reading(self.table)
            norm = self.table._gradient_norm()
            self._norm = (
                None
                if norm is None
                else _norm(torch.tensor([norm], dtype=self.dtype, device="cpu"), self._read)
            )
        return self._norm

    @grad.setter
    def grad(self, value: torch.Tensor | None) -> None:
        if value is None:
            _core.drop_gradients([self.table._native])
        elif value is not self._norm:
            raise _refusal("assigning to grad")


def anchor_of(table: Table) -> Anchor:
    with torch.inference_mode(False):
        zero = torch.zeros(1, dtype=torch.float32, device="cpu")
        anchor = torch.Tensor._make_subclass(Anchor, zero, True)
    anchor.table, anchor._read, anchor._norm = table, None, None
    return anchor


class _Reading:
    """A table's pending gradient as it was when its norm was read."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._version = table._gradient_version()

    def is_current(self) -> bool:
        return self._version == self._table._gradient_version()

    def scale(self, factor: float) -> None:
        if factor == 0:  # Also of an infinity, which a product would turn into NaN.
            _core.drop_gradients([self._table._native])
        else:
            _core.scale_gradients([self._table._native], factor)
        self._version = self._table._gradient_version()


class _Norm(torch.Tensor):
    reading: _Reading

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = func.__name__, kwargs or {}
        with torch._C.DisableTorchFunctionSubclass():
            _check_order(name, args, kwargs)
            if any(_norms_in(kwargs.get("out"))):
                raise _refusal("writing to it with out=")
            scalings = list(_scalings(name, args, kwargs))
            result = func(*args, **kwargs)
            for norm, factor in scalings:
                norm.reading.scale(factor)
            # `data`, `detach()` and views are other ways to write to the same number.
            source = args[0] if args else None
            if (
                isinstance(source, _Norm)
                and type(result) is torch.Tensor
                and result.data_ptr() == source.data_ptr()
            ):
                return _norm(result, source.reading)
            return result


def _norm(value: torch.Tensor, reading: _Reading) -> _Norm:
    norm = value.as_subclass(_Norm)
    norm.reading = reading
    return norm


def _norms_in(value: Any) -> Iterator[tuple[int, _Norm]]:
    for i, item in enumerate(value if isinstance(value, list | tuple) else [value]):
        if isinstance(item, _Norm):
            yield i, item


_MULTIPLICATIONS = {"mul_", "multiply_", "__imul__", "_foreach_mul_"}
_DIVISIONS = {"div_", "divide_", "true_divide_", "__idiv__", "__itruediv__", "_foreach_div_"}
_HARMLESS = {"detach_", "requires_grad_"}
_WRITING_OPERATORS = {
    "__set__",
    "__setitem__",
    "__iadd__",
    "__isub__",
    "__ipow__",
    "__imod__",
    "__ifloordiv__",
}
_NORMS = {"norm", "linalg_norm", "linalg_vector_norm", "_foreach_norm"}


def _scalings(name: str, args: Sequence[Any], kwargs: Any) -> Iterator[tuple[_Norm, float]]:
    """The norms that a call is about to change, each with its factor."""
    in_place = name.endswith("_") and not name.endswith("__") and name not in _HARMLESS
    if not (
        in_place
        or kwargs.get("inplace")
        or name in _WRITING_OPERATORS | _MULTIPLICATIONS | _DIVISIONS
    ):
        return
    for i, norm in _norms_in(args[0] if args else next(iter(kwargs.values()))):
        if name in ("zero_", "_foreach_zero_"):
            factor = 0.0
        elif name == "_amp_foreach_non_finite_check_and_unscale_":
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()  # The scaler's copies to the host have only been queued.
            factor = float(args[2])
        elif name in _MULTIPLICATIONS | _DIVISIONS and len(args) == 2 and not kwargs:
            operand = args[1][i] if isinstance(args[1], list | tuple) else args[1]
            value = torch.tensor(float(operand), dtype=torch.float64, device="cpu")
            factor = float(value if name in _MULTIPLICATIONS else 1 / value)
        else:
            raise _refusal(name)
        if not norm.reading.is_current():
            raise RuntimeError("[grad] the table's gradient has changed since this grad was read")
        yield norm, factor


def _check_order(name: str, args: Sequence[Any], kwargs: Any) -> None:
    order = args[1] if len(args) > 1 else kwargs.get("ord", kwargs.get("p"))
    if name in _NORMS and order not in (None, 2, "fro"):
        raise _refusal(f"a norm of order {order}")


def _refusal(what: str) -> RuntimeError:
    return RuntimeError(
        f"[grad] a table's gradient can only be scaled, or measured by its 2-norm; {what} is not "
        "supported. Clip by norm, not by value"
    )
