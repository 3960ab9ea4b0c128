"""Private: operators with side effects, and which gradients the running backward pass wants.

Buys: a compiler keeps each lookup and each backward of one, once and in order; and
`autograd.grad(loss, dense)` gives a table no gradient, though a compiled backward runs as a whole.
Assumes: the names below.
Tests: `test_lookups_are_neither_merged_nor_dropped`, `test_activation_checkpointing_inside_a_graph`
and `test_only_a_whole_backward_reaches_a_table`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import torch
from torch._library.effects import EffectType
from torch.fx.experimental.proxy_tensor import get_proxy_mode


def keep_in_order(operator: Any) -> None:
    operator.register_effect(EffectType.ORDERED)


@contextmanager
def never_recomputed() -> Iterator[None]:
    """Takes what is traced within out of activation checkpointing. Before 2.16, torch would try to
    run an operator with effects again in the backward pass, and fail."""
    mode = get_proxy_mode()
    nodes: Any = mode.tracer.graph.nodes if mode else []
    before = len(nodes)
    yield
    for node in islice(reversed(nodes), len(nodes) - before):
        node.meta.pop("recompute", None)


def will_run(node: torch.autograd.graph.Node) -> bool:
    """Whether the backward pass that is running reaches this node. Compiled autograd runs none."""
    return torch._C._current_graph_task_id() < 0 or torch._C._will_engine_execute_node(node)
