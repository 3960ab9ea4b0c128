"""The parameter that stands for a table, in `model.parameters()` and in a Keyrow optimizer.

An anchor is an empty tensor. Its `requires_grad` is the table's, and its `grad` is the norm of the
table's pending gradient. It holds no rows, so whatever would write to them through it, or
differentiate by them, is refused.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

from keyrow._base.public import public
from keyrow._torch.devices import CPU
from keyrow._torch.eager import eager
from keyrow._torch.internals.compiler import exclude_from_tracing
from keyrow._torch.internals.dispatch import operator_name
from keyrow._torch.nn.gradient_norm import SKIP_TABLES, GradientNorm, PendingGradient, refusal
from keyrow._torch.table import Table
from keyrow._torch.torch_function import call_plainly, first_argument, listed, written_by


class _NoRows(torch.Tensor):
    """An anchor, or what is made of one, such as its `data` or a clone."""

    @classmethod
    @eager
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = operator_name(func), kwargs or {}
        if any(isinstance(target, _NoRows) for target in written_by(name, args, kwargs)):
            _refuse_write()
        if func is torch.autograd.backward or func is torch.autograd.grad:
            _check_inputs(kwargs.get("inputs", args[1] if len(args) > 1 else ()))
        result = call_plainly(func, args, kwargs)
        # `new_zeros` and its like take only the dtype and the device.
        is_derived = isinstance(first_argument(args, kwargs), _NoRows) and name[:3] != "new"
        if is_derived and type(result) is torch.Tensor and result.numel() == 0:
            return result.as_subclass(_NoRows)
        return result

    def __reduce_ex__(self, protocol: Any) -> Any:
        return torch.empty(self.shape, dtype=self.dtype, device=self.device).__reduce_ex__(protocol)

    __deepcopy__ = None  # type: ignore[assignment]  # So that deepcopy goes by __reduce_ex__.


@public("keyrow.nn")
class Anchor(_NoRows, torch.nn.Parameter):
    """The empty parameter that stands for `table` among a model's parameters."""

    table: Table
    _gradient: PendingGradient | None  # As of the last read of `grad`.

    @classmethod
    def of(cls, table: Table) -> "Anchor":
        """The table's anchor. It has one at a time."""
        if table in _anchors and (known := _anchors[table]()) is not None:
            return known

        def refuse_gradient(_: torch.Tensor) -> None:
            if table.requires_grad:
                raise RuntimeError(
                    "[backward] a penalty on model.parameters() does not reach a table's rows. "
                    f"Pass weight_decay= to its kr.optim optimizer, and {SKIP_TABLES}"
                )

        with torch.inference_mode(False):
            # It is a matrix, as `nn.Embedding`'s weight is, so that loops over matrices meet it.
            anchor = cls(torch.empty(0, table.dim, dtype=torch.float32, device=CPU))
        # Before it has its table, since a frozen table's anchor would take no hook.
        call_plainly(torch.Tensor.register_hook, (anchor, refuse_gradient))
        anchor.table, anchor._gradient = table, None
        _anchors[table] = weakref.ref(anchor)
        return anchor

    def __reduce_ex__(self, protocol: Any) -> Any:
        return Anchor.of, (self.table,)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Anchor({self.table!r})"

    @property
    def requires_grad(self) -> bool:
        return not hasattr(self, "table") or self.table.requires_grad

    @requires_grad.setter
    def requires_grad(self, flag: bool) -> None:
        self.table.requires_grad_(flag)

    def requires_grad_(self, requires_grad: bool = True) -> "Anchor":
        self.table.requires_grad_(requires_grad)
        return self

    def detach_(self) -> "Anchor":
        return self.requires_grad_(False)

    @property
    @eager
    def grad(self) -> torch.Tensor | None:
        if self._gradient is None or not self._gradient.is_current():
            self._gradient = PendingGradient(self.table)
            self._norm = self._gradient.norm(self.device)
        return self._norm

    @grad.setter
    @eager
    def grad(self, value: torch.Tensor | None) -> None:
        if value is None:
            self.table._drop_gradient()
        elif self._gradient is None or value is not self._norm:
            raise refusal("assigning to grad")

    def register_hook(self, hook: Any) -> NoReturn:
        raise refusal("a hook on it")

    def register_post_accumulate_grad_hook(self, hook: Any) -> NoReturn:
        raise refusal("a hook on it")

    def _place(self, dtype: torch.dtype, device: torch.device) -> None:
        """Gives it those of the outputs: programs take a model's from its first parameter."""
        with torch.inference_mode(False):
            empty = torch.empty(0, self.table.dim, dtype=dtype, device=device)
            call_plainly(setattr, (self, "data", empty))
        self._gradient = None


exclude_from_tracing(Anchor, _NoRows, GradientNorm)

# Both are weak, so that a table's memory goes with its last module or optimizer.
_anchors: "weakref.WeakKeyDictionary[Table, weakref.ref[Anchor]]" = weakref.WeakKeyDictionary()


def _refuse_write() -> NoReturn:
    raise RuntimeError(
        "[parameters] a table's rows cannot be initialized, averaged or updated through "
        f"model.parameters(): {SKIP_TABLES}. First values come from init=kr.Normal(0, 1), and "
        "copy.items.load_state_dict(model.items.state_dict()) copies a module's rows"
    )


def _check_inputs(inputs: Any) -> None:
    if any(isinstance(one, Anchor) and one.requires_grad for one in listed(inputs)):
        raise RuntimeError(
            "[backward] a table cannot be among the inputs to differentiate by. Call "
            f"loss.backward() and freeze what must not learn, or {SKIP_TABLES}"
        )
