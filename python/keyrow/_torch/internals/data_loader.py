"""A patch of the private call that makes a `DataLoader` worker's fetcher, only to count the calls.

Buys: persistent workers agree on the epoch. Behind a lazy wrapper such as `ChainDataset`, one may
not reach a data set before the loop breaks off, and nothing else tells it of that iteration.
Assumes: a worker calls `_DatasetKind.create_fetcher` once for each iteration of its loader.
Test: `test_persistent_workers_stay_in_step_after_one_missed_an_epoch`.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from torch.utils.data import _DatasetKind, get_worker_info

_iterations = 0
_create_fetcher: Callable[..., Any] = _DatasetKind.create_fetcher


def worker_iterations() -> int:
    """How many iterations of its loader this process has begun; 0 if it is not a worker."""
    return _iterations


@wraps(_create_fetcher)
def _counted(kind: int, dataset: object, *args: Any, **kwargs: Any) -> Any:
    global _iterations
    if (worker := get_worker_info()) is not None and dataset is worker.dataset:
        _iterations += 1
    return _create_fetcher(kind, dataset, *args, **kwargs)


_DatasetKind.create_fetcher = staticmethod(_counted)  # type: ignore[method-assign]
