"""Batches from split-binary files."""

from collections.abc import Iterator, Sequence

from keyrow._base.arguments import count, index_among
from keyrow._base.public import public
from keyrow._readers.batch import ArrayBatch
from keyrow._readers.binary.files import BinaryFiles, BinaryPart
from keyrow._readers.binary.spec import FeatureSpec
from keyrow._readers.parts import Worker
from keyrow._torch.data.batch import Batch, batch_of
from keyrow._torch.data.epochs import EpochDataset


@public("keyrow.data")
class ParametricDataset(EpochDataset):
    """One mapping of a feature spec, such as `"train"`. `dataset[i]` is batch `i`.

    Args:
        categorical_features_to_read: Names, in the order wanted; by default all. The files of other
            features are never opened.
        prefetch_depth: An iteration reads this many batches ahead, on other threads.
        shuffle_batch_order: An iteration takes the batches in an order that depends only on `seed`
            and the epoch.
    """

    def __init__(
        self,
        spec: FeatureSpec,
        mapping: str,
        batch_size: int,
        *,
        numerical_features_enabled: bool = True,
        categorical_features_to_read: Sequence[str] | None = None,
        prefetch_depth: int = 10,
        drop_last_batch: bool = False,
        shuffle_batch_order: bool = False,
        seed: int = 0,
    ) -> None:
        if not isinstance(spec, FeatureSpec):
            raise TypeError(f"[ParametricDataset] spec must be a FeatureSpec, not {spec!r}")
        self.batch_size = count("ParametricDataset", "batch_size", batch_size, least=1)
        names = categorical_features_to_read
        files = BinaryFiles(
            spec,
            mapping,
            numerical_features_enabled,
            spec.get_categorical_feature_names() if names is None else names,
        )
        self._part = BinaryPart(
            files,
            range(files.rows - (files.rows % self.batch_size if drop_last_batch else 0)),
            shuffle_batch_order,
            count("ParametricDataset", "seed", seed),
            count("ParametricDataset", "prefetch_depth", prefetch_depth),
        )

    def __len__(self) -> int:
        return -(-len(self._part) // self.batch_size)

    def __getitem__(self, number: int) -> Batch:
        return batch_of(self._arrays(number))

    def _arrays(self, number: int) -> ArrayBatch:
        first = index_among("ParametricDataset", number, len(self)) * self.batch_size
        return self._part.files.read(self._part.rows[first:][: self.batch_size])

    def _batches(self, epoch: int, worker: Worker) -> Iterator[Batch]:
        return map(batch_of, self._part.batches(self.batch_size, epoch, 0, worker))
