"""What one rank takes of each batch."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from keyrow._readers.binary.files import BinaryFiles, BinaryPart
from keyrow._readers.parts import Part
from keyrow._torch.data.batch import Batch
from keyrow._torch.data.epochs import Turn
from keyrow._torch.data.ranks import Share
from keyrow._torch.distributed.bag_exchange import bounds_of


@dataclass(frozen=True)
class Portion:
    """Its own samples' labels and numbers. Of the ids, all samples of `features`; or without
    those, its own samples of all."""

    rank: int
    size: int
    features: list[str] | None

    def of(self, part: Part) -> Part:
        if self.size == 1:
            return part
        if isinstance(part, BinaryPart) and isinstance(part.files, BinaryFiles):
            return replace(part, files=_OwnFiles(self, part.files))
        return _Cut(self, part)

    def samples(self, count: int) -> slice:
        return slice(*bounds_of(count, self.size)[self.rank : self.rank + 2])


class _OwnFiles:
    """It reads nothing that the rank does not need."""

    def __init__(self, portion: Portion, files: BinaryFiles) -> None:
        self._portion, names = portion, portion.features
        self._of_own_samples = files if names is None else files.only(True, [])
        self._of_all_samples = None if names is None else files.only(False, names)

    def read(self, rows: range) -> Batch:
        own = self._of_own_samples.read(rows[self._portion.samples(len(rows))])
        if self._of_all_samples is not None:
            own.sparse_features = self._of_all_samples.read(rows).sparse_features
        return own


@dataclass(frozen=True)
class _Cut:
    portion: Portion
    part: Part

    def __len__(self) -> int:
        return len(self.part)

    def batches(
        self, batch_size: int, epoch: int = 0, skipped: int = 0, turn: Turn = (0, 1)
    ) -> Iterator[Batch]:
        rank, size, names = self.portion.rank, self.portion.size, self.portion.features
        for batch in self.part.batches(batch_size, epoch, skipped, turn):
            features, dense = batch.sparse_features, batch.dense_features
            if names is None:
                yield Share(rank, size, None).cut(batch, features.keys())
                continue
            own = self.portion.samples(len(batch.labels))
            features = features.permute([features.keys().index(name) for name in names])
            yield Batch(features, batch.labels[own], None if dense is None else dense[own])
