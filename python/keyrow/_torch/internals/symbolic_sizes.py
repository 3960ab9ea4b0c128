"""Private: what tracers know of sizes that are symbols.

Buys: one feature's ids can be taken from a batch inside a graph, and an exported program takes a
batch of one sample.
Assumes: the names below, and that a tracer sets no guard on what is among its axioms.
Tests: `test_compiled_training_gives_eagers_rows` and `test_export_at_any_size`.
"""

from typing import Any

import torch

from keyrow._torch.eager import is_exporting


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def can_trace_values() -> bool:
    """Whether the compiler takes `item()` into its graph, as it does with `fullgraph=True`."""
    context: Any = torch._guards.TracingContext.get()
    return bool(context.fake_mode.shape_env.allow_scalar_outputs)


def traced_size(number: torch.Tensor) -> int:
    """The value of a 0-D tensor, as a symbol that a tracer knows not to be negative."""
    size: Any = number.item()
    torch._check(size >= 0)
    return size  # type: ignore[no-any-return]


def batch_size(samples: int) -> int:
    """Returns a batch size that was computed from a tensor's size. `torch.export` traces a dynamic
    size as if it were above 1, and then lets it be 1 too. It does so only for a tensor's own size,
    and is told here to treat this one alike."""
    if is_exporting():
        _assume_several(samples)
    return samples


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _assume_several(size: Any) -> torch.Tensor:
    if isinstance(size, torch.SymInt) and int(size.node.hint or 0) > 1:
        n: Any = size
        shapes = n.node.shape_env
        for fact in (n != 1, n > 1, n >= 2, n * n >= 2):  # The last is for cumsum.
            shapes.axioms.update(shapes.get_implications(fact.node.expr))
    return torch.empty(0)  # A function in a graph must return a tensor.
