"""Helpers for tensor subclasses, which see torch's calls in `__torch_function__`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

_KEEP_VALUES = {"detach_", "requires_grad_", "share_memory_"}
_WRITING_OPERATORS = {
    "__set__",
    "__setitem__",
    *(f"__i{name}__" for name in ("add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow")),
}


def call_plainly(function: Callable[..., Any], args: Sequence[Any], kwargs: Any = None) -> Any:
    """Runs `function` with all tensors taken for plain ones: no subclass intercepts a call."""
    return torch.Tensor.__torch_function__(function, (), args, kwargs)  # type: ignore[no-untyped-call]


def written_by(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
    """The arguments that a call to the operator `name` is going to write to."""
    if (out := kwargs.get("out")) is not None:
        return listed(out)
    in_place = name.endswith("_") and not name.endswith("__") and name not in _KEEP_VALUES
    if in_place or kwargs.get("inplace") or name in _WRITING_OPERATORS:
        return listed(first_argument(args, kwargs))
    return ()


def first_argument(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return args[0] if args else next(iter(kwargs.values()), None)


def listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]
