"""The tables and batches of the benchmarks. Every process makes the same ones from a fixed seed."""

from dataclasses import dataclass
from itertools import pairwise

import torch

CPU = torch.device("cpu")
MILLION = 1_000_000
CRITEO = (
    *(1460, 583, MILLION, MILLION, 305, 24, 12517, 633, 3, 93145, 5683, MILLION, 3194),
    *(27, 14992, MILLION, 10, 5652, 2173, 4, MILLION, 18, 15, 286181, 105, 142572),
)


@dataclass(frozen=True)
class RowBatch:
    """Row numbers, one tensor per table, and `[tables, samples]` bag lengths."""

    rows: list[torch.Tensor]
    lengths: torch.Tensor


@dataclass(frozen=True)
class Workload:
    sizes: tuple[int, ...]
    dim: int
    samples: int
    longest_bag: int | None = None  # Bags hold one id, or from none to this many.
    skew: float = 1.05  # The exponent of the ids' power law; 0 is uniform.
    batch_count: int = 40
    device: torch.device = CPU

    def batches(self) -> list[RowBatch]:
        with self.device:
            return self._batches(torch.Generator(self.device).manual_seed(0))

    def _batches(self, generator: torch.Generator) -> list[RowBatch]:
        shape = (self.batch_count, len(self.sizes), self.samples)
        if self.longest_bag is None:
            lengths = torch.ones(shape, dtype=torch.int32)
        else:
            lengths = torch.randint(self.longest_bag + 1, shape, generator=generator).int()
        per_table = []
        for t, size in enumerate(self.sizes):
            ends = [0, *lengths[:, t].sum(1).cumsum(0).tolist()]
            rows = self._draw(size, ends[-1], generator)
            per_table.append([rows[start:end].clone() for start, end in pairwise(ends)])
        return [
            RowBatch([rows[b] for rows in per_table], lengths[b]) for b in range(self.batch_count)
        ]

    def _draw(self, size: int, count: int, generator: torch.Generator) -> torch.Tensor:
        if self.skew == 0:
            return torch.randint(size, (count,), generator=generator)
        mass = (torch.arange(1, size + 1, dtype=torch.float64) ** -self.skew).cumsum(0)
        draws = torch.rand(count, generator=generator, dtype=torch.float64) * mass[-1]
        return torch.randperm(size, generator=generator)[torch.searchsorted(mass, draws)]

    def gradient(self) -> torch.Tensor:
        generator = torch.Generator().manual_seed(1)
        return torch.randn(self.samples, len(self.sizes) * self.dim, generator=generator).to(
            self.device
        )

    def weight_block(self) -> torch.Tensor:
        """Every table starts as this block, repeated."""
        generator = torch.Generator().manual_seed(2)
        return (torch.randn(65_521, self.dim, generator=generator) * 0.01).to(self.device)

    def floor_bytes(self, state_floats: int | None) -> float:
        """What a step must move; with `None`, what a lookup alone must."""
        batches = self.batches()[:8]
        ids = sum(len(rows) for batch in batches for rows in batch.rows) / len(batches)
        keys = sum(len(rows.unique()) for batch in batches for rows in batch.rows) / len(batches)
        output = 4 * self.samples * len(self.sizes) * self.dim
        if state_floats is None:
            return 8 * ids + output + keys * (64 + 4 * self.dim)
        return 8 * ids + 2 * output + keys * (64 + 2 * 4 * (self.dim + state_floats))


def spread(rows: torch.Tensor) -> torch.Tensor:
    """Row numbers as keys that are scattered, one to one, over all 64 bits."""
    keys = (rows + 1) * 0x2545F4914F6CDD1D
    return (keys ^ ((keys >> 32) & 0xFFFFFFFF)) * 0x5851F42D4C957F2D


WORKLOADS = {
    "onehot16": Workload(CRITEO, 16, 4096),
    "onehot64": Workload(CRITEO, 64, 4096),
    "multihot": Workload((500_000,) * 8, 64, 2048, longest_bag=40, batch_count=32),
    "uniform": Workload((2 * MILLION,), 128, 65_536, skew=0, batch_count=32),
    "small": Workload(CRITEO, 16, 128, batch_count=512),
}
