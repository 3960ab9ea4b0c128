"""`kr.gather` against `F.embedding`."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

import keyrow as kr
from bench.contenders import fill
from bench.harness import Contender, contenders, race
from bench.lookups import bandwidth
from bench.results import Result, speed_up
from bench.workloads import MILLION

# The rows that are read, of a matrix of these rows and columns.
SHAPES = {
    "2Mx128": (65_536, 2 * MILLION, 128),
    "4Mx16": (MILLION, 4 * MILLION, 16),
    "20Mx1": (4 * MILLION, 20 * MILLION, 1),
    "32000x4096": (8192, 32_000, 4096),
}


class _Gather(Contender):
    batch_count = 32
    read: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]

    def __init__(self, shape: str, with_backward: bool) -> None:
        count, rows, columns = SHAPES[shape]
        torch.manual_seed(0)
        self.weight = torch.empty(rows, columns, requires_grad=with_backward)
        fill(self.weight, torch.randn(1 + MILLION // columns, columns))
        self.indices = torch.randint(rows, (self.batch_count, count))
        self.gradient = torch.randn(count, columns) if with_backward else None

    def run(self, batch: int) -> torch.Tensor:
        output = type(self).read(self.weight, self.indices[batch])
        if self.gradient is None:
            return output
        return torch.autograd.grad(output, self.weight, self.gradient)[0]


class Keyrow(_Gather):
    @staticmethod
    def read(weight: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        return kr.gather(weight, index)


class PyTorch(_Gather):
    @staticmethod
    def read(weight: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.embedding(index, weight)


def _check(peer: str, ours: list[Any], theirs: list[Any]) -> None:
    np.testing.assert_allclose(ours[0], theirs[0], atol=1e-5, err_msg=f"{peer} gives other numbers")


def gather(shape: str) -> Iterator[Result]:
    count, _, columns = SHAPES[shape]
    copy = 2 * 4 * count * columns / bandwidth()
    for name, with_backward in (("forward", False), ("backward", True)):
        with contenders(Keyrow, {"PyTorch": PyTorch}, (shape, with_backward), _check) as remotes:
            figures = race(remotes)
        note = "" if with_backward else f"plain copy {copy * 1e3:.2g}"
        result = speed_up(f"gather/{shape}/{name}", figures, (0.9, 2), note, copy_seconds=copy)
        near_copy = not with_backward and figures["Keyrow"].median <= 1.2 * copy
        yield dataclasses.replace(result, meets_other_goal=near_copy)
