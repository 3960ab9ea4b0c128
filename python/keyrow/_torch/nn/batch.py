"""A batch in the form that the engine takes."""

from collections.abc import Sequence
from typing import Any

import torch

from keyrow._base import _core
from keyrow._torch.eager import refuse_tracing
from keyrow._torch.tensors import export

# The bounds of the bags, their format, the numbers of inputs and of samples, and those of each
# input's ids if they are known.
Layout = tuple[torch.Tensor | None, _core.BagFormat, int, int, Sequence[int]]

LENGTHS = _core.BagFormat.LENGTHS


def native_batch(
    ids: torch.Tensor, layout: Layout, weights: torch.Tensor | None, home: torch.device
) -> tuple[Any, ...]:
    """It is good for one call."""
    refuse_tracing("lookup")
    bags, form, inputs, samples, counts = layout
    name = "lengths" if form is LENGTHS else "offsets"
    return (
        export("lookup", "ids", ids, home),
        None if bags is None else export("lookup", name, bags, home),
        form,
        inputs,
        samples,
        None if weights is None else export("lookup", "weights", weights, home),
        counts,
    )
