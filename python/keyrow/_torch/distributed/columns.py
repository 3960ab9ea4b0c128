"""The columns of a pooled output, and the blocks in which they travel."""

from collections.abc import Sequence
from itertools import groupby

import torch

from keyrow._base import _core
from keyrow._torch.nn.gradient_matrix import raw_matrix
from keyrow._torch.tensors import capsule, empty


class OutputColumns:
    """Converts between a pooled output, whose columns are in the order of the features, and `count`
    blocks that lie end to end. Block `b` is a `[samples, widths[b]]` matrix of the features for
    which `blocks` is `b`."""

    def __init__(self, blocks: Sequence[int], dims: Sequence[int], count: int) -> None:
        features = groupby(zip(blocks, dims, strict=True), key=lambda feature: feature[0])
        # The block and width of each run of adjacent features that are in the same one.
        self._runs = [(block, sum(dim for _, dim in run)) for block, run in features]
        self.widths = [0] * count
        for block, width in self._runs:
            self.widths[block] += width

    def from_blocks(self, blocks: torch.Tensor, samples: int) -> torch.Tensor:
        output = empty((samples, sum(self.widths)), device=blocks.device)
        if blocks.is_cpu:
            _core.join_columns(self._runs, capsule(blocks), capsule(output))
        else:
            torch.cat(self._pieces(blocks, samples), 1, out=output)
        return output

    def to_blocks(self, output: torch.Tensor, blocks: torch.Tensor) -> None:
        if blocks.is_cpu:
            _core.split_columns(self._runs, raw_matrix(output), capsule(blocks))
        else:
            pieces = output.split_with_sizes([width for _, width in self._runs], 1)
            for target, piece in zip(self._pieces(blocks, len(output)), pieces, strict=True):
                target.copy_(piece)

    def _pieces(self, blocks: torch.Tensor, samples: int) -> list[torch.Tensor]:
        """For each run, a view of its columns in its block."""
        flat = blocks.split_with_sizes([samples * width for width in self.widths])
        starts, pieces = [0] * len(flat), []
        for block, width in self._runs:
            matrix = flat[block].view(samples, self.widths[block])
            pieces.append(matrix.narrow(1, starts[block], width))
            starts[block] += width
        return pieces
