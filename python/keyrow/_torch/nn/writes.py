"""Tells, from a call that reaches `__torch_function__`, which tensors it is going to write to."""

from collections.abc import Mapping, Sequence
from typing import Any

_HARMLESS = {"detach_", "requires_grad_", "share_memory_"}
_WRITING_OPERATORS = {
    "__set__",
    "__setitem__",
    *(f"__i{name}__" for name in ("add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow")),
}


def written_by(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
    if (out := kwargs.get("out")) is not None:
        return listed(out)
    in_place = name.endswith("_") and not name.endswith("__") and name not in _HARMLESS
    if in_place or kwargs.get("inplace") or name in _WRITING_OPERATORS:
        return listed(first_argument(args, kwargs))
    return ()


def first_argument(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return args[0] if args else next(iter(kwargs.values()), None)


def listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]
