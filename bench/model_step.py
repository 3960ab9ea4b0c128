"""A training step in which the tables' gradient arrives as it does in a model."""

import ctypes
import time
from collections.abc import Callable

import torch

from bench.contenders import Engine
from bench.harness import Contender
from bench.workloads import Workload

NUMBERS, HIDDEN = 13, 4  # Criteo's numerical features, and the dense layer's outputs.
_TRIM_THRESHOLD, _MMAP_MAX = -1, -4  # Of glibc's malloc.h.


class ModelStep(Contender):
    """The engine's output is joined with numerical features by `torch.cat`, and feeds a dense
    layer. So its gradient is a view into a fresh, wider matrix. The clock stops from the end of the
    lookup until that view has been made, since what lies between is the same for all engines."""

    def __init__(
        self, make: Callable[[Workload, str], Engine], workload: Workload, optimizer: str
    ) -> None:
        # Or whoever frees the dense layer's gradient would pay for returning its pages to Linux.
        ctypes.CDLL(None).mallopt(_MMAP_MAX, 0)
        ctypes.CDLL(None).mallopt(_TRIM_THRESHOLD, 1 << 30)
        self.engine = make(workload, optimizer)
        self.batch_count = workload.batch_count
        generator = torch.Generator().manual_seed(1)
        width = NUMBERS + len(workload.sizes) * workload.dim
        self.numbers = torch.randn(workload.samples, NUMBERS, generator=generator)
        self.weight = torch.randn(HIDDEN, width, generator=generator) / HIDDEN**0.5
        self.upstream = torch.randn(workload.samples, HIDDEN, generator=generator)

    def run(self, batch: int) -> torch.Tensor:
        output = self.engine.forward(batch)
        self.untimed_seconds -= time.perf_counter()
        joined = torch.cat([self.numbers, output], 1)
        assert joined.grad_fn is not None
        joined.grad_fn.register_hook(self._restart_clock)
        torch.nn.functional.linear(joined, self.weight).backward(self.upstream)
        self.engine.update()
        return output

    def _restart_clock(self, *_: object) -> None:
        self.untimed_seconds += time.perf_counter()
