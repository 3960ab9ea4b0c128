"""Private: the registry of containers that torch's tracers take apart into tensors.

Buys: `torch.export` and `torch.onnx.export` take and return jagged tensors, under readable names.
Torch's public form of this is for dataclasses only.
Assumes: `register_pytree_node` and `GetAttrKey`.
Test: `test_a_batch_is_exported_as_it_is`.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.utils import _pytree

_Node = TypeVar("_Node")


def register_tree(
    cls: type[_Node],
    split: Callable[[_Node], tuple[dict[str, Any], Any]],
    join: Callable[[dict[str, Any], Any], _Node],
) -> None:
    """`split` gives an instance's tensors by name, and the rest as lists that JSON can hold. `join`
    is its inverse."""

    def flatten(node: _Node) -> tuple[list[Any], Any]:
        leaves, rest = split(node)
        return list(leaves.values()), [list(leaves), rest]

    def flatten_with_keys(node: _Node) -> tuple[list[tuple[Any, Any]], Any]:
        leaves, context = flatten(node)
        keys = [_pytree.GetAttrKey(name) for name in context[0]]
        return list(zip(keys, leaves, strict=True)), context

    _pytree.register_pytree_node(
        cls,
        flatten,
        lambda leaves, context: join(dict(zip(context[0], leaves, strict=True)), context[1]),
        serialized_type_name=f"keyrow.{cls.__name__}",
        flatten_with_keys_fn=flatten_with_keys,
    )
    torch.serialization.add_safe_globals([cls])  # A saved program holds its example inputs.
