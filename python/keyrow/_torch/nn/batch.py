"""A batch in the form that the engine takes."""

from collections.abc import Sequence
from typing import Any

import torch

from keyrow._base import _core
from keyrow._torch.eager import refuse_export
from keyrow._torch.tensors import export

# How a flat tensor of ids divides into bags: the lengths or offsets, which of those they are, the
# number of features, the number of samples, and each feature's number of ids if that is known.
Layout = tuple[torch.Tensor | None, _core.BagFormat, int, int, Sequence[int]]

LENGTHS = _core.BagFormat.LENGTHS


def native_batch(
    ids: torch.Tensor, layout: Layout, weights: torch.Tensor | None, device: torch.device
) -> tuple[Any, ...]:
    """The result serves one call into the engine, which consumes its DLPack capsules."""
    refuse_export("lookup")
    bags, form, inputs, samples, counts = layout
    name = "lengths" if form is LENGTHS else "offsets"
    return (
        export("lookup", "ids", ids, device),
        None if bags is None else export("lookup", name, bags, device),
        form,
        inputs,
        samples,
        None if weights is None else export("lookup", "weights", weights, device),
        counts,
    )
