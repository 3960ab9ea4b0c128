"""Base classes of the data sets: counting epochs, and resuming within one."""

from collections.abc import Iterator
from multiprocessing.context import get_spawning_popen
from typing import TYPE_CHECKING, Any

from torch.utils.data import IterableDataset, get_worker_info

from keyrow._base.arguments import count
from keyrow._readers.splits import Worker
from keyrow._torch.data.batch import Batch
from keyrow._torch.data.epoch_counter import EpochCounter

if TYPE_CHECKING:
    from typing_extensions import Self


class EpochDataset(IterableDataset[Batch]):
    """Each iteration is the next epoch, also under a `DataLoader`. Pass `batch_size=None` to that;
    its workers divide the batches among them."""

    _epoch = 0  # The next epoch, as far as this copy of the data set knows.
    _was_set_in_worker = False
    _counter: EpochCounter

    def __new__(cls, *_: Any, **__: Any) -> "Self":
        dataset = super().__new__(cls)
        dataset._counter = EpochCounter()
        return dataset

    def __getstate__(self) -> dict[str, Any]:
        """A copy gets its own epoch counter, unless it is for a new process, which may be a
        worker."""
        state = vars(self) | {"_epoch": self._counter.peek(self._epoch)}
        if get_spawning_popen() is None:
            del state["_counter"]
        return state

    def set_epoch(self, epoch: int) -> None:
        """Sets the epoch of the next iteration, from 0. It decides the shuffling."""
        self._epoch = count(type(self).__name__, "epoch", epoch)
        if get_worker_info() is None:
            self._counter.set(self._epoch)
        else:
            self._was_set_in_worker = True

    def __iter__(self) -> Iterator[Batch]:
        worker = get_worker_info()
        epoch = self._counter.begin(self._epoch, self._was_set_in_worker)
        self._epoch, self._was_set_in_worker = epoch + 1, False
        return self._batches(epoch, (0, 1) if worker is None else (worker.id, worker.num_workers))

    def _check_position_is_known(self) -> None:
        if get_worker_info() is None and self._counter.peek(self._epoch) != self._epoch:
            raise RuntimeError(
                f"[{type(self).__name__}] a DataLoader's workers have read on, so the position is "
                "not known here. Between epochs, call set_epoch(next_epoch) first; within one, "
                "read ahead with kr.data.prefetch instead of workers"
            )

    def _batches(self, epoch: int, worker: Worker) -> Iterator[Batch]:
        raise NotImplementedError
