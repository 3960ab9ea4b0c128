"""The keys and rows of frozen tables, and the hash index from one to the other.

A key's bucket is its remainder by a prime that is at least the table's size. Keys are stored by
bucket, and ascend within one, so a binary search of fixed depth finds them: about four steps for
random keys, and at worst the logarithm of the table's size.

Keys meet only a remainder, comparisons and gathers. ONNX has no `searchsorted`, and its exporter
or ONNX Runtime take several other operators on integers through floating point.
"""

import itertools
import math
from collections.abc import Sequence

import torch

from keyrow._tables.config import TableConfig
from keyrow._torch.table import Keys, Table, as_keys


class FrozenRows(torch.nn.Module):
    """Tables of one dim, dtype and device, end to end, so that one search serves all their ids.
    A table is known by its position among them."""

    keys: torch.Tensor  # Followed by zeros, as far as a search may look.
    rows: torch.Tensor  # Followed by a row of zeros, for unknown keys.
    bucket_starts: torch.Tensor  # Where each bucket's keys start, then the number of keys.
    bucket_counts: torch.Tensor  # Of each table.
    first_buckets: torch.Tensor

    def __init__(self, tables: Sequence[Table]) -> None:
        super().__init__()
        keys, rows, sizes = zip(*map(_by_bucket, tables), strict=True)
        counts = torch.tensor([len(part) for part in sizes], device="cpu")
        all_sizes = torch.cat([counts.new_zeros(1), *sizes])
        self.depth = max(int(all_sizes.max()) - 1, 0).bit_length()
        buffers = {
            "keys": torch.cat([*keys, counts.new_zeros(2**self.depth)]),
            "rows": torch.cat([*rows, rows[0].new_zeros(1, tables[0].dim)]),
            "bucket_starts": all_sizes.cumsum(0),
            "bucket_counts": counts,
            "first_buckets": counts.cumsum(0) - counts,
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer.to(tables[0].device))

    def find(self, ids: torch.Tensor, tables: torch.Tensor) -> torch.Tensor:
        """The number of each id's row. `tables` has each id's table, or one for all."""
        buckets = ids.remainder(take(self.bucket_counts, tables)) + take(self.first_buckets, tables)
        place, end = take(self.bucket_starts, buckets), take(self.bucket_starts, buckets + 1)
        for level in reversed(range(self.depth)):
            probe = place + 2**level
            place = torch.where((probe < end) & (take(self.keys, probe) <= ids), probe, place)
        is_found = (place < end) & (take(self.keys, place) == ids)
        return torch.where(is_found, place, self.rows.shape[0] - 1)

    def read(self, places: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.embedding(places, self.rows).float()

    def keys_of(self, table: int) -> torch.Tensor:
        first = self.first_buckets[table]
        end = first + self.bucket_counts[table]
        return self.keys[int(self.bucket_starts[first]) : int(self.bucket_starts[end])]


class FrozenTable:
    """What a frozen model has in the place of a `Table`: the calls that only read."""

    requires_grad = False

    def __init__(self, config: TableConfig, group: FrozenRows, position: int) -> None:
        self.config, self.name, self.dim = config, config.name, config.dim
        self.group, self.position = group, position

    @property
    def device(self) -> torch.device:
        return self.group.rows.device

    def __len__(self) -> int:
        return len(self.group.keys_of(self.position))

    def __contains__(self, key: int) -> bool:
        return bool(self.contains(key))

    def __repr__(self) -> str:
        return f"FrozenTable({self.name!r}, dim={self.dim}, rows={len(self)})"

    def keys(self) -> torch.Tensor:
        return self.group.keys_of(self.position).sort().values

    def contains(self, keys: Keys) -> torch.Tensor:
        return self._find("contains", keys) < self.group.rows.shape[0] - 1

    def get(self, keys: Keys) -> torch.Tensor:
        return self.group.read(self._find("get", keys))

    def _find(self, operation: str, keys: Keys) -> torch.Tensor:
        ids = as_int64(operation, "keys", as_keys(operation, keys), self.device)
        table = torch.tensor([self.position], device=self.device)
        return self.group.find(ids.reshape(-1), table).view(ids.shape)


def take(values: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    """`values[places]` in 1-D, by the operator that ONNX Runtime does fastest."""
    return values.gather(0, places)


def as_int64(operation: str, name: str, tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    if tensor.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"[{operation}] {name} must be int32 or int64, not {tensor.dtype}")
    return tensor.to(device, torch.int64)


def _by_bucket(table: Table) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The keys and rows in the order of their buckets, and the size of each bucket."""
    state = table._state()
    keys, count = state["keys"], _next_prime(len(state["keys"]))
    buckets = keys.remainder(count)
    order = buckets.argsort(stable=True)  # A state's keys ascend.
    return keys[order], state["rows"].index_select(0, order), buckets.bincount(minlength=count)


def _next_prime(minimum: int) -> int:
    numbers = itertools.count(max(minimum, 2))
    return next(n for n in numbers if all(n % d for d in range(2, math.isqrt(n) + 1)))
