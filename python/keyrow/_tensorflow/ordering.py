"""Keeps a step from racing with lookups in a TF1 graph, which has no order of its own."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

_LOOKUPS = ("KeyrowLookup", "KeyrowColumnLookup", "KeyrowPooledLookup")
_LOOKUP_PARTS = ("keyrow", "lookup parts")  # A graph collection.
_PLACEHOLDERS = ("Placeholder", "PlaceholderV2")


@contextmanager
def as_lookup() -> Iterator[None]:
    """The ops that are built inside make up one lookup that changes no row. The last of them must
    take the anchor."""
    if tf.executing_eagerly() or tf.inside_function():
        yield
        return
    graph = tf.compat.v1.get_default_graph()
    first = len(graph.get_operations())
    yield
    graph.get_collection_ref(_LOOKUP_PARTS).extend(graph.get_operations()[first:])


def earlier_lookups(anchors: Iterable[Any], inputs: Iterable[Any]) -> list[Any]:
    """The lookups that a step with these inputs should wait for, besides those that they come from.

    To wait for an op is to run it. So these are the graph's lookups in the same tables that store
    nothing, and that need no placeholder, iterator or other stateful op that the step does not.
    """
    if tf.executing_eagerly() or tf.inside_function():
        return []
    graph = tf.compat.v1.get_default_graph()
    needed, pending = set(), [value.op for value in inputs if tf.is_symbolic_tensor(value)]
    while pending:
        if (op := pending.pop()) not in needed:
            needed.add(op)
            pending += _sources(op)
    parts = set(graph.get_collection(_LOOKUP_PARTS))
    is_harmless: dict[Any, bool] = {}
    for op in graph.get_operations():  # Each comes after its sources, but in a loop.
        is_harmless[op] = op in needed or (
            (op in parts or _has_no_effect(op))
            and all(is_harmless.get(source) for source in _sources(op))
        )
    lookups = (
        op for anchor in anchors for op in anchor.consumers() if op.type in _LOOKUPS or op in parts
    )
    return [op for op in lookups if op not in needed and is_harmless[op]]


def _sources(op: Any) -> list[Any]:
    return [*(tensor.op for tensor in op.inputs), *op.control_inputs]


def _has_no_effect(op: Any) -> bool:
    if op.type in _LOOKUPS:
        return bool(op.get_attr("mode") != b"insert")
    # Waiting for a branch that is not taken would leave the step out too.
    if op.type in (*_PLACEHOLDERS, "Switch", "RefSwitch", "Enter", "RefEnter"):
        return False
    return op.type in ("VarHandleOp", "ReadVariableOp") or not op.op_def.is_stateful
