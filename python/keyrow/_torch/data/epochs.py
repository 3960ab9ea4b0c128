"""Base classes of the data sets: counting epochs, and resuming within one."""

from collections.abc import Iterable, Iterator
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

    def _batches(self, epoch: int, worker: Worker) -> Iterator[Batch]:
        raise NotImplementedError


class ResumableDataset(EpochDataset):
    """Tracks its position for a `state_dict`. A position is an epoch and an offset within it, in a
    unit that the subclass chooses."""

    _position = (0, 0)  # After the last batch that was yielded.
    _resume_at = (0, 0)  # An iteration of this epoch starts at this offset.

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        if epoch != self._position[0]:
            self._position, self._resume_at = (epoch, 0), (0, 0)

    def _tell(self) -> tuple[int, int]:
        if get_worker_info() is None and self._counter.peek(self._epoch) != self._epoch:
            raise RuntimeError(
                f"[{type(self).__name__}] a DataLoader's workers have read on, so the position is "
                "not known here. Between epochs, call set_epoch(next_epoch) first; within one, "
                "read ahead with kr.data.prefetch instead of workers"
            )
        return self._position

    def _seek(self, epoch: int, offset: int) -> None:
        self.set_epoch(epoch)
        self._position = self._resume_at = (epoch, offset)

    def _batches(self, epoch: int, worker: Worker) -> Iterator[Batch]:
        offset = self._resume_at[1] if self._resume_at[0] == epoch else 0
        self._position, self._resume_at = (epoch, offset), (0, 0)
        return self._tracked(epoch, self._batches_from(epoch, offset, worker))

    def _tracked(self, epoch: int, batches: Iterable[tuple[int, Batch]]) -> Iterator[Batch]:
        for offset, batch in batches:
            self._position = (epoch, offset)
            yield batch
        self._position = (epoch + 1, 0)

    def _batches_from(self, epoch: int, offset: int, worker: Worker) -> Iterator[tuple[int, Batch]]:
        """The worker's batches from `offset` on, each with the offset that follows it."""
        raise NotImplementedError
